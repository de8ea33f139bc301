"""Layers that are replaced by a runtime's own integer operators: dynamic ones, and 4-bit matrices."""

import numpy as np

from qbench.graph.graph import MICROSOFT, Node
from qbench.quantization.weights import QuantizedWeight
from qbench.rewrite.context import Context
from qbench.rewrite.emitters.stored import name_of, packed_blocks, stored_values, zero_points


def integer_product(
    context: Context, node: Node, weight: QuantizedWeight, integers: str, zero_point: str, output: str
) -> None:
    """Write a MatMulInteger that gives the int32 sums of a MatMul or Gemm."""
    builder = context.builder
    if node.attribute("transA"):
        integers = builder.make("Transpose", [integers], f"{integers}_transposed")
    if not node.attribute("transB"):
        matrix = stored_values(context, weight)
    elif weight.twin or weight.plan.is_shared:
        matrix = builder.make("Transpose", [stored_values(context, weight)], f"{name_of(weight)}_transposed")
    else:
        matrix = builder.constant(f"{name_of(weight)}_quantized", weight.values.transposed)
    inputs = integers, matrix, zero_point, *zero_points(context, weight)
    builder.append(Node(node.name, "MatMulInteger", inputs, (output,)))


def write_dynamic(context: Context, node: Node) -> None:
    """Write a dynamic layer in standard operators, which ONNX Runtime fuses into DynamicQuantizeMatMul."""
    builder, (weight,) = context.builder, context.plan.weights[node.name]
    integers, input_scale, zero_point = context.qdq.dynamically_quantized(node.inputs[0])
    sums = builder.fresh(f"{node.name}/i")
    integer_product(context, node, weight, integers, zero_point, sums)
    weight_scale = builder.constant(f"{name_of(weight)}_scale", weight.vector_scale)
    cast = context.qdq.cast(sums, f"{node.name}/f")
    with context.biased(node, context.float_bias(node, weight), f"{node.name}/p") as product:
        builder.add("Mul", [cast, builder.make("Mul", [input_scale, weight_scale], f"{node.name}/s")], product)


def write_four_bit(context: Context, node: Node) -> None:
    """Write a w4 MatMul or Gemm as MatMulNBits."""
    builder, (weight,) = context.builder, context.plan.weights[node.name]
    data = context.qdq.as_float(node.inputs[0])
    if node.attribute("transA"):
        data = builder.make("Transpose", [data], f"{data}_transposed")
    columns, summed = weight.rows.shape
    # Level 4 multiplies in int8 blocks: the only one that is faster than float, for about 1% more error.
    attributes = {"K": summed, "N": columns, "bits": 4, "block_size": weight.plan.block_size, "accuracy_level": 4}
    with context.biased(node, context.float_bias(node, weight), f"{node.name}/p") as product:
        inputs = data, *packed_blocks(context, weight)
        builder.append(Node(node.name, "MatMulNBits", inputs, (product,), tuple(attributes.items()), MICROSOFT))


def write_dynamic_lstm(context: Context, node: Node) -> None:
    """Write an LSTM as DynamicQuantizeLSTM."""
    builder = context.builder
    inputs = [context.qdq.as_float(node.input(index)) for index in range(8)]
    for weight in context.plan.weights[node.name]:
        name, values = name_of(weight), weight.values.array
        inputs[weight.layer.weight.position] = builder.constant(f"{name}_quantized", values.swapaxes(1, 2).copy())
        scale = np.stack([weight.vector_scale] * len(values))  # once for each direction
        inputs += [
            builder.constant(f"{name}_scale", scale),
            builder.constant(f"{name}_zero_point", np.zeros(scale.shape, np.int8)),
        ]
    outputs = tuple(map(context.output, node.outputs))
    replacement = node._replace(op="DynamicQuantizeLSTM", domain=MICROSOFT, inputs=tuple(inputs), outputs=outputs)
    builder.append(replacement.with_attributes(layout=None))
