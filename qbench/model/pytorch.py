"""Exporting a torch.nn.Module. PyTorch is imported only once one is given."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import onnx

from qbench.model.load import Source, from_proto
from qbench.support.cache import Array
from qbench.support.errors import QbenchError


def is_torch_module(model: object) -> bool:
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(model).__mro__)


def export_torch(module: Any, names: Sequence[str] | None, arrays: Sequence[Array]) -> Source:
    """Export a module on one sample. `names` are keywords of its `forward`; without them, order counts."""
    import torch

    tensors = [torch.tensor(a, dtype=torch.float32 if a.dtype.kind == "f" else None) for a in arrays]
    positional = ["input"] if len(tensors) == 1 else [f"input{index}" for index in range(len(tensors))]
    inputs = list(names or positional)

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *values: Any) -> Any:
            by_name = names is not None and len(values) > 1
            return self.model(**dict(zip(inputs, values, strict=True))) if by_name else self.model(*values)

    # Integer inputs are token ids or masks, whose length varies along with the batch.
    axes = {
        name: {0: "batch", 1: "tokens"} if array.dtype.kind != "f" and array.ndim == 2 else {0: "batch"}
        for name, array in zip(inputs, arrays, strict=True)
        if array.ndim
    }
    modes = {part: part.training for part in module.modules()}
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            options = {"input_names": inputs, "output_names": ["output"], "dynamic_axes": axes}
            torch.onnx.export(Wrapper().eval(), tuple(tensors), file, opset_version=17, dynamo=False, **options)
    except Exception as error:  # the module's own code may raise anything
        raise QbenchError(
            f"PyTorch could not export {type(module).__name__} on the first sample: {error}. "
            "Check the sample, or export it yourself and give the file."
        ) from error
    finally:
        for part, training in modes.items():
            part.training = training
    return from_proto(onnx.load_model_from_string(file.getvalue()), type(module).__name__)
