"""Tiny ONNX models, each built around something that trips up post-training quantizers.

Every model runs in ONNX Runtime on CPU and has a Conv, MatMul or Gemm worth quantizing. Calibrated on the
first 16 feeds, a correct int8 quantizer reaches 25 dB SQNR or more over the other 16 on every float output
and on every part named in `Case.score_slices`. Each builder's docstring reads "the trap; the right outcome".
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SAMPLES = 32

Shape = Sequence[int | str]
Draw = Callable[[tuple[int, ...]], np.ndarray]


@dataclass(frozen=True)
class Case:
    """A float model and the samples to run it on."""

    model: onnx.ModelProto
    feeds: list[dict[str, np.ndarray]]
    # Output name -> numpy index of a part of that output which must also be accurate by itself.
    score_slices: dict[str, tuple] = field(default_factory=dict)
    # Whether the weights are to be saved in a file beside the model.
    external_data: bool = False


CASES: dict[str, Callable[[], Case]] = {}


def register(builder: Callable[[], Case]) -> Callable[[], Case]:
    CASES[builder.__name__] = builder
    return builder


def tensor_info(name: str, shape: Shape, dtype: type = np.float32) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Net:
    """A graph under construction. Tensors are passed around by name; anything else becomes an initializer."""

    def __init__(self, seed: int, opset: int = 17, dtype: type = np.float32) -> None:
        self.rng = np.random.default_rng(seed)
        self.opsets = {"": opset}
        self.dtype = dtype
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self._draws: dict[str, tuple[Shape, type, Draw]] = {}
        self._serial = itertools.count()

    def inner(self) -> Net:
        """Start a subgraph or function body. Its constants are stored in the outermost graph."""
        body = copy.copy(self)
        body.nodes, body.inputs, body.outputs, body._draws = [], [], [], {}
        return body

    def uniform(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.rng.uniform(-1, 1, shape)

    def weight(self, *shape: int, fan_in: int) -> np.ndarray:
        """Draw weights that keep a layer's output about as large as its input."""
        return self.uniform(shape) * np.sqrt(3 / fan_in)

    def bias(self, *shape: int) -> np.ndarray:
        return self.uniform(shape) * 0.3

    def input(self, name: str, shape: Shape, dtype: type | None = None, draw: Draw | None = None) -> str:
        """Declare an input; `draw` makes one sample of a given shape (by default uniform in -1..1)."""
        self.inputs.append(tensor_info(name, shape, dtype or self.dtype))
        self._draws[name] = (shape, dtype or self.dtype, draw or self.uniform)
        return name

    def output(self, tensor: str, name: str, shape: Shape, dtype: type | None = None) -> str:
        self.rename(tensor, name)
        self.outputs.append(tensor_info(name, shape, dtype or self.dtype))
        return name

    def rename(self, old: str, new: str) -> str:
        for node in self.nodes:
            for names in (node.input, node.output):
                names[:] = [new if name == old else name for name in names]
        return new

    def const(self, value: object, name: str | None = None) -> str:
        """Store an initializer. Python floats and float64 arrays take the model's float type."""
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(self.dtype)
        name = name or f"const_{next(self._serial)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def multi(self, op_type: str, count: int, *inputs: object, **attributes: object) -> list[str]:
        """Add a node with `count` outputs."""
        names = [item if isinstance(item, str) else self.const(item) for item in inputs]
        name = f"{op_type}_{next(self._serial)}"
        outputs = [f"{name}_out{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op_type, names, outputs, name, **attributes))
        self.opsets.setdefault(self.nodes[-1].domain, 1)
        return outputs

    def op(self, op_type: str, *inputs: object, **attributes: object) -> str:
        return self.multi(op_type, 1, *inputs, **attributes)[0]

    def relu(self, x: str) -> str:
        return self.op("Relu", x)

    def matmul(self, x: str, n_in: int, n_out: int) -> str:
        return self.op("MatMul", x, self.weight(n_in, n_out, fan_in=n_in))

    def gemm(self, x: str, n_in: int, n_out: int) -> str:
        return self.op("Gemm", x, self.weight(n_out, n_in, fan_in=n_in), self.bias(n_out), transB=1)

    def conv(self, x: str, n_in: int, n_out: int, size: int = 3, rank: int = 2, group: int = 1, stride: int = 1) -> str:
        kernel = self.weight(n_out, n_in // group, *[size] * rank, fan_in=n_in // group * size**rank)
        pads = [size // 2] * 2 * rank
        return self.op("Conv", x, kernel, self.bias(n_out), group=group, pads=pads, strides=[stride] * rank)

    def subgraph(self, name: str) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, name, self.inputs, self.outputs)

    def opset_ids(self) -> list[onnx.OperatorSetIdProto]:
        return [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]

    def case(self, **sizes: Sequence[int]) -> Case:
        """Finish the model and draw its feeds; each named dimension cycles through its `sizes`."""
        graph = helper.make_graph(self.nodes, "main", self.inputs, self.outputs, self.initializers)
        version = 8 if self.opsets[""] < 19 else 9
        model = helper.make_model(graph, opset_imports=self.opset_ids(), functions=self.functions, ir_version=version)
        feeds = []
        for index in range(SAMPLES):
            chosen = {dim: options[index % len(options)] for dim, options in sizes.items()}
            feed = {}
            for name, (shape, dtype, draw) in self._draws.items():
                feed[name] = np.asarray(draw(tuple(chosen.get(dim, dim) for dim in shape)), dtype)
            feeds.append(feed)
        return Case(model, feeds)


# Matrix products


@register
def gemm_alpha_beta() -> Case:
    """Gemm scales its product by alpha and its bias by beta; each factor applies once, to its own term."""
    net = Net(1)
    x = net.input("x", [8, 16])
    x = net.op("Gemm", x, net.weight(16, 16, fan_in=16), net.bias(16), alpha=2.0, beta=0.5)
    x = net.op("Gemm", net.relu(x), net.weight(16, 8, fan_in=16), net.bias(8), alpha=0.5, beta=3.0)
    net.output(x, "y", [8, 8])
    return net.case()


@register
def gemm_transposed_2d_bias() -> Case:
    """Gemm has transA, transB and biases shaped (1, N) and (M, N); scales follow the true output axis."""
    net = Net(2)
    x = net.input("x", [16, 8])
    square = net.weight(16, 16, fan_in=16) * np.geomspace(0.2, 2, 16)[:, None]
    x = net.op("Gemm", x, square, net.bias(1, 16), transA=1, transB=1)
    net.output(net.op("Gemm", net.relu(x), net.weight(16, 12, fan_in=16), net.bias(8, 12)), "y", [8, 12])
    return net.case()


@register
def matmul_weight_first() -> Case:
    """The weight is MatMul's first operand; it is still stored as integers, with no scale along the summed axis."""
    net = Net(3)
    x = net.input("x", ["batch", 16, 12])
    x = net.op("MatMul", net.weight(16, 16, fan_in=16) * np.geomspace(0.3, 2, 16)[:, None], x)
    net.output(net.matmul(net.relu(x), 12, 8), "y", ["batch", 16, 8])
    return net.case(batch=[1, 2, 3])


@register
def matmul_3d_weight() -> Case:
    """MatMul has one weight matrix per head, stacked in 3-D; its scales take a form the runtime can execute."""
    net = Net(4)
    x = net.op("MatMul", net.input("x", [4, 6, 16]), net.weight(4, 16, 12, fan_in=16))
    net.output(net.matmul(net.relu(x), 12, 8), "y", [4, 6, 8])
    return net.case()


@register
def einsum_and_dynamic_matmul() -> Case:
    """An Einsum holds a weight and a MatMul holds none; neither is mistaken for a plain linear layer."""
    net = Net(405)
    x = net.input("x", [2, "length", 16])
    keys = net.op("Einsum", x, net.weight(12, 16, fan_in=16), equation="bti,oi->bot")
    net.output(net.op("MatMul", net.matmul(x, 16, 12), keys), "similarity", [2, "length", "length"])
    return net.case(length=[5, 8, 11])


# Activations and their ranges


@register
def dead_relu() -> Case:
    """One Relu only ever sees negative numbers; its output stays zero, so it cannot simply be dropped."""
    net = Net(6)
    x = net.input("x", [8, 16])
    dead = net.relu(net.op("Gemm", x, net.weight(16, 16, fan_in=16), np.full(16, -8.0)))
    both = net.op("Add", net.relu(net.gemm(x, 16, 16)), dead)
    net.output(net.gemm(both, 16, 8), "y", [8, 8])
    return net.case()


@register
def output_feeds_relu() -> Case:
    """A graph output is also a Relu's input; that output survives and keeps its negative half."""
    net = Net(7)
    features = net.output(net.conv(net.input("x", [1, 3, 8, 8]), 3, 8), "features", [1, 8, 8, 8])
    net.output(net.conv(net.relu(features), 8, 4), "y", [1, 4, 8, 8])
    return net.case()


@register
def clip_above_zero() -> Case:
    """Clip's lower bound is above zero, which no range holding zero can mimic; the bound still applies."""
    net = Net(8)
    x = net.op("Clip", net.conv(net.input("x", [1, 3, 8, 8]), 3, 8), 0.5, 1.5)
    net.output(net.conv(x, 8, 4), "y", [1, 4, 8, 8])
    return net.case()


@register
def constant_activation() -> Case:
    """One input is always zero and one gate always one; their empty ranges still give usable scales and biases."""
    net = Net(9)
    x = net.input("x", [8, 16])
    state = net.input("state", [8, 16], draw=np.zeros)
    gate = net.op("HardSigmoid", net.op("Add", x, 10.0))
    mixed = net.op("Add", net.gemm(net.op("Mul", x, gate), 16, 16), net.gemm(state, 16, 16))
    net.output(mixed, "y", [8, 16])
    return net.case()


@register
def non_finite_activation() -> Case:
    """Log makes -inf and NaN that a Where then discards; they reach neither a scale nor the output."""
    net = Net(210)
    x = net.input("x", [8, 16], draw=lambda shape: net.rng.integers(-2, 9, shape))
    logs = net.op("Mul", net.op("Log", x), 0.5)
    safe = net.op("Where", net.op("Greater", x, 0.0), logs, 0.0)
    net.output(net.gemm(net.relu(net.gemm(safe, 16, 16)), 16, 8), "y", [8, 8])
    return net.case()


@register
def boxes_and_scores() -> Case:
    """One output joins boxes (0..640) and scores (0..1), so overall SQNR hides lost scores; the scores survive."""
    net = Net(11)
    features = net.relu(net.conv(net.input("image", [1, 3, 16, 16]), 3, 8, stride=2))
    boxes = net.op("Sigmoid", net.op("Reshape", net.conv(features, 8, 4, size=1), [1, 4, 64]))
    scores = net.op("Sigmoid", net.op("Reshape", net.conv(features, 8, 3, size=1), [1, 3, 64]))
    net.output(net.op("Concat", net.op("Mul", boxes, 640.0), scores, axis=1), "detections", [1, 7, 64])
    return replace(net.case(), score_slices={"detections": np.s_[:, 4:]})


# Attention masks


def masked_attention(net: Net, mask: str) -> None:
    """Add an input, one attention head whose scores are summed with `mask`, and an output."""
    x = net.input("x", [2, "length", 16])
    queries, keys, values = (net.matmul(x, 16, 16) for _ in range(3))
    scores = net.op("Mul", net.op("MatMul", queries, net.op("Transpose", keys, perm=[0, 2, 1])), 0.75)
    attention = net.op("Softmax", net.op("Add", scores, mask), axis=-1)
    net.output(net.matmul(net.op("MatMul", attention, values), 16, 16), "y", [2, "length", 16])


def padding_mask(net: Net, dtype: type) -> str:
    """Add an input that marks the real tokens at the start of each row; return it as floats, (2, 1, length)."""

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        return np.arange(shape[1]) < net.rng.integers(2, shape[1] + 1, (shape[0], 1))

    mask = net.input("mask", [2, "length"], dtype, draw)
    return net.op("Cast", net.op("Unsqueeze", mask, [1]), to=TensorProto.FLOAT)


@register
def mask_minus_infinity() -> Case:
    """A causal mask of -inf is added before Softmax; every scale stays finite and the future stays hidden."""
    net = Net(1412)
    masked_attention(net, net.const(np.triu(np.full((8, 8), -np.inf), 1)))
    return net.case(length=[8])


@register
def mask_float_min() -> Case:
    """An int64 padding mask becomes the lowest float32 before Softmax; the unmasked scores keep their detail."""
    net = Net(613)
    masked_attention(net, net.op("Mul", net.op("Sub", 1.0, padding_mask(net, np.int64)), np.finfo(np.float32).min))
    return net.case(length=[6, 9, 12])


@register
def mask_minus_10000() -> Case:
    """A bool padding mask becomes -10000, finite enough to pass for data; the unmasked scores keep their detail."""
    net = Net(614)
    masked_attention(net, net.op("Mul", net.op("Sub", 1.0, padding_mask(net, np.bool_)), -10000.0))
    return net.case(length=[6, 9, 12])


# Nested graphs


@register
def if_branches() -> Case:
    """The layers sit in If branches and repeat a node name; both branches are calibrated, told apart and quantized."""
    net = Net(15)
    x = net.input("x", [8, 16])
    turns = itertools.cycle([True, False])
    flag = net.input("flag", [], np.bool_, lambda _: next(turns))
    branches = {}
    for name, gain in (("then_branch", 1.0), ("else_branch", 3.0)):
        body = net.inner()
        body.output(body.gemm(body.op("Mul", x, gain), 16, 8), f"{name}_y", [8, 8])
        body.nodes[-1].name = "layer"
        branches[name] = body.subgraph(name)
    net.output(net.op("If", flag, **branches), "y", [8, 8])
    return net.case()


@register
def loop_body() -> Case:
    """A Loop runs a MatMul on an outer weight a varying number of times; it is quantized, over every iteration."""
    net = Net(16)
    start = net.gemm(net.input("x", [8, 16]), 16, 16)
    steps = net.input("steps", [], np.int64, lambda _: net.rng.integers(1, 4))
    body = net.inner()
    body.input("step", [], np.int64)
    body.output(body.op("Identity", body.input("going", [], np.bool_)), "still_going", [], np.bool_)
    state = body.input("state", [8, 16])
    body.output(body.op("Add", state, body.op("Tanh", body.matmul(state, 16, 16))), "next_state", [8, 16])
    net.output(net.op("Loop", steps, True, start, body=body.subgraph("body")), "y", [8, 16])
    return net.case()


@register
def local_function() -> Case:
    """The layers sit in a model-local function called twice; each call is quantized with its own ranges."""
    net = Net(17)
    body = net.inner()
    body.rename(body.relu(body.op("MatMul", "data", "weight")), "result")
    net.functions.append(
        helper.make_function("local", "Layer", ["data", "weight"], ["result"], body.nodes, body.opset_ids())
    )
    x = net.input("x", [8, 16])
    for gain in (8, 1):
        x = net.op("Layer", x, gain * net.weight(16, 16, fan_in=16), domain="local")
    net.output(x, "y", [8, 16])
    return net.case()


# Weights


@register
def shared_weight_and_bias() -> Case:
    """Two Gemms share a bias and a weight, one of them transposed; each use gets scales that are right for it."""
    net = Net(18)
    weight = net.const(net.weight(16, 16, fan_in=16) * np.geomspace(0.3, 2, 16))
    bias = net.const(net.bias(16))
    x = net.relu(net.op("Gemm", net.input("x", [8, 16]), weight, bias))
    net.output(net.op("Gemm", x, weight, bias, transB=1), "y", [8, 16])
    return net.case()


@register
def tied_embedding() -> Case:
    """One table serves a Gather and, transposed, the last MatMul; both uses stay right and the ids stay integers."""
    net = Net(19)
    ids = net.input("ids", ["batch", "length"], np.int64, lambda shape: net.rng.integers(0, 40, shape))
    table = net.const(net.uniform((40, 16)))
    x = net.op("Tanh", net.matmul(net.op("Gather", table, ids), 16, 16))
    net.output(net.op("MatMul", x, net.op("Transpose", table)), "logits", ["batch", "length", 40])
    return net.case(batch=[1, 2], length=[3, 7, 12])


@register
def constant_node_weights() -> Case:
    """The weights are Constant nodes, not initializers; they are recognised as weights and stored as integers."""
    net = Net(620)
    x = net.relu(net.conv(net.input("x", [2, 3, 4, 4]), 3, 4))
    net.output(net.gemm(net.op("Flatten", x), 64, 16), "y", [2, 16])
    net.nodes[:0] = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in net.initializers]
    net.initializers.clear()
    return net.case()


@register
def initializers_as_inputs() -> Case:
    """Every weight is also listed as a graph input; none is asked for in the feeds and all are quantized."""
    net = Net(21)
    net.output(net.conv(net.relu(net.conv(net.input("x", [1, 3, 8, 8]), 3, 8)), 8, 4), "y", [1, 4, 8, 8])
    net.inputs += [tensor_info(tensor.name, tensor.dims) for tensor in net.initializers]
    return net.case()


@register
def vanishing_weight_channels() -> Case:
    """Some channels have zero or near-zero weights but a real bias; the bias neither overflows int32 nor vanishes."""
    net = Net(22)
    kernel = net.weight(8, 3, 3, 3, fan_in=27) * np.array([0, 1e-9, 1e-20, 1e-40, 1, 1, 1, 1])[:, None, None, None]
    bias = np.array([0.4, 1.5, 0.7, 1.2, 0.1, -0.1, 0.2, 0.0])
    x = net.op("Conv", net.input("x", [1, 3, 8, 8]), kernel, bias, pads=[1] * 4)
    net.output(net.conv(net.relu(x), 8, 4), "y", [1, 4, 8, 8])
    return net.case()


# Ways of writing a model down


@register
def opset_11() -> Case:
    """Opset 11 has no per-channel DequantizeLinear; the result loads, and the old Softmax keeps its meaning."""
    net = Net(23, opset=11)
    x = net.conv(net.relu(net.conv(net.input("x", [2, 3, 4, 4]), 3, 8)), 8, 4, stride=2)
    x = net.op("Softmax", net.op("Unsqueeze", x, axes=[1]), axis=2)  # before opset 13: over all axes from 2 on
    net.output(x, "y", [2, 1, 4, 2, 2])
    return net.case()


@register
def float16_model() -> Case:
    """Everything is float16, which QuantizeLinear refuses at this opset; the result loads, float16 in and out."""
    net = Net(24, dtype=np.float16)
    x = net.relu(net.conv(net.input("x", [2, 3, 4, 4]), 3, 4))
    net.output(net.gemm(net.op("Flatten", x), 64, 16), "y", [2, 16])
    return net.case()


@register
def unnamed_unsorted_nodes() -> Case:
    """The nodes have no names and are listed backwards; each layer is still found, told apart and quantized."""
    net = Net(25)
    x = net.relu(net.gemm(net.input("x", [8, 16]), 16, 16))
    net.output(net.gemm(net.op("Add", x, net.gemm(x, 16, 16)), 16, 8), "y", [8, 8])
    for node in net.nodes:
        node.ClearField("name")
    net.nodes.reverse()
    return net.case()


@register
def odd_names() -> Case:
    """Names hold markup, quotes, slashes and a quantizer's own suffixes; they are kept, escaped and never reused."""
    net = Net(226)
    x = net.input("in/put:0 <b>&amp;", [8, 16])
    weight = net.const(net.weight(16, 16, fan_in=16), "w")
    x = net.rename(net.op("MatMul", x, weight), "w_quantized")
    x = net.rename(net.op("Tanh", x), "w_scale")
    net.output(net.gemm(x, 16, 8), 'résultat "出力" 100%', [8, 8])
    names = ["</script><h1>layer</h1>", "a,b\\c\n{0} [x]*", "w_DequantizeLinear"]
    for node, name in zip(net.nodes, names, strict=True):
        node.name = name
    return net.case()


@register
def external_data() -> Case:
    """The saved weights live in a second file; they are found from any working directory and left untouched."""
    net = Net(627)
    net.output(net.gemm(net.relu(net.gemm(net.input("x", [8, 32]), 32, 32)), 32, 8), "y", [8, 8])
    return replace(net.case(), external_data=True)


@register
def contrib_ops() -> Case:
    """Fused com.microsoft ops stop ONNX type inference; the MatMuls after them are quantized all the same."""
    net = Net(428)
    fused = {"domain": "com.microsoft"}
    x = net.input("x", [2, "length", 16])
    attended = net.op("Attention", x, net.weight(16, 48, fan_in=16), net.bias(48), num_heads=2, **fused)
    x = net.op("SkipLayerNormalization", net.matmul(attended, 16, 16), x, 1 + net.bias(16), net.bias(16), **fused)
    x = net.op("Gelu", net.matmul(x, 16, 32), **fused)
    net.output(net.matmul(x, 32, 16), "y", [2, "length", 16])
    return net.case(length=[4, 7, 10])


@register
def already_quantized() -> Case:
    """The first layer is in QDQ form already; it is left alone, or the model is refused with a clear reason."""
    net = Net(29)
    grid = net.const(1 / 127), net.const(np.uint8(128))
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input("x", [8, 16]), *grid), *grid)
    weight = net.op("DequantizeLinear", net.rng.integers(-127, 128, (16, 16), np.int8), 0.003, np.int8(0))
    net.output(net.gemm(net.relu(net.op("MatMul", x, weight)), 16, 8), "y", [8, 8])
    return net.case()


