"""The operator table, which says how each operator is quantized. `traits.py` has the sets of operators beyond it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, get_args

import onnx

from qbench.graph.graph import MICROSOFT, Graph, Node
from qbench.recipe.precisions import PRECISIONS, STATIC, precisions_of
from qbench.support.errors import QbenchError, suggestion
from qbench.support.signatures import described_arguments, shows_keywords

Kind = Literal[
    "product",  # multiplies by a weight, and so is worth quantizing for its own sake
    "requantize",  # computes new values, which get a scale and zero point of their own
    "move",  # selects or rearranges values, which keep the input's scale and zero point
    "stored",  # has weights that can be stored small, but computes in float
    "half",  # has no integer form, but is safe in fp16
]
Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
GELU_RANGE = (-4, math.inf)  # from there down, it is within 0.0002 of zero


class Weight(NamedTuple):
    """Where a node has a weight.

    Args:
        position: The weight's position among the node's inputs.
        axis: The axis of its output channels, or None if they cannot each have their own scale.
    """

    position: int
    axis: int | None


class Lowering(NamedTuple):
    """The integer operator that replaces DequantizeLinear → operator → QuantizeLinear in the qoperator format.

    Args:
        op: The integer operator's type, such as "QLinearAdd".
        domain: Its domain.
        attributes: Those of the float node's attributes that it takes, or None for all.
    """

    op: str
    domain: str = MICROSOFT
    attributes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class OpSpec:
    """How one operator is quantized: a row of the operator table.

    Args:
        kind: "product" multiplies by a weight, "requantize" computes new values, "move" rearranges them, "stored"
            has weights but computes in float, and "half" is only safe in fp16.
        inputs: The positions of the inputs that carry data, or None for all. By default, the first.
        weights: A function of (node, graph) that returns a `Weight` for each of the node's weights.
        bias: The position of the bias among the inputs.
        precisions: The precisions that it can have. By default fp16, with w8 for "stored", and with the calibrated
            ones for the kinds that run on integers.
        float_output: Whether its integer kernel can write float.
        output_range: A fixed (low, high) for its output, whatever the calibration saw.
        input_range: A function of (node, graph) that returns the (low, high) beyond which the operator is flat.
        clamps: Whether it does nothing but clamp to `input_range`, so that it can fold into a quantizer.
        obstacle: A function of (node, graph) that returns a reason against integer activations, or None.
        caution: A reason to stay in float, unless the node or its operator is named.
        lowering: Its `Lowering` for the qoperator format. With None, it keeps its Q/DQ form there.
        commutes_with_scale: Whether scaling each channel of its inputs by a positive factor scales that channel of its
            output alike, so that equalization can pass through it.
        blocks_equalization: Whether it stays in float under `equalize`, unless the node or its operator is named, so
            that the tensors around it can be equalized apart.
    """

    kind: Kind
    inputs: tuple[int, ...] | None = (0,)
    weights: Callable[[Node, Graph], tuple[Weight, ...]] = lambda node, graph: ()
    bias: int | None = None
    precisions: frozenset[str] = STATIC | {"fp16"}
    float_output: bool = False
    output_range: Bounds | None = None
    input_range: Callable[[Node, Graph], Bounds] = lambda node, graph: UNBOUNDED
    clamps: bool = False
    obstacle: Callable[[Node, Graph], str | None] = lambda node, graph: None
    caution: str | None = None
    lowering: Lowering | None = None
    commutes_with_scale: bool = False
    blocks_equalization: bool = False


def has_constant_parameters(node: Node, graph: Graph) -> bool:
    """Return whether all of a node's inputs after the first are constants, or are left out."""
    return all(name in graph.constants for name in node.inputs[1:] if name)


def _is_weight(graph: Graph, name: str, min_rank: int = 2) -> bool:
    array = graph.constant(name)
    return array is not None and graph.is_float(name) and array.ndim >= min_rank and array.size > 0


