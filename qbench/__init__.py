"""An interactive quantization workbench for ONNX models."""

import os

import lazy_loader

# ONNX Runtime reads this when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# The public names stand in __init__.pyi. Each is imported when it is first used, so that `qbench --help` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