# Shapes and types


@register
def integer_shape_arithmetic() -> Case:
    """Batch and image size vary and a Reshape target is computed in int64; that arithmetic is left exact."""
    net = Net(30)
    x = net.relu(net.conv(net.input("x", ["batch", 3, "height", "width"]), 3, 8))
    shape = net.op("Shape", x)
    batch, height, width = (net.op("Gather", shape, [axis]) for axis in (0, 2, 3))
    x = net.op("Reshape", x, net.op("Concat", batch, [8], net.op("Mul", height, width), axis=0))
    net.output(net.matmul(net.op("Transpose", x, perm=[0, 2, 1]), 8, 8), "y", ["batch", "pixels", 8])
    return net.case(batch=[1, 3], height=[4, 9, 6], width=[5, 8, 7, 12, 3])


@register
def float_shape_arithmetic() -> Case:
    """Sizes pass through floats into Resize scales and a Cast to int; they are left exact, so shapes do not change."""
    net = Net(31)
    x = net.input("x", [1, 3, "height", "width"])
    small = net.relu(net.conv(x, 3, 8, stride=2))
    full, half = (net.op("Cast", net.op("Shape", item, start=2), to=TensorProto.FLOAT) for item in (x, small))
    large = net.op("Resize", small, "", net.op("Concat", [1.0, 1.0], net.op("Div", full, half), axis=0))
    ends = net.op("Cast", net.op("Mul", full, 0.75), to=TensorProto.INT64)
    net.output(net.conv(net.op("Slice", large, [0, 0], ends, [2, 3]), 8, 4), "y", [1, 4, "rows", "columns"])
    return net.case(height=[8, 12, 20], width=[16, 8, 28, 12])


