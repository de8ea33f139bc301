"""The traps of the awkward models, in the other forms that exporters give them."""

import itertools
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from tests.models.awkward_models import Net, masked_attention, padding_mask, tensor_info

GUISES = {}
FUSED = {"domain": "com.microsoft"}


def guise(builder):
    GUISES[builder.__name__] = builder
    return builder


def flag(net):
    turns = itertools.cycle([True, False])
    return net.input("flag", [], np.bool_, lambda _: next(turns))


def branch(net, name, compute, shape=(8, 16)):
    body = net.inner()
    body.output(compute(body), f"{name}_y", shape)
    return body.subgraph(name)


def loop_body(net):
    body = net.inner()
    body.input("step", [], np.int64)
    body.output(body.op("Identity", body.input("going", [], np.bool_)), "still_going", [], np.bool_)
    return body


def as_constant_nodes(net):
    net.nodes[:0] = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in net.initializers]
    net.initializers.clear()


# Nested graphs


@guise
def if_in_loop(opset=17, dtype=np.float32):
    net = Net(1, opset, dtype)
    start, which = net.matmul(net.input("x", [8, 16]), 16, 16), flag(net)
    body = loop_body(net)
    state = body.input("state", [8, 16])
    then = branch(body, "then", lambda b: b.op("Softsign", b.matmul(state, 16, 16)))
    other = branch(body, "else", lambda b: b.relu(b.gemm(state, 16, 16)))
    body.output(body.op("If", which, then_branch=then, else_branch=other), "next", [8, 16])
    body.output(body.gemm("next", 16, 4), "each", [8, 4])
    last, steps = net.multi("Loop", 2, 2, True, start, body=body.subgraph("body"))
    net.output(last, "y", [8, 16])
    net.output(steps, "steps", [2, 8, 4])
    return net.case()


GUISES["if_in_loop_opset_9"] = lambda: if_in_loop(opset=9)
GUISES["if_in_loop_float16"] = lambda: if_in_loop(dtype=np.float16)


@guise
def scan(opset=17):
    net = Net(2, opset)
    x = net.matmul(net.input("x", ["length", 4, 16]), 16, 16)
    body = net.inner()
    state, item = body.input("state", [4, 16]), body.input("item", [4, 16])
    body.output(body.op("Tanh", body.op("Add", body.matmul(state, 16, 16), item)), "next", [4, 16])
    body.output(body.gemm("next", 16, 8), "each", [4, 8])
    last, steps = net.multi("Scan", 2, np.zeros((4, 16)), x, body=body.subgraph("body"), num_scan_inputs=1)
    net.output(last, "y", [4, 16])
    net.output(steps, "steps", ["length", 4, 8])
    return net.case(length=[2, 3])


GUISES["scan_opset_9"] = lambda: scan(opset=9)


@guise
def branches_with_own_weights_of_one_name():
    net = Net(3)
    x, branches = net.relu(net.gemm(net.input("x", [8, 16]), 16, 16)), {}
    for name in ("then_branch", "else_branch"):
        branches[name] = branch(net, name, lambda b: b.op("MatMul", x, "w"))
        branches[name].initializer.append(numpy_helper.from_array(np.float32(net.weight(16, 16, fan_in=16)), "w"))
    net.output(net.gemm(net.op("If", flag(net), **branches), 16, 8), "y", [8, 8])
    return net.case()


@guise
def branches_return_outer_tensors_and_constants():
    net = Net(4)
    x = net.relu(net.conv(net.input("x", [1, 3, 4, 4]), 3, 8))
    fixed = numpy_helper.from_array(np.float32(net.uniform((1, 8, 4, 4))))
    then = branch(net, "then", lambda b: b.op("Identity", x), [1, 8, 4, 4])
    other = branch(net, "else", lambda b: b.op("Constant", value=fixed), [1, 8, 4, 4])
    chosen = net.op("If", flag(net), then_branch=then, else_branch=other)
    net.output(net.conv(net.op("Add", chosen, net.conv(x, 8, 8)), 8, 4), "y", [1, 4, 4, 4])
    return net.case()


