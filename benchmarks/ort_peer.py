"""ONNX Runtime's own quantizers, with the settings that serve them best."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization import QuantType

logging.getLogger().setLevel(logging.ERROR)  # it advises preprocessing on the root logger, on every call

Feeds = Iterable[dict]


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict | None:
        return next(self._feeds, None)


def static(
    model: Path,
    output: Path,
    feeds: Feeds,
    exclude: Sequence[str] = (),
    method: str = "MinMax",
    **options: object,
) -> Path:
    quantization.quantize_static(
        model,
        output,
        _Reader(feeds),
        per_channel=True,
        activation_type=QuantType.QUInt8,
        nodes_to_exclude=list(exclude),
        calibrate_method=quantization.CalibrationMethod[method],
        **options,
    )
    return output


def matmul_only(model: Path, output: Path, feeds: Feeds) -> Path:
    ops = ["MatMul", "Gemm"]
    return static(
        model,
        output,
        feeds,
        op_types_to_quantize=ops,
        extra_options={"OpTypesToExcludeOutputQuantization": ops},
    )


def dynamic(model: Path, output: Path, reduce_range: bool = False) -> Path:
    quantization.quantize_dynamic(model, output, per_channel=True, reduce_range=reduce_range)
    return output


def four_bit(model: Path, output: Path) -> Path:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(model), block_size=32, is_symmetric=False, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(output))
    return output


def score(model: Path, feeds: Feeds) -> list:
    """What a script does after requantizing: load the file and run it on every sample."""
    session = ort.InferenceSession(model)
    return [session.run(None, feed) for feed in feeds]