@register
def uint8_image_batch_4() -> Case:
    """The input is exactly four uint8 channels-last images; samples are neither split, merged nor made float."""
    net = Net(32)
    x = net.input("pixels", [4, 6, 6, 3], np.uint8, lambda shape: net.rng.integers(0, 256, shape))
    x = net.op("Sub", net.op("Div", net.op("Cast", x, to=TensorProto.FLOAT), 127.5), 1.0)
    x = net.relu(net.conv(net.op("Transpose", x, perm=[0, 3, 1, 2]), 3, 8, stride=2))
    net.output(net.gemm(net.op("Reshape", x, [4, 72]), 72, 10), "logits", [4, 10])
    return net.case()


@register
def mixed_inputs_and_outputs() -> Case:
    """Inputs and outputs include scalars, ArgMax and TopK; names, order, ranks and types are all kept."""
    net = Net(33)
    left, right = net.input("left", ["batch", 16]), net.input("right", ["batch", 8])
    temperature = net.input("temperature", [], draw=lambda _: net.rng.choice([0.8, 1.0, 1.25]))
    logits = net.op("Div", net.op("Add", net.gemm(left, 16, 10), net.gemm(right, 8, 10)), temperature)
    values, indices = net.multi("TopK", 2, logits, [3])
    net.output(net.op("ArgMax", logits, axis=1, keepdims=0), "label", ["batch"], np.int64)
    values = net.output(values, "top_values", ["batch", 3])
    net.output(indices, "top_indices", ["batch", 3], np.int64)
    net.output(net.op("ReduceMean", values, keepdims=0), "mean_top_value", [])
    return net.case(batch=[8, 5, 12])