@guise
def branch_returns_its_own_initializer():
    net = Net(37)
    x = net.input("x", [8, 16])
    fixed = numpy_helper.from_array(np.float32(net.uniform((8, 16))), "fixed")
    then = helper.make_graph([], "then", [], [tensor_info("fixed", [8, 16])], [fixed])
    other = branch(net, "else", lambda b: b.gemm(x, 16, 16))
    net.output(net.gemm(net.op("If", flag(net), then_branch=then, else_branch=other), 16, 8), "y", [8, 8])
    return net.case()


@guise
def loop_passes_a_value_through_and_carries_a_sequence():
    net = Net(5)
    start = net.gemm(net.input("x", [8, 16]), 16, 16)
    body = loop_body(net)
    state = body.input("state", [8, 16])
    body.outputs.append(tensor_info(state, [8, 16]))
    body.inputs.append(helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None))
    body.rename(body.op("SequenceInsert", "items", body.gemm(state, 16, 8)), "more")
    body.outputs.append(helper.make_tensor_sequence_value_info("more", TensorProto.FLOAT, None))
    _, items = net.multi("Loop", 2, 2, "", start, net.op("SequenceEmpty"), body=body.subgraph("body"))
    net.output(net.gemm(net.op("ConcatFromSequence", items, axis=0), 8, 8), "y", [16, 8])
    return net.case()


@guise
def sequence_map():
    net = Net(6)
    body = net.inner()
    body.output(body.gemm(body.input("item", [4, 16]), 16, 8), "mapped", [4, 8])
    items = net.op("SplitToSequence", net.gemm(net.input("x", [8, 16]), 16, 16), 4)
    items = net.op("SequenceMap", items, body=body.subgraph("body"))
    net.output(net.op("ConcatFromSequence", items, axis=0), "y", [8, 8])
    return net.case()


@guise
def fused_operators_in_a_branch():
    net = Net(7)
    x = net.input("x", [8, 16])
    then = branch(net, "then", lambda b: b.matmul(b.relu(b.matmul(b.op("Gelu", x, **FUSED), 16, 16)), 16, 16))
    other = branch(net, "else", lambda b: b.matmul(x, 16, 16))
    net.output(net.op("If", flag(net), then_branch=then, else_branch=other), "y", [8, 16])
    return net.case()


@guise
def nested_functions_with_attribute_references():
    net = Net(8)

    def function(name, nodes, reference):
        nodes[0].attribute.append(helper.make_attribute_ref(reference, onnx.AttributeProto.FLOAT))
        nodes[0].attribute[-1].ref_attr_name = "gain"
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        net.functions.append(helper.make_function("local", name, ["a", "w"], ["r"], nodes, opsets, ["gain"]))

    function("Inner", [helper.make_node("Gemm", ["a", "w"], ["r"])], "alpha")
    calls = [helper.make_node("Inner", ["a", "w"], ["p"], domain="local"), helper.make_node("Relu", ["p"], ["r"])]
    function("Outer", calls, "gain")
    x = net.input("x", [8, 16])
    for gain in (4.0, 0.5):
        x = net.op("Outer", x, net.weight(16, 16, fan_in=16), domain="local", gain=gain)
    net.output(x, "y", [8, 16])
    return net.case()


# Opsets


def old_operators(opset):
    net = Net(9, opset)
    x = net.op("Pad", net.input("x", [2, 3, 6, 6]), pads=[0, 0, 1, 1, 0, 0, 1, 1])
    x = net.op("BatchNormalization", net.conv(x, 3, 8), np.ones(8), net.bias(8), net.bias(8), np.ones(8))
    x = net.op("MaxPool", net.op("Clip", x, min=0.0, max=6.0), kernel_shape=[2, 2], strides=[2, 2])
    for mode in ("nearest", "linear"):
        scales, op = [1.0, 1.0, 1.5, 2.0], "Resize" if opset == 10 else "Upsample"
        x = net.op(op, x, scales=scales, mode=mode) if opset < 9 else net.op(op, x, scales, mode=mode)
    x = net.conv(net.multi("Dropout", 2, x, ratio=0.3)[0], 8, 8)
    bounds = {"starts": [1], "ends": [5], "axes": [1]}
    x = net.op("Slice", x, **bounds) if opset < 10 else net.op("Slice", x, *bounds.values())
    net.output(net.op("Pad", x, pads=[0, 0, 0, 0, 0, 0, 1, 0], value=-1.5), "map", [2, 4, 10, 16])
    x = net.op("Squeeze", net.op("ReduceMean", net.op("Split", x, axis=1, split=[4]), axes=[2]), axes=[2])
    x = net.op("Softmax", net.gemm(net.op("Flatten", x), 64, 8))
    top = net.multi("TopK", 2, x, k=3) if opset < 10 else net.multi("TopK", 2, x, [3])
    net.output(top[0], "y", [2, 3])
    return net.case()


