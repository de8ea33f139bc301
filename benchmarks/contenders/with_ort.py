from functools import partial

import harness
import onnx
import ort_peer
from harness import FOLDER, MODEL, feeds, figures, timed
from timing import median_seconds

OUTPUT = FOLDER / "ort.onnx"


def quantize(method: str) -> None:
    samples = feeds("calibration")
    with timed("quantize"):
        ort_peer.static(MODEL, OUTPUT, samples, method=method)
    harness.note_peak_memory()
    harness.score(MODEL, OUTPUT)


def edit() -> None:
    """Its time does not depend on the layer."""
    calibration, validation = feeds("calibration"), feeds("validation")
    layer = harness.middle_layer(onnx.load(MODEL).graph).name

    def requantize() -> None:
        ort_peer.score(ort_peer.static(MODEL, OUTPUT, calibration, exclude=[layer]), validation)

    figures["edit"] = median_seconds(requantize, 20)


harness.run({"minmax": partial(quantize, "MinMax"), "percentile": partial(quantize, "Percentile"), "edit": edit})