@register
def non_max_suppression() -> Case:
    """The data decide how many boxes come out, sometimes none; the same boxes are kept, in the same order."""
    net = Net(34)
    rotation = np.linalg.qr(net.uniform((8, 8)))[0]
    counts = itertools.cycle([3, 0, 6, 1, 4])

    def draw(_: tuple[int, ...]) -> np.ndarray:
        """Choose logits far from each other and from the threshold, so that rounding cannot reorder them."""
        logits = 0.4 * (next(counts) - 0.5 - net.rng.permutation(8))
        return np.vstack([logits, net.uniform((4, 8))]) @ rotation.T

    rows = net.op("MatMul", net.input("x", [5, 8], draw=draw), rotation)
    logits, offsets = net.multi("Split", 2, rows, [1, 4])
    left_edges = np.repeat(np.arange(4) * 40.0, 2)  # the anchors overlap in pairs
    boxes = net.op("Add", net.op("Transpose", offsets), left_edges[:, None] * [0, 1, 0, 1] + [0, 0, 30, 30])
    scores = net.op("Sigmoid", logits)
    batched = [net.op("Unsqueeze", item, [0]) for item in (boxes, scores)]
    kept = net.op("NonMaxSuppression", *batched, [8], [0.5], [0.5])
    kept = net.output(net.op("Gather", kept, 2, axis=1), "kept", ["count"], np.int64)
    net.output(net.op("Gather", boxes, kept), "boxes", ["count", 4])
    net.output(net.op("Gather", scores, kept, axis=1), "scores", [1, "count"])
    return net.case()