GUISES |= {f"opset_{opset}": lambda opset=opset: old_operators(opset) for opset in (7, 8, 9, 10)}


@guise
def opset_10_shrinking_resize_and_scatter():
    net = Net(10, 10)
    x = net.op("Resize", net.relu(net.conv(net.input("x", [1, 3, 10, 10]), 3, 8)), [1.0, 1.0, 0.6, 0.6])
    x = net.op("Scatter", net.op("Flatten", net.conv(x, 8, 2)), [[1, 5]], [[0.5, -0.5]], axis=1)
    net.output(net.gemm(x, 72, 16), "y", [1, 16])
    return net.case()


@guise
def opset_12_softmax_over_unknown_rank():
    net = Net(11, 12)
    x = net.relu(net.conv(net.input("x", [2, 3, 4, 4]), 3, 4))
    sizes = net.input("sizes", [3], np.int64, lambda _: [2, 4, 16])
    x = net.op("LogSoftmax", net.op("Reshape", x, sizes), axis=1)
    net.output(net.op("Hardmax", net.op("Reshape", net.op("Cast", sizes, to=1), [1, 3, 1])), "hard", [1, 3, 1])
    net.output(net.matmul(net.op("Add", x, 4.0), 16, 8), "y", [2, 4, 8])
    return net.case()


def newest_opset():
    net = Net(12, 24)
    x = net.op("MaxPool", net.relu(net.conv(net.input("x", [2, 3, 8, 8]), 3, 16)), kernel_shape=[2, 2], strides=[2, 2])
    x = net.op("RMSNormalization", net.op("Reshape", net.conv(x, 16, 16), [2, 16, 16]), np.ones(16))
    x = net.op("Attention", *(net.matmul(x, 16, 16) for _ in range(3)), q_num_heads=2, kv_num_heads=2)
    net.output(net.matmul(net.op("Gelu", x), 16, 8), "y", [2, 16, 8])
    case = net.case()
    case.model.ir_version = 11
    return case


if not ort.__version__.startswith("1.23."):  # which cannot load opset 24
    guise(newest_opset)


@guise
def identity_and_dropout_between_layers():
    net = Net(13)
    x = net.op("Identity", net.conv(net.input("x", [1, 3, 8, 8]), 3, 8))
    x = net.relu(net.op("Cast", net.op("Dropout", x, 0.5, False), to=TensorProto.FLOAT))
    x = net.op("Conv", x, net.op("Dropout", net.op("Identity", net.weight(8, 8, 1, 1, fan_in=8))))
    net.output(net.op("Identity", net.op("Dropout", net.conv(x, 8, 4))), "y", [1, 4, 8, 8])
    return net.case()


# Float types


@guise
def float16_constant_nodes_around_a_float32_part():
    net = Net(14, dtype=np.float16)
    x = net.op("Cast", net.input("x", [8, 16], np.float32), to=TensorProto.FLOAT16)
    x = net.op("Cast", net.op("Gemm", x, net.weight(16, 16, fan_in=16), net.bias(16), alpha=2.0), to=TensorProto.FLOAT)
    x = net.output(net.op("MatMul", net.relu(x), np.float32(net.weight(16, 16, fan_in=16))), "mid", [8, 16], np.float32)
    x = net.output(net.matmul(net.op("Cast", x, to=TensorProto.FLOAT16), 16, 16), "half", [8, 16])
    ones = net.op("ConstantOfShape", net.op("Shape", x), value=numpy_helper.from_array(np.ones(1, np.float16)))
    net.output(net.matmul(net.op("Add", x, ones), 16, 8), "y", [8, 8])
    as_constant_nodes(net)
    return net.case()


