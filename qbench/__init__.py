"""An interactive quantization workbench for ONNX models."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from qbench import demo
    from qbench.analysis.comparison import Comparison
    from qbench.analysis.metrics import Scoring
    from qbench.data.image_source import images
    from qbench.data.recorder import Recorder
    from qbench.data.text_source import texts
    from qbench.oneshot import compare, convert, quantize
    from qbench.quantization.interface import IntegerIO
    from qbench.quantization.operators import Lowering, OpSpec, Weight, register_op
    from qbench.quantization.qtensor import QTensor
    from qbench.quantization.recipe import Recipe
    from qbench.support.errors import QbenchError, QbenchWarning
    from qbench.workbench import Workbench

__all__ = [
    "Comparison",
    "IntegerIO",
    "Lowering",
    "OpSpec",
    "QTensor",
    "QbenchError",
    "QbenchWarning",
    "Recipe",
    "Recorder",
    "Scoring",
    "Weight",
    "Workbench",
    "compare",
    "convert",
    "demo",
    "images",
    "quantize",
    "register_op",
    "texts",
]

# Each name is imported when it is first used, so that `import qbench` and `qbench --help` are instant.
_HOMES = {
    "analysis.comparison": ("Comparison",),
    "analysis.metrics": ("Scoring",),
    "data.image_source": ("images",),
    "data.recorder": ("Recorder",),
    "data.text_source": ("texts",),
    "oneshot": ("compare", "convert", "quantize"),
    "quantization.interface": ("IntegerIO",),
    "quantization.operators": ("Lowering", "OpSpec", "Weight", "register_op"),
    "quantization.qtensor": ("QTensor",),
    "quantization.recipe": ("Recipe",),
    "support.errors": ("QbenchError", "QbenchWarning"),
    "workbench": ("Workbench",),
}


def __getattr__(name: str) -> Any:
    if name == "demo":
        return importlib.import_module("qbench.demo")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"qbench.{home}"), name)
    raise AttributeError(f"module 'qbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
