"""Tiny models whose damage a mean KL or a pooled SQNR hides. They are examples of their kinds.

A few input values are far larger than the rest, so plain `w8a8` ruins each model. Equalization or `w8` keeps it whole,
though not always both. `Case.intact` is what the model's user would say of a quantized file. The default verdict must
not be `met` where that is False, and `quantize` with no options must write a file for which it is True.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Outputs = list[np.ndarray]


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    inputs: np.ndarray
    labels: np.ndarray | None
    intact: Callable[[Outputs, Outputs], bool]  # of the float and the quantized outputs, over all inputs


CASES: dict[str, Callable[[], Case]] = {}


def register(builder: Callable[[], Case]) -> Callable[[], Case]:
    CASES[builder.__name__] = builder
    return builder


def node(op: str, inputs: str, output: str, **attributes: object) -> onnx.NodeProto:
    return helper.make_node(op, inputs.split(), [output], f"{output}_node", **attributes)


def build(nodes: list[onnx.NodeProto], shape: tuple, outputs: dict[str, tuple], **weights: object) -> onnx.ModelProto:
    """`shape` and `outputs` leave out the batch axis. An output named "label" is int64."""
    values = [
        helper.make_tensor_value_info(name, TensorProto.INT64 if name == "label" else TensorProto.FLOAT, ["n", *rest])
        for name, rest in {"x": shape, **outputs}.items()
    ]
    constants = [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "main", values[:1], values[1:], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


class Table:
    """400 rows of 32 features, the first `outlier` times as large, and a net with `width` results of unit spread."""

    def __init__(self, outlier: float, width: int, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        units = np.r_[outlier, np.ones(31)]
        self.inputs = np.float32(rng.normal(size=(400, 32)) * units)
        self.first = rng.normal(size=(32, 256)) / 32**0.5 / units[:, None]
        second = rng.normal(size=(256, width))
        raw = np.maximum(self.inputs @ self.first, 0) @ second
        self.second, self.bias = second / raw.std(0), -raw.mean(0) / raw.std(0)
        self.results = (raw - raw.mean(0)) / raw.std(0)

    def model(self, result: str, outputs: dict[str, tuple], *tail: onnx.NodeProto, gain=1, shift=0) -> onnx.ModelProto:
        body = [node("MatMul", "x first", "sums"), node("Relu", "sums", "hidden"), node("Gemm", "hidden w b", result)]
        return build([*body, *tail], (32,), outputs, first=self.first, w=self.second * gain, b=self.bias * gain + shift)


def follows(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Whether every column's error is under a fifth of that column's spread."""
    return bool((np.sqrt(np.square(expected - actual).mean(0)) < 0.2 * expected.std(0)).all())


@register
def small_objects() -> Case:
    """Four pixels of each picture are a defect. Mean KL over pixels stays small when all of them are lost."""
    rng = np.random.default_rng(0)
    pictures, masks = np.float32(rng.normal(0, 0.05, (200, 1, 48, 48))), np.zeros((200, 48, 48), np.int64)
    for index, (row, column) in enumerate(rng.integers(4, 44, (200, 2))):
        masks[index, row : row + 2, column : column + 2] = 1
    pictures += masks[:, None]
    pictures[::10, 0, 0, 0] = -600  # a no-data pixel
    first, second = np.zeros((8, 1, 3, 3)), np.zeros((2, 8, 1, 1))
    first[:, 0, 1, 1] = rng.uniform(0.5, 1, 8)
    second[1] = 10 / first.sum()
    nodes = [node("Conv", "x first", "a", pads=[1] * 4), node("Relu", "a", "r"), node("Conv", "r second b", "logits")]
    model = build(nodes, (1, 48, 48), {"logits": (2, 48, 48)}, first=first, second=second, b=[0, -5])
    return Case(model, pictures, masks, lambda _, got: bool(got[0].argmax(1)[masks == 1].mean() > 0.9))


@register
def offset_regression() -> Case:
    """Air pressure is 1013 ± 8. SQNR counts the 1013 as signal, while the labelled RMSE grows 20-fold."""
    table = Table(1000, 1)
    labels = np.float32(table.results * 8 + 1013 + np.random.default_rng(1).normal(0, 0.3, (400, 1)))
    model = table.model("pressure", {"pressure": (1,)}, gain=8, shift=1013)
    return Case(model, table.inputs, labels, lambda want, got: follows(want[0], got[0]))


@register
def embedding_named_like_classes() -> Case:
    """A unit vector called class_token has a nearly flat softmax, so its KL is tiny whichever way it points."""
    table = Table(300, 64)
    model = table.model("raw", {"class_token": (64,)}, node("LpNormalization", "raw", "class_token"))
    return Case(model, table.inputs, None, lambda want, got: bool((want[0] * got[0]).sum(1).mean() > 0.98))


@register
def independent_tags() -> Case:
    """Ten logits are ten yes-or-no tags, and one is always on. A softmax over them sees only that one."""
    table = Table(300, 10)
    model = table.model("logits", {"logits": (10,)}, gain=2, shift=np.r_[16, [-1] * 9])
    return Case(model, table.inputs, None, lambda want, got: bool(((want[0] > 0) == (got[0] > 0)).mean() > 0.97))


@register
def small_column() -> Case:
    """One of two results is 10,000 times smaller than the other, and a pooled SQNR does not see it."""
    table = Table(100, 2)
    model = table.model("output", {"output": (2,)}, gain=np.r_[2e4, 1], shift=np.r_[3e5, 0])
    return Case(model, table.inputs, None, lambda want, got: follows(want[0], got[0]))


@register
def decision_beside_a_score() -> Case:
    """The label is what matters, but a float output stands beside it."""
    table = Table(300, 10)
    tail = node("ArgMax", "raw", "label", axis=1, keepdims=0), node("ReduceMax", "raw", "top", axes=[1], keepdims=0)
    model = table.model("raw", {"label": (), "top": ()}, *tail, shift=10)
    return Case(model, table.inputs, None, lambda want, got: bool((want[0] == got[0]).mean() > 0.96))