@guise
def float16_weights_cast_to_float32():
    net = Net(15)
    weight = net.op("Cast", np.float16(net.weight(64, 64, fan_in=64)), to=TensorProto.FLOAT)
    net.output(net.op("MatMul", net.input("x", [8, 64]), weight), "y", [8, 64])
    return net.case()


@guise
def float32_weights_cast_to_float16():
    net = Net(16, dtype=np.float16)
    weight = net.op("Cast", np.float32(net.weight(16, 16, fan_in=16)), to=TensorProto.FLOAT16)
    net.output(net.op("MatMul", net.input("x", [8, 16]), weight), "y", [8, 16])
    return net.case()


@guise
def float16_sequence_output():
    return sequence_output(np.float16)


@guise
def float16_already_quantized():
    net = Net(17, 19, np.float16)
    weight = net.op("DequantizeLinear", net.rng.integers(-127, 128, (16, 16), np.int8), 0.003, np.int8(0))
    net.output(net.gemm(net.relu(net.op("MatMul", net.input("x", [8, 16]), weight)), 16, 8), "y", [8, 8])
    return net.case()


@guise
def float64_model():
    net = Net(18, dtype=np.float64)
    net.output(net.gemm(net.op("Tanh", net.matmul(net.input("x", [8, 16]), 16, 16)), 16, 8), "y", [8, 8])
    return net.case()


# Masks


def attention(net, weigh):
    x = net.input("x", [2, "length", 16])
    queries, keys, values = (net.matmul(x, 16, 16) for _ in range(3))
    weights = weigh(net.op("MatMul", queries, net.op("Transpose", keys, perm=[0, 2, 1])))
    net.output(net.matmul(net.op("MatMul", weights, values), 16, 16), "y", [2, "length", 16])
    return net.case(length=[6, 9])


def additive_mask(net, low, shape=(2, 1, "length")):
    return net.input("mask", shape, draw=lambda size: np.where(np.arange(size[-1]) < 4, np.zeros(size), low))


@guise
def mask_through_where():
    net = Net(19)
    keep = net.op("Greater", padding_mask(net, np.int64), 0.5)
    return attention(net, lambda scores: net.op("Softmax", net.op("Where", keep, scores, -np.inf)))


@guise
def mask_as_float_input(dtype=np.float32):
    net = Net(20, dtype=dtype)
    masked_attention(net, additive_mask(net, np.finfo(dtype).min))
    return net.case(length=[6, 9])


GUISES["mask_as_float16_input"] = lambda: mask_as_float_input(np.float16)


@guise
def mask_before_a_softmax_spelled_out():
    net = Net(21)

    def weigh(scores):
        scores = net.op("Add", scores, additive_mask(net, -1e9))
        powers = net.op("Exp", net.op("Sub", scores, net.op("ReduceMax", scores, axes=[-1])))
        return net.op("Div", powers, net.op("ReduceSum", powers, [-1]))

    return attention(net, weigh)


@guise
def mask_made_by_an_outer_product():
    net = Net(22)
    row = additive_mask(net, -1e9, (2, 1, 6))
    x = net.input("x", [2, 6, 16])
    scores = net.op("Add", net.matmul(x, 16, 6), net.op("MatMul", np.ones((6, 1)), row))
    net.output(net.matmul(net.op("MatMul", net.op("Softmax", scores), x), 16, 16), "y", [2, 6, 16])
    return net.case()


@guise
def mask_into_fused_attention():
    net = Net(23)
    x = net.input("x", [2, 6, 16])
    mask = net.op(
        "Mul", net.op("Sub", 1.0, net.input("keep", [2, 1, 6, 6], draw=lambda s: np.tri(6) + np.zeros(s))), -1e9
    )
    projections = (net.matmul(x, 16, 16) for _ in range(3))
    x = net.op("MultiHeadAttention", *projections, "", "", mask, num_heads=2, **FUSED)
    net.output(net.matmul(x, 16, 16), "y", [2, 6, 16])
    return net.case()


@guise
def mask_in_a_bias():
    net = Net(24)
    bias = np.where(np.arange(16) % 4, net.bias(16), -1e9)
    x = net.input("x", [8, 16])
    first = net.op("Gemm", x, net.weight(16, 16, fan_in=16), bias)
    second = net.op("Add", net.matmul(x, 16, 16), bias)
    net.output(net.op("Softmax", first), "y", [8, 16])
    net.output(net.op("Exp", net.op("LogSoftmax", second)), "z", [8, 16])
    return net.case()