@register
def empty_cache() -> Case:
    """A cache input is sometimes empty, the first sample included; empty tensors add nothing to a range."""
    net = Net(435)
    past = net.matmul(net.input("past", [1, "cached", 16]), 16, 16)
    new = net.matmul(net.input("x", [1, 4, 16]), 16, 16)
    net.output(net.matmul(net.op("Concat", past, new, axis=1), 16, 8), "y", [1, "total", 8])
    return net.case(cached=[0, 3, 8])


# Less common layers


@register
def grouped_conv_transpose() -> Case:
    """ConvTranspose keeps output channels on axis 1, and only one group's worth; scales and bias still line up."""
    net = Net(36)
    x = net.relu(net.conv(net.input("x", [1, 3, 6, 6]), 3, 8))
    x = net.op("ConvTranspose", x, net.weight(8, 3, 2, 2, fan_in=4), net.bias(6), group=2, strides=[2, 2])
    net.output(x, "y", [1, 6, 12, 12])
    return net.case()


@register
def conv_3d_1d_batch_norm() -> Case:
    """Conv3d and depthwise Conv1d surround an unfolded BatchNorm and a PRelu; nothing assumes 4-D or drops a slope."""
    net = Net(37)
    x = net.conv(net.input("x", [1, 2, 4, 4, 4]), 2, 8, rank=3)
    gain, variance = np.linspace(-1.5, 1.5, 8), np.geomspace(0.5, 2, 8)
    x = net.op("BatchNormalization", x, gain, net.bias(8), net.bias(8), variance, epsilon=0.1)
    x = net.op("PRelu", x, np.linspace(-0.3, 0.6, 8).reshape(8, 1, 1, 1))
    net.output(net.conv(net.op("Reshape", x, [1, 8, 64]), 8, 8, size=5, rank=1, group=8), "y", [1, 8, 64])
    return net.case()


