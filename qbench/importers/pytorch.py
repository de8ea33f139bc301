"""Exporting a torch.nn.Module. PyTorch is imported only once one is given."""

import inspect
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from qbench.importers.load import Source, from_proto
from qbench.support.cache import Array
from qbench.support.errors import QbenchError


def is_torch_module(model: object) -> bool:
    """Return whether an object is a torch.nn.Module, without importing PyTorch."""
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(model).__mro__)


def export_torch(module: Any, names: Sequence[str] | None, arrays: Sequence[Array]) -> Source:
    """Export a module on one sample. `names` are keywords of its `forward`; without them, order counts."""
    positional = ["input"] if len(arrays) == 1 else [f"input{index}" for index in range(len(arrays))]
    feed = dict(zip(names or positional, arrays, strict=True))
    keywords = _keywords(module) if names else []
    by_name = any(name in keywords for name in feed)
    if by_name:  # a dataset's rows carry other columns too
        feed = {name: array for name, array in feed.items() if name in keywords}
    modes = {part: part.training for part in module.modules()}
    try:
        content = _export(module.eval(), feed, by_name or (names is not None and len(feed) > 1))
    except Exception as error:  # the module's own code may raise anything
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in feed.items())
        raise QbenchError(
            f"PyTorch could not export {type(module).__name__} on the first sample ({shapes}): {error}. "
            "Check that the sample is a batch that the module takes, or export it yourself and give the file."
        ) from error
    finally:
        for part, training in modes.items():
            part.training = training
    return from_proto(onnx.load_model_from_string(content), type(module).__name__)


def _keywords(module: Any) -> list[str]:
    try:
        return list(inspect.signature(module.forward).parameters)
    except (TypeError, ValueError):  # a scripted module has no Python signature
        return []


def _named_tensors(result: Any, name: str = "") -> dict[str, Any]:
    """Name the tensors in a module's result by key, field or position, leaving out objects such as a cache."""
    if hasattr(result, "detach"):
        return {name or "output": result}
    parts = result._asdict() if hasattr(result, "_asdict") else result
    if isinstance(parts, Mapping):
        items = [(f"{name}.{key}" if name else str(key), part) for key, part in parts.items()]
    elif isinstance(parts, list | tuple):
        items = [(f"{name}.{index}" if name else f"output{index}", part) for index, part in enumerate(parts)]
    else:
        return {}
    return {leaf: tensor for key, part in items for leaf, tensor in _named_tensors(part, key).items()}


def _export(module: Any, feed: Mapping[str, Array], by_name: bool) -> bytes:
    import torch

    like = next((weight for weight in module.parameters() if weight.is_floating_point()), torch.zeros(()))
    tensors = tuple(
        torch.tensor(array, dtype=like.dtype if array.dtype.kind == "f" else None, device=like.device)
        for array in feed.values()
    )

    def call(values: Sequence[Any]) -> dict[str, Any]:
        return _named_tensors(module(**dict(zip(feed, values, strict=True))) if by_name else module(*values))

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *values: Any) -> tuple[Any, ...]:
            return tuple(call(values).values())

    # Integer inputs are token ids or masks, whose length varies along with the batch.
    axes = {
        name: {0: "batch", 1: f"{name}_tokens"} if array.dtype.kind != "f" and array.ndim == 2 else {0: "batch"}
        for name, array in feed.items()
        if array.ndim
    }
    file = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        outputs = [f"{name}_output" if name in feed else name for name in call(tensors)]
        options = {"input_names": list(feed), "output_names": outputs, "dynamic_axes": axes}
        torch.onnx.export(Wrapper().eval(), tensors, file, opset_version=17, dynamo=False, **options)
    return file.getvalue()
