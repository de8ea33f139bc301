"""Weights stored as integers, and the ways to turn them back into float."""

import numpy as np

from qbench.graph.graph import MICROSOFT, Node
from qbench.quantization.plan import may_write_contrib
from qbench.quantization.weights import QuantizedWeight
from qbench.rewrite.context import Context


def name_of(weight: QuantizedWeight) -> str:
    """Return the name that a weight has in the float model."""
    return weight.layer.node.inputs[weight.layer.weight.position]


def stored_values(context: Context, weight: QuantizedWeight) -> str:
    """Store a weight's integers and return their name. Tied weights are stored once, and transposed on loading."""
    builder, values = context.builder, weight.values
    name = f"{name_of(weight.twin or weight)}_quantized"
    if weight.twin and values is not weight.twin.values:
        return builder.make("Transpose", [builder.constant(name, weight.twin.values)], f"{name}_transposed")
    return builder.constant(name, values)


def zero_points(context: Context, weight: QuantizedWeight) -> tuple[str, ...]:
    """Return the last input of MatMulInteger or ConvInteger, which only a QDQ file's asymmetric weights need."""
    name = f"{name_of(weight)}_zero_point"
    return (context.builder.constant(name, weight.parameters[1]),) if weight.zero_point.any() else ()


def dequantized_weight(context: Context, weight: QuantizedWeight) -> str:
    """Return a weight through a DequantizeLinear, which runtimes fuse into the kernel that reads it."""
    result = (_dequantized_blocks if weight.plan.block_size else _dequantized_channels)(context, weight)
    has_integer_kernel = context.plan.configs[weight.layer.node.name].spec.multiplies_bytes
    if context.qdq.is_nested and not has_integer_kernel:
        # ONNX Runtime 1.32 fails to load when it tries to make a MatMulNBits of an outer scope's weight.
        return context.qdq.barrier(result, f"{name_of(weight)}_float")
    return result


def _dequantized_channels(context: Context, weight: QuantizedWeight) -> str:
    builder, name, axis = context.builder, name_of(weight), weight.layer.weight.axis
    scale, zero_point = weight.parameters
    inputs = [
        stored_values(context, weight),
        builder.constant(f"{name}_scale", scale),
        builder.constant(f"{name}_zero_point", zero_point),
    ]
    return builder.make("DequantizeLinear", inputs, f"{name}_dequantized", axis=axis if scale.array.ndim else None)


def _dequantized_blocks(context: Context, weight: QuantizedWeight) -> str:
    builder, name, layer = context.builder, name_of(weight), weight.layer
    is_matrix = layer.is_matrix
    axis = 0 if is_matrix and layer.weight.axis == 1 else 1
    values = stored_values(context, weight) if is_matrix else builder.constant(f"{name}_quantized", weight.matrix)
    parameters = [weight.scale] if weight.plan.symmetric else [weight.scale, weight.as_four_bits(weight.zero_point)]
    inputs = [values, *(builder.constant(f"{name}_block", p if axis else p.T.copy()) for p in parameters)]
    result = builder.make(
        "DequantizeLinear", inputs, f"{name}_dequantized", axis=axis, block_size=weight.plan.block_size
    )
    return result if is_matrix else _in_own_shape(context, weight, result)


def _in_own_shape(context: Context, weight: QuantizedWeight, rows: str) -> str:
    """Undo `Layer.view`, in the graph."""
    builder, name, axis = context.builder, name_of(weight), weight.layer.weight.axis or 0
    shape = np.moveaxis(weight.layer.constant.array, axis, 0).shape
    result = builder.make("Reshape", [rows, builder.constant(f"{name}_shape", np.array(shape))], f"{name}_shaped")
    order = (*range(1, axis + 1), 0, *range(axis + 1, len(shape)))
    return builder.make("Transpose", [result], f"{name}_ordered", perm=order) if axis else result


def _cast_and_scaled(context: Context, weight: QuantizedWeight) -> str:
    """Return a weight in float through Cast and Mul.

    ONNX Runtime folds these once on loading, but would run a DequantizeLinear on every call.
    """
    builder, name, layer = context.builder, name_of(weight), weight.layer
    if not weight.plan.block_size:
        shape = -1, *[1] * (layer.constant.array.ndim - 1 - (layer.weight.axis or 0))
        values = context.qdq.cast(stored_values(context, weight), f"{name}_f")
        if weight.zero_point.any():
            points = builder.constant(f"{name}_zero_point", weight.zero_point.astype(np.float32).reshape(shape))
            values = builder.make("Sub", [values, points], f"{name}_centred")
        scale = builder.constant(f"{name}_scale", weight.scale.reshape(shape))
        return builder.make("Mul", [values, scale], f"{name}_dequantized")
    if weight.rows.shape[1] % weight.plan.block_size:
        return _dequantized_blocks(context, weight)
    values = context.qdq.cast(builder.constant(f"{name}_quantized", weight.matrix), f"{name}_f")
    blocks = builder.constant("blocks", np.array([-1, weight.plan.block_size]))
    values = builder.make("Reshape", [values, blocks], f"{name}_blocks")
    if not weight.plan.symmetric:
        points = builder.constant(f"{name}_zero_point", weight.as_four_bits(weight.zero_point).reshape(-1, 1))
        values = builder.make("Sub", [values, context.qdq.cast(points, f"{name}_zero")], f"{name}_centred")
    scale = builder.constant(f"{name}_scale", weight.scale.reshape(-1, 1))
    return _in_own_shape(context, weight, builder.make("Mul", [values, scale], f"{name}_scaled"))