@register
def lstm_and_gru() -> Case:
    """Recurrent layers with omitted inputs and outputs sit between MatMuls; they run on, and the rest is quantized."""
    net = Net(38)
    x = net.matmul(net.input("x", ["length", 2, 16]), 16, 8)
    weights = net.weight(1, 32, 8, fan_in=8), net.weight(1, 32, 8, fan_in=8), net.bias(1, 64)
    x = net.op("Squeeze", net.op("LSTM", x, *weights, "", net.bias(1, 2, 8), hidden_size=8), [1])
    _, last = net.multi("GRU", 2, x, net.weight(1, 24, 8, fan_in=8), net.weight(1, 24, 8, fan_in=8), hidden_size=8)
    net.nodes[-1].output[0] = ""
    net.output(net.matmul(last, 8, 16), "y", [1, 2, 16])
    return net.case(length=[3, 6, 9])


@register
def average_pool_ceil_mode() -> Case:
    """AveragePool has ceil_mode and count_include_pad; its overhanging windows keep the float model's divisor."""
    net = Net(39, opset=19)
    x = net.relu(net.conv(net.input("x", [2, 3, 6, 6]), 3, 8))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    x = net.op("AveragePool", x, ceil_mode=1, count_include_pad=1, **window)
    net.output(net.op("Conv", x, net.weight(8, 8, 1, 1, fan_in=8)), "y", [2, 8, 4, 4])
    return net.case()


@register
def linear_resize_constant_pad() -> Case:
    """A linear Resize is padded with a value outside its range; neither is treated as merely moving data."""
    net = Net(40)
    x = net.relu(net.conv(net.input("x", [1, 3, 6, 6]), 3, 8))
    x = net.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    x = net.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], -1.5)
    net.output(net.conv(x, 8, 4), "y", [1, 4, 14, 14])
    return net.case()
