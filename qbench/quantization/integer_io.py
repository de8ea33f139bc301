"""Integer inputs and outputs: their parameters, and the preprocessing that folds into them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from qbench.importers.load import locate, read_metadata
from qbench.recipe.settings import Frozen
from qbench.support.cache import Array
from qbench.support.errors import QbenchError
from qbench.support.files import PathLike

METADATA_KEY = "qbench.integer_io"


class Port(Frozen):
    """An integer input or output. real = (q − zero_point) × scale, with several values along `axis`."""

    dtype: str
    scale: tuple[float, ...]
    zero_point: tuple[float, ...]  # not whole where it stands for a mean pixel
    axis: int | None = None  # in the integer tensor
    transpose: tuple[int, ...] | None = None  # from the float model's layout to the integer tensor's

    def _parameters(self, rank: int) -> tuple[Array, Array]:
        shape = () if self.axis is None else (-1, *[1] * (rank - 1 - self.axis % rank))
        return np.array(self.scale, np.float32).reshape(shape), np.array(self.zero_point, np.float32).reshape(shape)

    def quantize(self, x: Array) -> Array:
        x = np.asarray(x, np.float32)
        if np.isnan(x).any():
            raise QbenchError("An integer input cannot hold NaN. Fill in the missing values, or leave integer_io off.")
        x = x if self.transpose is None else x.transpose(self.transpose)
        scale, zero_point = self._parameters(x.ndim)
        whole = np.rint(zero_point)  # added after rounding, as QuantizeLinear does
        limits = np.iinfo(self.dtype)
        integers = np.rint(x / scale + (zero_point - whole)) + whole
        return np.asarray(integers.clip(limits.min, limits.max), order="C").astype(self.dtype)

    def dequantize(self, q: Array) -> Array:
        scale, zero_point = self._parameters(q.ndim)
        x = np.asarray((q.astype(np.float32) - zero_point) * scale)
        return x if self.transpose is None else x.transpose(np.argsort(self.transpose))


class IntegerIO(Frozen):
    """The quantizer and dequantizer that go with a model exported with `integer_io=True`. Get one from `load`.

    Args:
        inputs: The quantization parameters of each integer input, by name.
        outputs: The quantization parameters of each integer output, by name.
    """

    inputs: Mapping[str, Port] = {}
    outputs: Mapping[str, Port] = {}

    @classmethod
    def load(cls, model: PathLike | onnx.ModelProto) -> "IntegerIO":
        """Read the parameters that an exported model carries.

        Args:
            model: The model's path, or an `onnx.ModelProto`.
        """
        source = model if isinstance(model, onnx.ModelProto) else locate(model)
        found = cls.from_metadata(read_metadata(source))
        if not found.inputs and not found.outputs:
            name = source.name if isinstance(source, Path) else "The model"
            raise QbenchError(f"{name} has no integer inputs or outputs. Export it with integer_io=True.")
        return found

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "IntegerIO":
        """Read the parameters from a model's metadata.

        Args:
            metadata: Its entries by key, as in a session's `get_modelmeta().custom_metadata_map`.
        """
        try:
            return cls(**json.loads(metadata.get(METADATA_KEY, "{}")))
        except (ValueError, TypeError) as error:
            raise QbenchError(f"The model's {METADATA_KEY} metadata is damaged. Export it again.") from error

    def quantize(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """Turn a feed for the float model into one for the exported model.

        Args:
            feed: The float model's inputs, by name.
        """
        return {name: self.inputs[name].quantize(x) if name in self.inputs else x for name, x in feed.items()}

    def dequantize(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """Turn the exported model's integer outputs into float.

        Args:
            outputs: The exported model's outputs, by name.
        """
        return {n: self.outputs[n].dequantize(q) if n in self.outputs else q for n, q in outputs.items()}


class InputQuantizer(NamedTuple):
    """How an integer input q joins the graph: `tensor` = factors × transpose(q) + offsets."""

    port: Port
    tensor: str
    transpose: tuple[int, ...] | None
    axis: int  # of the factors and offsets, in `tensor`; 1 or -1 if there are several
    factors: Array
    offsets: Array
    folded: tuple[str, ...]  # the nodes that this replaces
    is_direct: bool = False  # whether q itself serves as the tensor's integers
