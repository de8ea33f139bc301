"""Planning an integer input: folding the model's leading preprocessing into its quantizer."""

from typing import NamedTuple

import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.statistics import Statistics
from qbench.data.preprocessing import ImagePreprocessing
from qbench.graph.graph import Graph, Node
from qbench.quantization import traits
from qbench.quantization.integer_io import InputQuantizer, Port
from qbench.quantization.layer import Layer
from qbench.quantization.qtensor import QParams, covering
from qbench.recipe.recipe import Recipe
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

_PIXEL_SAMPLES = 8


class InputPreprocessing(NamedTuple):
    """A model's preprocessing: `tensor` = factors × transpose(input) + offsets, along `axis` of `tensor`."""

    tensor: str
    transpose: tuple[int, ...]
    axis: int
    factors: Array
    offsets: Array
    nodes: tuple[str, ...]


def find_preprocessing(
    graph: Graph, name: str, recipe: Recipe, rank: int, statistics: Statistics
) -> InputPreprocessing:
    """Return the Transposes and the arithmetic with constants that follow an input, as one affine map."""
    chain: list[Node] = []
    tensor = name
    while recipe.fold_preprocessing and (node := graph.only_reader(tensor)) and node in graph.nodes:
        others = [other for other in node.inputs if other != tensor]
        is_linear = node.op in traits.ARITHMETIC and (node.op != "Div" or node.inputs[0] == tensor)
        is_arithmetic = is_linear and len(others) == 1 and others[0] in graph.constants
        if not (is_arithmetic or node.op == "Transpose") or node.outputs[0] in graph.results:
            break
        chain.append(node)
        tensor = node.outputs[0]

    axis = statistics.channel_axis(tensor)
    order = tuple(range(rank))
    for node in chain:
        if node.op == "Transpose":
            order = tuple(order[i] for i in node.attribute("perm", range(rank)[::-1]))
    channel = order[axis] if rank > 1 else None  # as an axis of the input

    factors, offsets, current = np.ones(1), np.zeros(1), tuple(range(rank))
    for node in chain:
        if node.op == "Transpose":
            current = tuple(current[i] for i in node.attribute("perm", range(rank)[::-1]))
            continue
        constant_first = node.inputs[0] in graph.constants
        value = _per_channel(graph.constants[node.inputs[not constant_first]].array, current, channel, node)
        if node.op in ("Mul", "Div"):
            value = value if node.op == "Mul" else 1 / value
            factors, offsets = factors * value, offsets * value
        elif node.op == "Sub" and constant_first:
            factors, offsets = -factors, value - offsets
        else:
            offsets = offsets + (value if node.op == "Add" else -value)
    return InputPreprocessing(tensor, order, axis, factors, offsets, tuple(node.name for node in chain))


def _per_channel(array: Array, order: tuple[int, ...], channel: int | None, node: Node) -> Array:
    """Return a constant's value for each channel, or raise an error if it cannot be folded into a quantizer."""
    cause = None
    if array.ndim > len(order):
        cause = "its constant has more axes than the input"
    else:
        array = array.reshape((1,) * (len(order) - array.ndim) + array.shape)
        rows = array.reshape(1, -1) if channel is None else np.moveaxis(array, order.index(channel), 0)
        rows = rows.reshape(len(rows), -1)
        if (rows != rows[:, :1]).any():
            cause = "its constant varies along another axis than the channels"
        elif node.op in ("Mul", "Div") and not rows.all():
            cause = "its constant holds a zero"
    if cause:
        raise QbenchError(
            f"Node {node.name!r} ({node.op}) cannot be folded into the input quantizer: {cause}. "
            "Pass fold_preprocessing=False to keep it in the model."
        )
    return np.asarray(rows[:, 0], float)


def _pixel_scale(name: str, statistics: Statistics) -> float | None:
    """Return 1 or 1/255 if an input's samples are 8-bit pixels on that scale, and otherwise None."""
    arrays = [sample.feed[name] for sample in statistics.samples[:_PIXEL_SAMPLES]]
    for scale in (1 / 255, 1.0):
        steps = [array / scale for array in arrays]
        if all(s.size and s.min() >= 0 and s.max() < 255.01 and np.allclose(s, np.rint(s), atol=1e-2) for s in steps):
            return scale
    return None


