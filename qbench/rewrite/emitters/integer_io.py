"""The two ends of a model with integer inputs and outputs."""

import numpy as np

from qbench.graph.graph import Node, TensorType
from qbench.quantization.integer_io import InputQuantizer
from qbench.quantization.qtensor import QParams
from qbench.rewrite.context import Context
from qbench.rewrite.emitters.products import integer_product
from qbench.rewrite.emitters.static import padded_input
from qbench.rewrite.emitters.stored import stored_values, zero_points


def write_input_quantizer(context: Context, name: str, quantizer: InputQuantizer) -> None:
    """Give the input its integer type, and compute from it the tensor at which the model goes on."""
    plan, builder, qdq, tensor = context.plan, context.builder, context.qdq, quantizer.tensor
    shape = plan.graph.type_of(name).shape
    if shape and quantizer.port.transpose:
        shape = tuple(shape[axis] for axis in quantizer.port.transpose)
    builder.types[name] = TensorType(np.dtype(quantizer.port.dtype), shape)
    integers = name
    if quantizer.transpose:
        integers = builder.make("Transpose", [name], f"{tensor}_pixels", perm=quantizer.transpose)
        qdq.typed(integers, tensor, quantizer.port.dtype)

    if quantizer.is_direct:
        dtype = plan.tensor_qparams[tensor, 8].dtype
        if dtype != quantizer.port.dtype:  # the same steps, 128 higher or lower
            given, wanted = (QParams(1.0, np.iinfo(kind).min, kind) for kind in (quantizer.port.dtype, dtype))
            integers = qdq.quantize(tensor, qdq.dequantize(tensor, integers, given), wanted)
        qdq.set_integers(tensor, 8, integers)
        return
    rank = plan.graph.rank(tensor) or 0
    shape = (-1, *[1] * (rank - 2)) if quantizer.axis == 1 else (-1,) if len(quantizer.factors) > 1 else ()
    factors, offsets = (
        builder.constant(f"{tensor}_{label}", values.astype(np.float32).reshape(shape))
        for label, values in (("factors", quantizer.factors), ("offsets", quantizer.offsets))
    )
    scaled = builder.make("Mul", [context.qdq.cast(integers, f"{tensor}_f"), factors], f"{tensor}_scaled")
    builder.add("Add", [scaled, offsets], context.output(tensor))


def write_accumulators(context: Context, node: Node) -> None:
    """Write a last layer whose int32 accumulators are the model's output."""
    builder, (weight,) = context.builder, context.plan.weights[node.name]
    output = context.plan.assignment.result_of(node)
    assert weight.plan.input_qparams
    zero_point = context.qdq.parameters(node.inputs[0], weight.plan.input_qparams)[1]
    node, integers = padded_input(context, node, weight)
    sums = output if weight.bias is None else builder.fresh(f"{output}_sums")
    if weight.layer.is_conv:
        inputs = (integers, stored_values(context, weight), zero_point, *zero_points(context, weight))
        builder.append(node._replace(op="ConvInteger", inputs=inputs, outputs=(sums,)))
    else:
        integer_product(context, node, weight, integers, zero_point, sums)
    if weight.bias is not None:
        bias = weight.bias.reshape(-1, *[1] * (weight.layer.constant.array.ndim - 2))
        context.add_bias(node, sums, builder.constant(f"{node.name}/bias", bias), output)
    context.qdq.typed(output, output, np.int32)