def packed_blocks(context: Context, weight: QuantizedWeight) -> list[str]:
    """Store a 4-bit weight as MatMulNBits takes it. Return the names of its values, scales and any zero points."""
    name = name_of(weight.twin or weight)
    labels = ("packed", "scale", "zero_point")[: 2 if weight.plan.symmetric else 3]
    return [context.builder.constant(f"{name}_{label}", c) for label, c in zip(labels, weight.packed, strict=False)]


def write_weight_only(context: Context, node: Node) -> None:
    """Write a node that computes in float, on weights that are stored as integers."""
    plan, builder = context.plan, context.builder
    inputs = [context.qdq.as_float(name) for name in node.inputs]
    for weight in plan.weights[node.name]:
        # ONNX Runtime turns a MatMul on dequantized blocks into MatMulNBits, which keeps them small in memory.
        is_folded = plan.target.has_ort_dialect and not (weight.plan.block_size and node.op == "MatMul")
        values = (_cast_and_scaled if is_folded else dequantized_weight)(context, weight)
        if (dtype := weight.layer.constant.array.dtype) != np.float32:
            values = context.qdq.cast(values, f"{name_of(weight)}_{dtype.name}", dtype)
        inputs[weight.layer.weight.position] = values

    result, spec = plan.assignment.result_of(node), plan.structure.roles[node.name].spec
    bias = context.float_bias(node, plan.weights[node.name][0])
    if bias and spec and spec.bias is not None:
        inputs[spec.bias :], bias = [bias], ""
    with context.biased(node, bias, f"{result}_product") as product:
        builder.append(node._replace(inputs=tuple(inputs), outputs=(product, *map(context.output, node.outputs[1:]))))


def write_lookup(context: Context, node: Node) -> None:
    """Gather an embedding table's rows while they are still integers, and scale only those."""
    builder, (weight,) = context.builder, context.plan.weights[node.name]
    name, indices, output = name_of(weight), node.inputs[1], context.output(node.outputs[0])
    if not weight.plan.block_size:
        rows = builder.fresh(f"{output}_quantized")
        builder.append(node._replace(inputs=(stored_values(context, weight), indices), outputs=(rows,)))
        if weight.plan.per_channel:
            scales = context.qdq.cast(builder.constant(f"{name}_scale", weight.short_scale), f"{name}_scales")
            scale = builder.make("Gather", [scales, indices], f"{output}_scale")
        else:
            scale = builder.constant(f"{name}_scale", weight.vector_scale)
        values = context.qdq.cast(rows, f"{output}_f")
        if weight.zero_point.any():
            shape = (-1, 1) if weight.plan.per_channel else ()
            points = builder.constant(f"{name}_zero_point", weight.zero_point.astype(np.float32).reshape(shape))
            if weight.plan.per_channel:
                points = builder.make("Gather", [points, indices], f"{output}_zero_point")
            values = builder.make("Sub", [values, points], f"{output}_centred")
        if affine := weight.plan.input_affine:  # of the output layer that it shares its integers with
            values = builder.make("Mul", [values, builder.constant(f"{name}_gain", 1 / affine.factors)], f"{output}_g")
        builder.add("Mul", [values, scale], output)
    elif may_write_contrib(context.plan.recipe):
        _write_block_lookup(context, node, weight, output)
    else:
        unpack = _cast_and_scaled if context.plan.target.has_ort_dialect else dequantized_weight
        builder.append(node._replace(inputs=(unpack(context, weight), indices), outputs=(output,)))


def _write_block_lookup(context: Context, node: Node, weight: QuantizedWeight, output: str) -> None:
    """Write a lookup in a 4-bit table as GatherBlockQuantized."""
    builder = context.builder
    packed, *parameters = packed_blocks(context, weight)
    # Stored in the shape that MatMulNBits wants, for an output layer that shares it.
    table = builder.make("Reshape", [packed, builder.constant("rows", np.array([0, -1]))], f"{packed}_rows")
    assert weight.plan.block_size
    width = weight.rows.shape[1]
    rows = builder.fresh(f"{output}_padded") if width % weight.plan.block_size else output
    gather = Node(node.name, "GatherBlockQuantized", (table, node.inputs[1], *parameters), (rows,), domain=MICROSOFT)
    builder.append(gather.with_attributes(bits=4, block_size=weight.plan.block_size, gather_axis=0, quantize_axis=1))
    if rows != output:
        bounds = [builder.constant(f"{output}_bound", np.array([value])) for value in (0, width, -1)]
        builder.add("Slice", [rows, *bounds], output)