def plan_input_quantizer(
    name: str, preprocessing: InputPreprocessing, recipe: Recipe, statistics: Statistics, qparams: QParams
) -> InputQuantizer:
    """Choose an integer input's parameters, and the affine map from its integers to the preprocessed tensor.

    `qparams` are the float input's calibrated ones. They are used unless the input holds pixels, or is per channel.
    """
    rank = len(preprocessing.transpose)
    channel = preprocessing.transpose[preprocessing.axis] if rank > 1 else None
    images = recipe.preprocessing
    layout = None
    if recipe.fold_preprocessing and isinstance(images, ImagePreprocessing) and rank == 4:
        mean, std = np.array(images.mean or [0.0]), np.array(images.std or [1 / 255])
        scale, zero_point = 1 / (255 * std), 255 * mean
        channel, layout = (1, (0, 2, 3, 1)) if images.layout == "NCHW" else (3, None)
        if (
            channel != preprocessing.transpose[preprocessing.axis]
            and max(len(mean), len(std), len(preprocessing.factors)) > 1
        ):
            raise QbenchError(
                f"The images' mean and deviation cannot be folded into input {name!r}: the model does not "
                f"treat axis {channel} as its channels. Pass fold_preprocessing=False."
            )
    elif preprocessing.nodes and (pixel := _pixel_scale(name, statistics)):
        scale, zero_point = np.array([pixel]), np.zeros(1)
    elif recipe.input_per_channel and channel is not None:
        others = tuple(axis for axis in range(rank) if axis != channel)
        arrays = (sample.feed[name] for sample in statistics.samples)
        extremes = [(array.min(others, initial=0), array.max(others, initial=0)) for array in arrays]
        if len({len(low) for low, _ in extremes}) != 1:
            raise QbenchError(f"Input {name!r} has no fixed number of channels. Pass input_per_channel=False.")
        scale, zero_point = covering(np.min(extremes, (0, 1)), np.max(extremes, (0, 1)), 0, 255, False)
    else:
        scale, zero_point = np.array([qparams.scale]), np.array([qparams.zero_point - qparams.limits[0]])

    scale, zero_point = np.broadcast_arrays(scale, zero_point + np.iinfo(recipe.input_type).min)
    order = layout or tuple(range(rank))
    axis = order.index(channel) if len(scale) > 1 and channel is not None else None
    port = Port(
        dtype=recipe.input_type,
        scale=scale.tolist(),
        zero_point=zero_point.tolist(),
        axis=axis,
        transpose=layout,
    )
    transpose = tuple(order.index(index) for index in preprocessing.transpose)
    factors = preprocessing.factors * scale
    factors, offsets = np.broadcast_arrays(factors, preprocessing.offsets - factors * zero_point)
    moved = transpose if transpose != tuple(range(rank)) else None
    return InputQuantizer(port, preprocessing.tensor, moved, preprocessing.axis, factors, offsets, preprocessing.nodes)


def join_directly(
    quantizer: InputQuantizer, like: QParams, symmetric: bool, layers: list[Layer] | None
) -> tuple[QParams, Affine | None] | None:
    """Return the parameters and affine with which layers can read an input's integers unchanged, or None.

    `layers` are the preprocessed tensor's readers, or None if one of them cannot fold an affine into its weights.
    """
    low, high = like.limits
    shift = low - np.iinfo(quantizer.port.dtype).min
    zeros = shift - quantizer.offsets / quantizer.factors  # the integers that stand for zero, which padding needs
    zero_point = (low + high + 1) // 2 if symmetric else int(np.clip(np.rint(zeros.mean()), low, high))
    qparams = QParams(float(np.float32(np.abs(quantizer.factors).max())), zero_point, like.dtype)
    if np.allclose(quantizer.factors, qparams.scale, rtol=1e-6, atol=0) and np.allclose(zeros, zero_point, atol=1e-3):
        return qparams, None
    if not layers or any(layer.input_axis != quantizer.axis for layer in layers):
        return None
    padded = [layer for layer in layers if layer.is_padded]
    if any(not layer.node.attribute("pads") for layer in padded):
        return None
    if padded and not np.all((low - 0.5 < zeros) & (zeros < high + 0.5)):
        return None
    count = layers[0].shape[0] * layers[0].shape[2]
    factors, offsets = quantizer.factors / qparams.scale, quantizer.factors * (zero_point - zeros)
    trailing = layers[0].constant.array.ndim - 2
    return qparams, Affine(trailing, *(np.broadcast_to(v, count).astype(np.float32) for v in (factors, offsets)))