def _weight_at(index: int, axis: int | None) -> Callable[[Node, Graph], tuple[Weight, ...]]:
    return lambda node, graph: (Weight(index, axis),) if _is_weight(graph, node.input(index)) else ()


def _gemm_weights(node: Node, graph: Graph) -> tuple[Weight, ...]:
    return _weight_at(1, 0 if node.attribute("transB") else 1)(node, graph) or _weight_at(0, None)(node, graph)


def _matmul_weights(node: Node, graph: Graph) -> tuple[Weight, ...]:
    # The kernels take per-channel scales only for a plain matrix on the right.
    axis = 1 if graph.rank(node.inputs[1]) == 2 else None
    return _weight_at(1, axis)(node, graph) or _weight_at(0, None)(node, graph)


def _lookup_weights(node: Node, graph: Graph) -> tuple[Weight, ...]:
    is_lookup = node.attribute("axis", 0) == 0 and graph.rank(node.inputs[0]) == 2
    return _weight_at(0, 0)(node, graph) if is_lookup else ()


def _recurrent_weights(node: Node, graph: Graph) -> tuple[Weight, ...]:
    return (Weight(1, 1), Weight(2, 1)) if all(_is_weight(graph, name) for name in node.inputs[1:3]) else ()


def _any_weights(node: Node, graph: Graph) -> tuple[Weight, ...]:
    return tuple(Weight(index, 0) for index, name in enumerate(node.inputs) if _is_weight(graph, name))


def _gemm_obstacle(node: Node, graph: Graph) -> str | None:
    # Normalizing removes these wherever the second operand is a weight.
    if node.inputs[1] not in graph.constants and (node.input(2) or node.attribute("alpha", 1) != 1):
        return "QGemm scales a bias wrongly unless its second operand is a weight"
    return None


def _conv_obstacle(node: Node, graph: Graph) -> str | None:
    return None if has_constant_parameters(node, graph) else "its weight or bias is computed at run time"


def _pool_obstacle(node: Node, graph: Graph) -> str | None:
    if node.attribute("ceil_mode") and node.attribute("count_include_pad"):
        return "QLinearAveragePool is wrong with both ceil_mode and count_include_pad"
    if any(dilation != 1 for dilation in node.attribute("dilations", ())):
        return "QLinearAveragePool has no dilations"
    return None


def _max_pool_obstacle(node: Node, graph: Graph) -> str | None:
    return "it also gives indices" if any(node.outputs[1:]) else None


def _resize_obstacle(node: Node, graph: Graph) -> str | None:
    if node.attribute("mode", b"nearest") != b"nearest":
        return "an interpolating Resize truncates on integers"
    crops = node.attribute("coordinate_transformation_mode") == b"tf_crop_and_resize"
    return "its extrapolation value is not on the input's grid" if crops else None


def _softmax_obstacle(node: Node, graph: Graph) -> str | None:
    rank = graph.rank(node.inputs[0])
    if graph.opsets[""] < 13 and (rank is None or node.attribute("axis", 1) % rank != rank - 1):
        return "before opset 13 it spans several axes"
    return None


def _clip_range(node: Node, graph: Graph) -> Bounds:
    low, high = (graph.constant(node.input(index)) for index in (1, 2))
    return -math.inf if low is None else low.item(), math.inf if high is None else high.item()


def _clip_obstacle(node: Node, graph: Graph) -> str | None:
    low, high = _clip_range(node, graph)
    holds_zero = has_constant_parameters(node, graph) and low <= 0 <= high
    return None if holds_zero else "no range that holds zero can stand in for its bounds"


def _hard_sigmoid_range(node: Node, graph: Graph) -> Bounds:
    alpha, beta = node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
    return (-beta / alpha, (1 - beta) / alpha) if alpha > 0 else UNBOUNDED


