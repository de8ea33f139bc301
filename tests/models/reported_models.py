"""Tiny models of kinds that people report trouble with. Each docstring reads "the trap; the right outcome"."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from tests.models.awkward_models import Case, Net, Shape

CASES: dict[str, Callable[[], Case]] = {}
MS = {"domain": "com.microsoft"}
ML = {"domain": "ai.onnx.ml"}


def register(builder: Callable[[], Case]) -> Callable[[], Case]:
    CASES[builder.__name__] = builder
    return builder


def token_ids(net: Net, name: str, shape: Shape, count: int, dtype: type = np.int64) -> str:
    return net.input(name, shape, dtype, lambda size: net.rng.integers(0, count, size))


def fake_quantize(net: Net, x: object, scale: object, zero: object, **axis: int) -> str:
    grid = net.const(scale), net.const(zero)
    return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *grid, **axis), *grid, **axis)


def speech_prior(net: Net) -> tuple[str, str]:
    x = net.op("Gather", net.uniform((60, 32)), token_ids(net, "phonemes", [1, "length"], 60))
    x = net.conv(net.op("Transpose", x, perm=[0, 2, 1]), 32, 64, rank=1)
    return x, net.op("RandomNormalLike", x)


def vocoder(net: Net, x: str) -> None:
    x = net.op("ConvTranspose", x, net.weight(64, 32, 4, fan_in=128), net.bias(32), strides=[2], pads=[1, 1])
    net.output(net.op("Tanh", net.conv(net.op("LeakyRelu", x, alpha=0.1), 32, 1, rank=1)), "audio", [1, 1, "time"])


@register
def zipmap_raw_features() -> Case:
    """Only a string label and a ZipMap come out, and one raw column dwarfs the rest; the labels stay the same."""
    net = Net(27)
    units = np.array([1e4] + [1.0] * 255)
    x = net.input("X", ["batch", 256], draw=lambda shape: net.uniform(shape) * units)
    x = net.relu(net.op("MatMul", x, net.weight(256, 256, fan_in=32) / units[:, None]))
    shares, names = net.op("Softmax", net.matmul(x, 256, 4)), ["ash", "elm", "fir", "oak"]
    label = net.op("ArrayFeatureExtractor", np.array(names, object), net.op("ArgMax", shares, axis=1), **ML)
    net.output(net.op("Reshape", label, [-1]), "output_label", ["batch"], object)
    net.rename(net.op("ZipMap", shares, classlabels_strings=names, **ML), "output_probability")
    row = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    net.outputs.append(helper.make_value_info("output_probability", helper.make_sequence_type_proto(row)))
    return net.case(batch=[64])


@register
def experts_gathered() -> Case:
    """An input picks one expert from a 3-D stack, which a MatMul then uses; the stack is stored as integers."""
    net = Net(1)
    x = net.matmul(net.input("x", [8, 64]), 64, 64)
    expert = token_ids(net, "expert", [1], 8)
    chosen = net.op("Squeeze", net.op("Gather", net.weight(8, 64, 64, fan_in=64), expert), [0])
    net.output(net.op("MatMul", x, chosen), "y", [8, 64])
    return net.case()


@register
def fused_embedding() -> Case:
    """An optimized BERT keeps its vocabulary inside EmbedLayerNormalization; the table is stored as integers."""
    net = Net(3)
    ids = token_ids(net, "input_ids", [1, "length"], 1000, np.int32)
    kinds = token_ids(net, "token_type_ids", [1, "length"], 2, np.int32)
    tables = [net.uniform((rows, 64)) for rows in (1000, 32, 2)]
    x, _ = net.multi("EmbedLayerNormalization", 2, ids, kinds, *tables, 1 + net.bias(64), net.bias(64), **MS)
    net.output(net.matmul(net.op("Gelu", net.matmul(x, 64, 64), **MS), 64, 64), "last_hidden_state", [1, "length", 64])
    return net.case(length=[6, 9, 12])


@register
def bfloat16_weights() -> Case:
    """The weights are stored in bfloat16 and Cast to float; they are stored as integers, and the file shrinks."""
    net = Net(26)
    x = net.input("x", [8, 64])
    for name in ("first", "second"):
        halves = (net.weight(64, 64, fan_in=64).astype(np.float32).view(np.uint32) >> 16).astype("<u2")
        net.initializers.append(helper.make_tensor(name, TensorProto.BFLOAT16, [64, 64], halves.tobytes(), raw=True))
        x = net.op("Tanh", net.op("MatMul", x, net.op("Cast", name, to=TensorProto.FLOAT)))
    net.output(x, "y", [8, 64])
    return net.case()


@register
def qat_float_weights() -> Case:
    """A QAT export keeps float weights behind Q/DQ pairs; they are stored as the integers they stand for."""
    net = Net(11)
    x = net.input("x", [1, 32, 8, 8])
    for reach in (1.0, 2.5):
        kernel = net.weight(32, 32, 3, 3, fan_in=288)
        kernel = fake_quantize(net, kernel, abs(kernel).max((1, 2, 3)) / 127, np.zeros(32, np.int8), axis=0)
        x = net.relu(net.op("Conv", fake_quantize(net, x, reach / 127, np.int8(0)), kernel, net.bias(32), pads=[1] * 4))
    net.output(x, "y", [1, 32, 8, 8])
    return net.case()


@register
def sampled_noise() -> Case:
    """A voice model draws fresh noise on each run; that noise is not blamed on rounding, and the weights shrink."""
    net = Net(20)
    x, noise = speech_prior(net)
    vocoder(net, net.op("Add", x, net.op("Mul", noise, 0.3)))
    return net.case(length=[12, 20])
