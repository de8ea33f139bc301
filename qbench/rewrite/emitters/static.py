"""Nodes with calibrated activations, in QDQ form."""

import numpy as np

from qbench.graph.graph import Node
from qbench.quantization.weights import QuantizedWeight
from qbench.rewrite.context import Context
from qbench.rewrite.emitters.stored import dequantized_weight
from qbench.rewrite.qdq_builder import BARRIER


def write_static(context: Context, node: Node) -> None:
    """Write a node that reads its operands and weight through DequantizeLinear, with its fused bias and clamp."""
    plan, builder, qdq = context.plan, context.builder, context.qdq
    config, spec = plan.configs[node.name], plan.structure.roles[node.name].spec
    assert config.bits and spec
    weight = plan.weights.get(node.name, (None,))[0]
    result = plan.assignment.result_of(node)

    inputs = list(node.inputs)
    for index, tensor in enumerate(node.inputs):
        if index == 0 and weight:
            node, integers = padded_input(context, node, weight)
            inputs[0] = qdq.dequantize(tensor, integers, plan.tensor_qparams[tensor, config.bits])
        elif index in config.operands:
            inputs[index] = qdq.through_qdq(tensor, config.bits)
        else:
            inputs[index] = qdq.as_float(tensor)
    bias = ""
    if weight:
        inputs[weight.layer.weight.position] = dequantized_weight(context, weight)
        bias = _bias(context, node, weight)
    if bias and spec.bias is not None:
        inputs[spec.bias :], bias = [bias], ""

    clamp = plan.structure.clamps.get(node.name)
    clamp = clamp if clamp and clamp.outputs[0] == result else None
    qparams = plan.tensor_qparams.get((result, config.bits))
    is_stored = result in plan.assignment.stored
    if clamp and qparams and is_stored and plan.target.placement != "inputs":
        low, high = plan.structure.input_range(clamp)
        if result in plan.affines:  # whose factors keep the range within the bounds; only zero stays in place
            low, high = (bound and np.copysign(np.inf, bound) for bound in (low, high))
        clamp = None if qparams.implies(low, high) else clamp
    needs_barrier = not bias and not is_stored and _would_become_gemm(context, node)

    last = context.output(result)
    after_bias = builder.fresh(f"{result}_unclamped") if clamp else last
    product = builder.fresh(f"{result}_product") if bias or needs_barrier else after_bias
    others = tuple(map(context.output, node.outputs[1:]))
    builder.append(node._replace(inputs=tuple(inputs), outputs=(product, *others)))
    if bias:
        context.add_bias(node, product, bias, after_bias)
    elif needs_barrier:
        builder.add(BARRIER, [product], after_bias)
    if clamp:
        # A QDQ file gets no quantizer that it lacks. The kernel might overflow on weights that it never ran before.
        is_as_in_file = plan.structure.file and (not weight or weight.plan.fixed)
        if qparams and is_stored and not is_as_in_file:
            # The kernel needs a quantizer right after it. The clamped tensor's range loses nothing that counts.
            after_bias = qdq.dequantize(result, qdq.quantize(result, after_bias, qparams), qparams)
        builder.append(clamp._replace(inputs=(after_bias, *clamp.inputs[1:]), outputs=(last,)))


def _would_become_gemm(context: Context, node: Node) -> bool:
    """Return whether ONNX Runtime would fuse a MatMul and the Add after it into a Gemm that runs in float."""
    graph = context.plan.graph
    reader = graph.only_reader(node.outputs[0]) if node.op == "MatMul" else None
    if not reader or reader.op != "Add" or context.plan.configs[reader.name].operands:
        return False
    return any((graph.rank(name) or 0) <= 2 for name in reader.inputs)


def _bias(context: Context, node: Node, weight: QuantizedWeight) -> str:
    """Return the name of a layer's bias, dequantized from int32 where the plan says so, or "" if it has none."""
    builder = context.builder
    if weight.bias is None or not weight.plan.integer_bias:
        return context.float_bias(node, weight)
    integers = builder.constant(f"{node.name}/bias_quantized", weight.integer_bias[0])
    scale = builder.constant(f"{node.name}/bias_scale", weight.integer_bias[1])
    axis = 0 if weight.plan.per_channel else None
    return builder.make("DequantizeLinear", [integers, scale], f"{node.name}/bias", axis=axis)


def padded_input(context: Context, node: Node, weight: QuantizedWeight) -> tuple[Node, str]:
    """Return the node and its input's integers, with the padding moved out where the kernel's would be wrong.

    A kernel pads with the zero point. Once channels have offsets, each needs its own integer for zero.
    """
    builder, tensor = context.builder, node.inputs[0]
    qparams, affine = weight.plan.input_qparams, weight.plan.input_affine
    assert qparams
    integers = context.qdq.integers(tensor, np.dtype(qparams.dtype).itemsize * 8)
    if not affine or affine.offsets is None or not weight.layer.is_padded:
        return node, integers
    zeros = qparams.quantize(-affine.offsets / affine.factors)
    if (zeros == qparams.zero_point).all():
        return node, integers

    def ints(label: str, *values: int) -> str:
        return builder.constant(f"{tensor}_{label}", np.array(values, np.int64))

    pads = node.attribute("pads")
    amounts = ints("pads", 0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :])
    planes = []
    for channel, zero in enumerate(zeros):
        bounds = ints("start", channel), ints("end", channel + 1), ints("axis", 1)
        plane = builder.make("Slice", [integers, *bounds], f"{tensor}_channel")
        value = builder.constant(f"{tensor}_mean", zero)
        planes.append(builder.make("Pad", [plane, amounts, value], f"{tensor}_plane"))
    return node.with_attributes(pads=None), builder.make("Concat", planes, f"{tensor}_padded", axis=1)