_ALL = frozenset(PRECISIONS) - {"float"}
_STORED = precisions_of("weight_only", "half")
_HALF = precisions_of("half")
_WITHOUT_INTEGERS = {"stored": frozenset({"w8", "fp16"}), "half": _HALF}  # precisions, by kind
_POOL_ATTRIBUTES = ("auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides")

OPS: dict[str, OpSpec] = {
    "Conv": OpSpec(
        "product",
        inputs=(0, 1),
        weights=_weight_at(1, 0),
        bias=2,
        precisions=_ALL - {"dynamic"},  # ConvInteger is slower than float
        obstacle=_conv_obstacle,
        lowering=Lowering("QLinearConv", ""),
    ),
    "Gemm": OpSpec(
        "product",
        inputs=(0, 1),
        weights=_gemm_weights,
        bias=2,
        precisions=_ALL,
        float_output=True,
        obstacle=_gemm_obstacle,
        lowering=Lowering("QGemm", attributes=("alpha", "transA", "transB")),
    ),
    "MatMul": OpSpec(
        "product",
        inputs=(0, 1),
        weights=_matmul_weights,
        precisions=_ALL,
        float_output=True,
        lowering=Lowering("QLinearMatMul", ""),
    ),
    "ConvTranspose": OpSpec("stored", weights=_weight_at(1, 1), bias=2, precisions=_STORED),
    "LSTM": OpSpec("stored", weights=_recurrent_weights, precisions=frozenset({"w8", "dynamic", "fp16"})),
    "GRU": OpSpec("stored", weights=_recurrent_weights, precisions=frozenset({"w8", "fp16"})),
    "Einsum": OpSpec("stored", inputs=None, weights=_any_weights, precisions=frozenset({"w8", "fp16"})),
    "Add": OpSpec("requantize", inputs=(0, 1), lowering=Lowering("QLinearAdd"), commutes_with_scale=True),
    "Mul": OpSpec("requantize", inputs=(0, 1), lowering=Lowering("QLinearMul"), blocks_equalization=True),
    "Concat": OpSpec("requantize", inputs=None, lowering=Lowering("QLinearConcat")),
    "AveragePool": OpSpec(
        "requantize",
        obstacle=_pool_obstacle,
        lowering=Lowering("QLinearAveragePool", attributes=_POOL_ATTRIBUTES),
        commutes_with_scale=True,
    ),
    "GlobalAveragePool": OpSpec(
        "requantize", lowering=Lowering("QLinearGlobalAveragePool"), commutes_with_scale=True, blocks_equalization=True
    ),
    "LeakyRelu": OpSpec("requantize", lowering=Lowering("QLinearLeakyRelu"), commutes_with_scale=True),
    "Sigmoid": OpSpec(
        "requantize",
        output_range=(0, 1),
        input_range=lambda node, graph: (-12, 12),
        lowering=Lowering("QLinearSigmoid"),
        blocks_equalization=True,
    ),
    "Softmax": OpSpec(
        "requantize",
        precisions=STATIC,
        output_range=(0, 1),
        obstacle=_softmax_obstacle,
        caution="normalization: 8 bits lose the small probabilities",
        lowering=Lowering("QLinearSoftmax"),
    ),
    "Relu": OpSpec("move", input_range=lambda node, graph: (0, math.inf), clamps=True, commutes_with_scale=True),
    "Clip": OpSpec("move", input_range=_clip_range, clamps=True, obstacle=_clip_obstacle),
    "MaxPool": OpSpec("move", obstacle=_max_pool_obstacle, commutes_with_scale=True),
    "Resize": OpSpec("move", obstacle=_resize_obstacle, commutes_with_scale=True),
    "Gather": OpSpec("move", weights=_lookup_weights),  # on a constant table, see LOOKUP
    **dict.fromkeys(("Reshape", "Flatten", "Transpose", "Slice", "Squeeze", "Unsqueeze", "Split"), OpSpec("move")),
    "HardSwish": OpSpec("half", precisions=_HALF, input_range=lambda node, graph: (-3, math.inf)),
    "HardSigmoid": OpSpec("half", precisions=_HALF, input_range=_hard_sigmoid_range),
    "Tanh": OpSpec("half", precisions=_HALF, output_range=(-1, 1), input_range=lambda node, graph: (-6, 6)),
    "Gelu": OpSpec("half", precisions=_HALF, input_range=lambda node, graph: GELU_RANGE),
    **dict.fromkeys(("Erf", "PRelu"), OpSpec("half", inputs=None, precisions=_HALF)),
}