@guise
def mask_before_max_pooling():
    net = Net(25)
    x = net.relu(net.conv(net.input("x", [2, 8, 6]), 8, 8, rank=1))
    x = net.op("MaxPool", net.op("Add", x, np.float32([0, 0, 0, 0, -1e9, -1e9])), kernel_shape=[6])
    net.output(net.gemm(net.op("Flatten", x), 8, 8), "y", [2, 8])
    return net.case()


# Outputs


@guise
def outputs_that_are_inputs_constants_and_copies():
    net = Net(26)
    x = net.input("x", [8, 16])
    weight = net.const(net.weight(16, 16, fan_in=16), "weight")
    y = net.output(net.op("MatMul", net.relu(net.gemm(x, 16, 16)), weight), "y", [8, 16])
    net.output(net.op("Identity", y), "copy", [8, 16])
    net.output(net.op("Identity", x), "echo", [8, 16])
    net.output(net.op("Constant", value_floats=[1.0, 2.0]), "fixed", [2])
    net.outputs += [tensor_info(x, [8, 16]), tensor_info(weight, [16, 16])]
    net.input("unused", [3])
    return net.case()


@guise
def output_listed_twice():
    net = Net(27)
    net.output(net.gemm(net.input("x", [8, 16]), 16, 8), "y", [8, 8])
    net.outputs *= 2
    return net.case()


@guise
def sequence_output(dtype=np.float32):
    net = Net(28, dtype=dtype)
    x = net.gemm(net.input("x", [8, 16]), 16, 16)
    net.rename(net.op("SequenceConstruct", x, net.gemm(x, 16, 8)), "items")
    net.outputs.append(helper.make_tensor_sequence_value_info("items", net.inputs[0].type.tensor_type.elem_type, None))
    return net.case()


@guise
def classical_pipeline():
    net, classical = Net(29), {"domain": "ai.onnx.ml"}
    x = net.op("Scaler", net.input("x", [8, 16]), offset=[0.5], scale=[2.0], **classical)
    x = net.op("Softmax", net.gemm(net.relu(net.matmul(x, 16, 16)), 16, 3))
    net.output(net.op("Normalizer", x, norm="L1", **classical), "y", [8, 3])
    net.rename(net.op("ZipMap", x, classlabels_strings=list("abc"), **classical), "scores")
    scores = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    net.outputs.append(helper.make_value_info("scores", helper.make_sequence_type_proto(scores)))
    return net.case()


def detector(join):
    net = Net(30)
    features = net.relu(net.conv(net.input("image", [1, 3, 16, 16]), 3, 8, stride=2))
    net.output(net.op("Reshape", join(net, features), [1, 7, 64]), "detections", [1, 7, 64])
    return replace(net.case(), score_slices={"detections": np.s_[:, 4:]})


GAINS = np.array([640.0] * 4 + [1.0] * 3).reshape(7, 1, 1)


@guise
def boxes_scaled_by_a_vector():
    return detector(lambda net, x: net.op("Mul", net.op("Sigmoid", net.conv(x, 8, 7, size=1)), GAINS))


@guise
def boxes_and_scores_from_one_conv():
    def join(net, x):
        x = net.op("Conv", x, net.weight(7, 8, 1, 1, fan_in=8) * GAINS[..., None])
        boxes, scores = net.multi("Split", 2, x, [4, 3], axis=1)
        return net.op("Concat", boxes, net.op("Sigmoid", scores), axis=1)

    return detector(join)


@guise
def boxes_and_scores_joined_then_selected():
    def join(net, x):
        x = net.op("Conv", x, net.weight(7, 8, 1, 1, fan_in=8) * GAINS[..., None])
        return net.op("Gather", net.op("Slice", x, [0], [8], [2]), np.arange(8)[::-1].copy(), axis=3)

    return detector(join)


# Products


