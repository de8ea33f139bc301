"""The passes that simplify a float model before it is quantized, without changing what it computes."""

from dataclasses import replace

import numpy as np

from qbench.graph.builder import GraphBuilder, replace_nodes
from qbench.graph.graph import Graph, Node, RawAttribute, expand
from qbench.graph.passes.float_types import cast_around_layer, widen_half
from qbench.graph.passes.opset import raise_opset
from qbench.graph.passes.plain_nodes import drop_copies, unfuse
from qbench.graph.shapes import fold_constants, infer_types

OLDEST_OPSET = 11  # the first with all the quantization operators
QUANTIZERS_KEY = "qbench.quantizers"  # in the metadata of the float model that a QDQ file was taken apart into
_MAX_FOLDED_NODES = 5  # a bias, and a batch norm that is spelled out in full: Sub, Div, Mul and Add
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ARITHMETIC: dict[str, np.ufunc] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_TABLE_INPUTS = {"Gather": 0, "EmbedLayerNormalization": 2}  # the input that is an embedding table
_MAX_FOLDED_SHIFT = 1e3  # a larger one is a mask, which must stay out of the Conv's range


def normalize(graph: Graph) -> Graph:
    """Return a graph in canonical form, with constants, batch norms and padding folded and types inferred."""
    # A QDQ file's float model was normalized with its quantizers in place. More folding would cross them.
    plain = infer_types(graph) if QUANTIZERS_KEY in graph.metadata else _simplified(graph)
    nodes = expand(plain.nodes, lambda node: [node._replace(origin=node.name)])
    return replace(plain, nodes=nodes, folded=graph.folded | frozenset(graph.by_name).difference(plain.by_name))


def _simplified(graph: Graph) -> Graph:
    graph = raise_opset(infer_types(unfuse(graph)), OLDEST_OPSET)
    graph = fold_constants(drop_copies(graph))
    graph = drop_copies(widen_half(graph))
    if (cast := replace_nodes(graph, dict.fromkeys(_LAYERS, cast_around_layer))).nodes != graph.nodes:
        graph = infer_types(cast)
    graph = replace_nodes(graph, {"Gemm": _standard_gemm})
    folds = {"BatchNormalization": _fold_batch_norm} | dict.fromkeys(_ARITHMETIC, _fold_channel_arithmetic)
    for _ in range(_MAX_FOLDED_NODES):
        graph, before = replace_nodes(graph, folds), graph
        if len(graph.by_name) == len(before.by_name):
            break
    graph = replace_nodes(graph, {"Conv": _fold_padding})
    graph = replace_nodes(graph, {"ReduceMean": _mean_as_pool})
    return _tie_tables(infer_types(graph))


def _standard_gemm(node: Node, builder: GraphBuilder) -> None:
    """Fold alpha and beta into the constants, and split off a bias that is not one value per column."""
    graph = builder.graph
    if node.inputs[1] not in graph.constants or not graph.is_float(node.inputs[1]):
        return
    data, weight, bias = node.inputs[0], node.inputs[1], node.input(2)
    alpha, beta = np.float32(node.attribute("alpha", 1)), np.float32(node.attribute("beta", 1))
    matrix, offsets = graph.constants[weight].array, graph.constant(bias)
    columns = matrix.shape[0 if node.attribute("transB") else 1]
    if alpha != 1:
        weight = builder.constant(weight, matrix * alpha)
    node = node.with_attributes(alpha=None, beta=None)._replace(inputs=(data, weight))
    if not bias or beta == 0:
        builder.append(node)
    elif offsets is not None and offsets.shape[:-1] in ((), (1,)):
        if beta != 1 or offsets.shape != (columns,):
            bias = builder.constant(bias, np.broadcast_to(offsets.reshape(-1) * beta, columns).copy())
        builder.append(node._replace(inputs=(data, weight, bias)))
    else:
        product = builder.fresh(f"{node.outputs[0]}/product")
        builder.append(node._replace(outputs=(product,)))
        if beta != 1 and offsets is not None:
            bias = builder.constant(bias, offsets * beta)
        elif beta != 1:
            bias = builder.make("Mul", [bias, builder.constant(f"{node.name}/beta", beta)], f"{bias}/scaled")
        builder.add("Add", [product, bias], node.outputs[0])


def _fold_batch_norm(node: Node, builder: GraphBuilder) -> None:
    """Fold a BatchNormalization into the weight and bias of the Conv or Gemm before it."""
    graph = builder.graph
    if any(node.outputs[1:]) or node.attribute("training_mode"):
        return
    layer = graph.producers.get(node.inputs[0])
    if not layer or layer.op not in ("Conv", "Gemm") or layer.domain or not graph.only_reader(node.inputs[0]):
        return
    names = [name for name in (*layer.inputs[1:], *node.inputs[1:]) if name]
    if not all(name in graph.constants and graph.is_float(name) for name in names):
        return
    gain, shift, mean, variance = (graph.constants[name].array.astype(float) for name in node.inputs[1:])
    factor = gain / np.sqrt(variance + node.attribute("epsilon", 1e-5))
    weight = graph.constants[layer.inputs[1]].array
    columns_last = layer.op == "Gemm" and not layer.attribute("transB")
    weight = weight * (factor if columns_last else factor.reshape(-1, *[1] * (weight.ndim - 1)))
    bias = ((graph.constants[layer.inputs[2]].array if layer.input(2) else 0) - mean) * factor + shift
    inputs = (
        layer.inputs[0],
        builder.constant(f"{layer.name}/weight", weight.astype(np.float32)),
        builder.constant(f"{layer.name}/bias", bias.astype(np.float32)),
    )
    builder.append(layer._replace(inputs=inputs, outputs=node.outputs[:1]))  # the old layer is pruned