# An embedding table: its rows are stored as integers under every precision, and come out as float.
LOOKUP = OpSpec("stored", inputs=(), weights=_lookup_weights, precisions=_ALL)
# Any other reader of a weight, which is handed it back in float.
INDIRECT = OpSpec("stored", inputs=(), precisions=frozenset({"w8"}))


def registered_ops() -> Mapping[str, OpSpec]:
    """Return the table as it is now, out of the reach of later calls of `register_op`."""
    return dict(OPS)


def spec_of(node: Node, graph: Graph, ops: Mapping[str, OpSpec] | None = None) -> OpSpec | None:
    """Return a node's row in `ops`, or by default in the table as it is now."""
    spec = (ops or OPS).get(f"{node.domain}::{node.op}" if node.domain else node.op)
    return LOOKUP if spec and spec.kind == "move" and spec.weights(node, graph) else spec


@shows_keywords(described_arguments(OpSpec))
def register_op(op_type: str, spec: OpSpec | None = None, *, domain: str = "", **changes: Any) -> OpSpec | None:
    """Add or replace an operator's row, for the workbenches that are opened from now on. Return the old row, if
    any.

        qbench.register_op("DepthToSpace", kind="move")

    Give an `OpSpec`, or its fields as keywords, which replace those of an existing row.

    Args:
        op_type: The operator's type, such as "DepthToSpace".
        spec: The whole row.
        domain: The domain of an operator that is not ONNX's own.
    """
    key = op_type if domain in ("", "ai.onnx") else f"{domain}::{op_type}"
    if key == op_type and not onnx.defs.has(op_type):
        # ONNX Runtime has a few operators of its own in this domain, so only a slip of case is refused.
        for schema in onnx.defs.get_all_schemas():
            if schema.name.lower() == op_type.lower() and not schema.domain:
                raise QbenchError(f"ONNX has no operator {op_type!r}. Did you mean {schema.name!r}?")
    known = [field.name for field in fields(OpSpec)]
    for name in changes:
        if name not in known:
            raise QbenchError(f"An operator has no field {name!r}.{suggestion(name, known)}")
    old = OPS.get(key)
    base = spec or old
    merged = (vars(base) if base else {}) | changes
    if merged.get("kind") not in get_args(Kind):
        raise QbenchError(f"Give {op_type} a kind= from {get_args(Kind)}.")
    for name in changes.get("precisions", spec.precisions if spec else ()):
        if name not in PRECISIONS:
            hint = suggestion(str(name), PRECISIONS)
            raise QbenchError(f"There is no precision {name!r}.{hint} Give a set of {', '.join(PRECISIONS)}.")
    row = OpSpec(**merged)
    if row.kind == "stored" and row.weights is OpSpec.weights:
        raise QbenchError(
            f"A 'stored' operator needs weights to store. Say where those of {op_type} are, with weights=."
        )
    # The default precisions, and those of a row that had another kind, may not suit this one.
    runs_on_integers, had_other_kind = row.kind not in _WITHOUT_INTEGERS, base and base.kind != row.kind
    if "precisions" not in changes:
        if runs_on_integers and had_other_kind:
            row = replace(row, precisions=row.precisions | STATIC)
        elif not runs_on_integers and (had_other_kind or not STATIC.isdisjoint(row.precisions)):
            row = replace(row, precisions=_WITHOUT_INTEGERS[row.kind])
    OPS[key] = row
    return old