@guise
def vectors_as_operands():
    net = Net(31)
    x = net.op("Add", net.matmul(net.input("x", [16]), 16, 16), net.bias(16))
    x = net.op("MatMul", net.weight(12, 16, fan_in=16), net.op("Tanh", x))
    net.output(net.matmul(x, 12, 8), "y", [8])
    rows = net.matmul(net.input("rows", [8, 16]), 16, 16)
    net.output(net.op("MatMul", rows, net.weight(16, fan_in=16)), "z", [8])
    return net.case()


@guise
def gemm_of_two_activations_and_with_its_weight_first():
    net = Net(32)
    x = net.input("x", [8, 16])
    x = net.op("Gemm", net.gemm(x, 16, 16), net.gemm(x, 16, 16), net.bias(8), transB=1, alpha=0.5, beta=2.0)
    x = net.op("Gemm", net.weight(8, 8, fan_in=8), x, net.bias(8, 1), alpha=2.0)
    net.output(net.op("Gemm", x, net.weight(8, 8, fan_in=8), x, beta=0.5), "y", [8, 8])
    return net.case()


@guise
def conv_with_normalized_weights():
    net = Net(33)
    kernel = net.const(net.uniform((8, 3, 3, 3)))
    kernel = net.op("Div", kernel, net.op("ReduceL2", kernel, axes=[1, 2, 3]))
    x = net.relu(net.op("Conv", net.input("x", [1, 3, 8, 8]), kernel))
    x = net.op("Conv", x, net.op("Tile", net.weight(4, 8, 3, 3, fan_in=72), [4, 1, 1, 1]))
    net.output(net.conv(x, 16, 4), "y", [1, 4, 4, 4])
    return net.case()


@guise
def conv_with_kernel_and_bias_from_the_input():
    net = Net(34)
    x = net.relu(net.conv(net.input("x", [1, 3, 8, 8]), 3, 8))
    style = net.input("style", [1, 16])
    x = net.op("Conv", x, net.op("Reshape", net.gemm(style, 16, 64), [8, 8, 1, 1]))
    x = net.op("Conv", x, net.weight(8, 8, 1, 1, fan_in=8), net.op("Reshape", net.gemm(style, 16, 8), [8]))
    net.output(net.conv(x, 8, 4), "y", [1, 4, 8, 8])
    return net.case()


@guise
def shared_conv_weights():
    net = Net(35)
    kernel, bias = net.const(net.weight(8, 8, 3, 3, fan_in=72)), net.const(net.bias(8))
    x = net.op("Conv", net.input("x", [1, 8, 8, 8]), kernel, bias, auto_pad="SAME_UPPER")
    x = net.relu(net.op("BatchNormalization", x, np.linspace(1, 2, 8), net.bias(8), net.bias(8), np.ones(8)))
    for dilation in (1, 2):
        x = net.relu(net.op("Conv", x, kernel, bias, pads=[dilation] * 4, dilations=[dilation] * 2))
    net.output(net.op("ConvTranspose", x, kernel, bias), "y", [1, 8, 10, 10])
    return net.case()


@guise
def frozen_batch_norm():
    net = Net(38)
    gains = np.geomspace(1, 500, 8).reshape(8, 1, 1)
    x = net.op("Conv", net.input("x", [1, 3, 8, 8]), net.weight(8, 3, 3, 3, fan_in=27) * gains[..., None])
    x = net.op("Div", net.op("Sub", x, net.bias(8, 1, 1) * gains), gains)
    x = net.relu(net.op("Add", net.bias(1, 8, 1, 1), net.op("Mul", -1.5, x)))
    x = net.op("Mul", net.conv(x, 8, 6), np.linspace(1, 2, 6))  # along the width, which is as large as the channels
    net.output(net.conv(x, 6, 4), "y", [1, 4, 6, 6])
    return net.case()


@guise
def fused_products():
    net = Net(36)
    x = net.input("x", [1, 3, 4, 4])
    x = net.op("FusedConv", x, net.weight(4, 3, 1, 1, fan_in=3), net.bias(4), activation="Relu", **FUSED)
    x = net.op(
        "FusedGemm", net.op("Flatten", x), net.weight(64, 16, fan_in=64), net.bias(16), activation="Tanh", **FUSED
    )
    x = net.op("FusedMatMul", x, net.weight(16, 16, fan_in=16), alpha=0.5, transB=1, **FUSED)
    net.output(net.matmul(x, 16, 16), "y", [1, 16])
    return net.case()
