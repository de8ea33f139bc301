"""Converting a Caffe2-style file node by node, and checking the result against its declared outputs."""

from collections.abc import Iterable, Sequence

import onnx
from onnx import helper

from qbench.graph.deserialize import walk_protos
from qbench.graph.names import Names
from qbench.importers.caffe2.builder import INFERENCE_OPSET, ShapeError, shape_of
from qbench.importers.caffe2.legacy import CAFFE2, LegacyNode
from qbench.importers.caffe2.operators import ANY, INT32, OPERATORS, PLAIN, UINT8, Operator
from qbench.importers.caffe2.standard import convert_standard
from qbench.importers.caffe2.tensors import Quantized, QuantizedBuilder
from qbench.support.errors import QbenchError, warn

OPSET = 13
_EXPORTER_OPSET = 9
_STANDARD_DOMAINS = ("", "ai.onnx")
_POOLS = ("Int8MaxPool", "Int8AveragePool")  # the exporter drops arguments that change the size of their outputs
_REMEDY = "Export the float model to ONNX and quantize that instead."


def is_caffe2(model: onnx.ModelProto) -> bool:
    """Return whether a model has Caffe2 operators, which ONNX Runtime cannot run."""
    return any(node.domain == CAFFE2 for graph in walk_protos(model.graph) for node in graph.node)