def _fold_channel_arithmetic(node: Node, builder: GraphBuilder) -> None:
    """Fold a gain or shift for each channel into the Conv before it. Frozen batch norms are exported that way."""
    graph = builder.graph
    is_swapped = node.op in ("Add", "Mul") and node.inputs[0] in graph.constants
    data, operand = node.inputs[::-1] if is_swapped else node.inputs
    layer, values = graph.producers.get(data), graph.constant(operand)
    if not layer or layer.op != "Conv" or layer.domain or values is None or not graph.only_reader(data):
        return
    if not all(name in graph.constants and graph.is_float(name) for name in layer.inputs[1:] if name):
        return
    weight = graph.constants[layer.inputs[1]].array
    shape = (1,) * (weight.ndim - values.ndim) + values.shape
    if shape not in ((1, channels, *[1] * (weight.ndim - 2)) for channels in (1, len(weight))):
        return
    values, is_gain = values.reshape(-1), node.op in ("Mul", "Div")
    if not (np.isfinite(values) & ((values != 0) if is_gain else (np.abs(values) < _MAX_FOLDED_SHIFT))).all():
        return
    apply = _ARITHMETIC[node.op]
    bias = graph.constants[layer.inputs[2]].array if layer.input(2) else np.zeros(len(weight), np.float32)
    kernel = layer.inputs[1]
    if is_gain:
        kernel = builder.constant(f"{layer.name}/weight", apply(weight, values.reshape(-1, *[1] * (weight.ndim - 1))))
    inputs = layer.inputs[0], kernel, builder.constant(f"{layer.name}/bias", apply(bias, values))
    builder.append(layer._replace(inputs=inputs, outputs=node.outputs))  # the old layer is pruned


def _fold_padding(node: Node, builder: GraphBuilder) -> None:
    """Fold a zero Pad into the Conv that reads it, so that no float node separates two integer kernels."""
    graph = builder.graph
    pad = graph.producers.get(node.input(0))
    if not pad or pad.op != "Pad" or pad.attribute("mode", b"constant") != b"constant" or pad.input(3):
        return
    amounts, value = graph.constant(pad.input(1)), graph.constant(pad.input(2))
    if amounts is None or (pad.input(2) and (value is None or value.any())):
        return
    sides = amounts.reshape(2, -1)
    if sides[:, :2].any() or sides.min() < 0 or node.attribute("auto_pad", b"NOTSET").startswith(b"SAME"):
        return
    pads = sides[:, 2:].reshape(-1) + node.attribute("pads", 0)
    node = node.with_attributes(pads=tuple(pads.tolist()), auto_pad=None)
    builder.append(node._replace(inputs=(pad.inputs[0], *node.inputs[1:])))


def _mean_as_pool(node: Node, builder: GraphBuilder) -> None:
    """Write a mean over an image as GlobalAveragePool, which has integer and blocked-layout kernels."""
    graph = builder.graph
    if graph.rank(node.inputs[0]) != 4 or not graph.is_float(node.inputs[0]):
        return
    axes = node.attribute("axes", graph.constant(node.input(1)))
    if axes is None or isinstance(axes, RawAttribute) or sorted(axis % 4 for axis in axes) != [2, 3]:
        return
    keeps = node.attribute("keepdims", 1)
    pooled = node.outputs[0] if keeps else builder.fresh(f"{node.outputs[0]}/pooled")
    builder.append(Node(node.name, "GlobalAveragePool", node.inputs[:1], (pooled,)))
    if not keeps:
        builder.add("Flatten", [pooled], node.outputs[0])


def _tie_tables(graph: Graph) -> Graph:
    """Share one constant among copies of an embedding table, which exporters write for a tied output layer."""
    constants = dict(graph.constants)
    tables = {node.input(_TABLE_INPUTS.get(node.op)) for node in graph.by_name.values()}
    matrices = [name for name, value in constants.items() if value.array.ndim == 2 and value.array.size]
    for table in filter(tables.__contains__, matrices):
        for name in matrices:
            for twin in (constants[table], constants[table].transposed):
                first, second = twin.array, constants[name].array
                # Comparing one row first spares a pass over each weight of the same shape.
                is_alike = name != table and first.dtype == second.dtype and np.array_equal(first[0], second[0])
                if is_alike and np.array_equal(first, second):
                    constants[name] = twin
                    break
    return replace(graph, constants=constants)