def to_qdq(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a Caffe2-style quantized model as standard QDQ in NCHW, leaving `model` as it is.

    The result is at opset 13, or the file's own if that is later. Inputs, outputs and metadata are kept,
    but for two mistakes of the exporter: weights listed as inputs, and a wrongly declared output type.

    Raises QbenchError for a node that is unknown, is malformed or visibly lost an argument in the export.
    Warns with QbenchWarning where such a loss would leave no trace.
    """
    if not is_caffe2(model):
        raise QbenchError(f"The model has no {CAFFE2} operators, so there is nothing to convert.")
    conversion = _Conversion(model)
    converted = conversion.run()
    for warning in dict.fromkeys(node.warning for node in conversion.nodes if node.warning):
        nodes = _listed([node for node in conversion.nodes if node.warning == warning])
        warn(f"In {nodes}, {warning}. Compare the results with PyTorch's.", stacklevel=2)
    return converted


def _listed(nodes: Sequence[LegacyNode]) -> str:
    return f"node{'s' * (len(nodes) > 1)} {', '.join(map(str, nodes))}"


def _needed_for(outputs: Iterable[str], nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """Return the tensors that `outputs` depend on, including the outputs themselves."""
    needed = set(outputs)
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
    return needed


def _require_features_fit(graph: onnx.GraphProto) -> None:
    """Check each Gemm's input against its weight, which onnx's shape inference does only from 1.22 on."""
    shapes = {info.name: shape_of(info.type) for info in graph.value_info}
    for node in graph.node:
        if node.op_type == "Gemm" and (x := shapes.get(node.input[0])) and (weight := shapes.get(node.input[1])):
            flags = {attribute.name: attribute.i for attribute in node.attribute}
            given, needed = x[0 if flags.get("transA") else -1], weight[-1 if flags.get("transB") else 0]
            if given and needed and given != needed:
                raise ShapeError(f"{node.name} gets {given} features, but its weight needs {needed}")


class _Conversion:
    """The conversion of one Caffe2-style model to QDQ."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        versions = (entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS)
        self._opset = next(versions, _EXPORTER_OPSET)
        self._out = QuantizedBuilder(model.graph, max(OPSET, self._opset))
        # What each tensor of the file has become. One that is not quantized keeps its name.
        self._tensors: dict[str, Quantized | str] = {name: name for name in self._out.types}
        names = Names()
        self.nodes = [
            LegacyNode(proto, names.fresh(proto.name or f"{proto.op_type}_{index}"))
            for index, proto in enumerate(model.graph.node)
        ]

    def run(self) -> onnx.ModelProto:
        for node in self.nodes:
            self._out.scope = node.name
            try:
                self._convert(node)
            except QbenchError as error:
                hint = self._suspect_pools(node.proto.input) if isinstance(error, ShapeError) else ""
                raise QbenchError(f"Cannot convert node {node}: {error}.{hint} {_REMEDY}") from error
        for output in self._model.graph.output:
            self._write_output(output)
        model = self._assemble()
        self._check_outputs(model)
        return model

    def _convert(self, node: LegacyNode) -> None:
        proto = node.proto
        if missing := [name for name in proto.input if name and name not in self._tensors]:
            raise QbenchError(f"nothing before it produces its input {missing[0]!r}")
        if repeated := [name for name in proto.output if name and name in self._tensors]:
            raise QbenchError(f"its output {repeated[0]!r} is already the name of another tensor")
        inputs = [self._tensors[name] if name else "" for name in proto.input]
        if operator := OPERATORS.get((proto.domain, proto.op_type)):
            self._check_signature(node, operator, inputs)
            outputs = [operator.convert(self._out, node, *inputs)]
            if unread := node.unread():
                raise QbenchError(f"its attribute {unread[0]!r} is not part of the format")
        elif proto.domain in _STANDARD_DOMAINS and onnx.defs.has(proto.op_type, self._opset):
            outputs = convert_standard(self._out, node, inputs, self._opset)
        else:
            known = ", ".join(sorted(op for domain, op in OPERATORS if domain == proto.domain))
            raise QbenchError(
                f"{proto.op_type} is not a known operator of {proto.domain or 'ONNX'}"
                + (f" (these are: {known})" if known else "")
            )
        self._tensors.update(zip(proto.output, outputs, strict=True))

    def _check_signature(self, node: LegacyNode, operator: Operator, inputs: Sequence[Quantized | str]) -> None:
        kinds = operator.inputs * (max(len(inputs), 1) if operator.variadic else 1)
        if len(inputs) != len(kinds) or "" in inputs:
            given = len(inputs) - inputs.count("")
            raise QbenchError(f"it needs {len(kinds)} input{'s' * (len(kinds) != 1)}, but has {given}")
        if len(node.proto.output) != 1 or not node.proto.output[0]:
            raise QbenchError("it needs exactly one output")
        for name, x, wanted in zip(node.proto.input, inputs, kinds, strict=True):
            found = PLAIN if isinstance(x, str) else INT32 if self._out.is_int32(x) else UINT8
            if wanted not in (found, ANY):
                raise QbenchError(f"its input {name!r} is {found}, where it needs {wanted}")

    def _suspect_pools(self, tensors: Iterable[str]) -> str:
        """Return a sentence on the pools that may have given `tensors` a wrong size, or "" if none."""
        upstream = _needed_for(tensors, self._model.graph.node)
        pools = [node for node in self.nodes if node.proto.op_type in _POOLS and upstream & set(node.proto.output)]
        if not pools:
            return ""
        return (
            f" The likely cause is in {_listed(pools)}: the exporter drops a pool's ceil_mode, its dilation "
            "and the width of a kernel that is not square."
        )

    def _write_output(self, output: onnx.ValueInfoProto) -> None:
        """Write a graph output that the file leaves quantized, dequantizing it if it is declared float."""
        x = self._tensors.get(output.name)
        if x is None:
            raise QbenchError(f"No node produces the model's output {output.name!r}. {_REMEDY}")
        if isinstance(x, Quantized):
            self._out.scope = output.name
            x = self._out.arranged(x)
            if output.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                self._tensors[output.name] = self._out.dequantize(x, output.name)
            else:
                self._tensors[output.name] = self._out.make("Identity", [x.name], output.name)

    def _assemble(self) -> onnx.ModelProto:
        source, out = self._model.graph, self._out
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        del model.opset_import[:], graph.node[:], graph.initializer[:], graph.input[:], graph.value_info[:]
        model.opset_import.append(helper.make_opsetid("", out.opset))
        model.ir_version = max(model.ir_version, helper.find_min_ir_version_for(model.opset_import))
        needed = _needed_for((output.name for output in source.output), out.nodes)
        graph.name = graph.name or "main"
        graph.node.extend(node for node in out.nodes if not needed.isdisjoint(node.output))
        graph.initializer.extend(tensor for name, tensor in out.initializers.items() if name in needed)
        graph.input.extend(value for value in source.input if value.name not in out.initializers)
        return model

    def _check_outputs(self, model: onnx.ModelProto) -> None:
        """Correct the outputs' declared types, and check their declared shapes against inferred ones."""
        for output in model.graph.output:
            output.ClearField("type")
        model.opset_import[0].version = max(self._out.opset, INFERENCE_OPSET)
        try:
            # Unlike the builder's inference, this one follows shapes that the graph itself computes.
            inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
            _require_features_fit(inferred)
        except (onnx.shape_inference.InferenceError, ShapeError) as error:
            hint = self._suspect_pools(output.name for output in model.graph.output)
            raise QbenchError(f"The model's shapes do not fit: {str(error).strip()}.{hint} {_REMEDY}") from error
        model.opset_import[0].version = self._out.opset
        for output, declared, computed in zip(
            model.graph.output, self._model.graph.output, inferred.output, strict=True
        ):
            kind = computed.type if computed.HasField("type") else self._out.types[output.name]
            self._require_declared_shape(declared, kind)
            output.type.CopyFrom(kind if shape_of(declared.type) is None else declared.type)
            if kind.tensor_type.elem_type:
                output.type.tensor_type.elem_type = kind.tensor_type.elem_type

    def _require_declared_shape(self, output: onnx.ValueInfoProto, computed: onnx.TypeProto) -> None:
        wanted, found = shape_of(output.type), shape_of(computed)
        if wanted is None or found is None:
            return
        pairs = zip(wanted, found, strict=False)
        if len(wanted) != len(found) or any(a != b and None not in (a, b) for a, b in pairs):
            raise QbenchError(
                f"The file declares the shape {list(wanted)} for its output {output.name!r}, but its nodes "
                f"compute {list(found)}.{self._suspect_pools([output.name])} {_REMEDY}"
            )
