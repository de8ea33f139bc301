"""How time grows with ten times the nodes, or ten times the samples."""

import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import suite
from synthetic import write_long_model

import qbench

STEPS = ("open", "edit", "report", "sensitivity")


def _steps(open_it: Callable[[], qbench.Workbench], folder: Path) -> dict[str, float]:
    marks = [time.perf_counter()]
    bench = open_it()
    bench.compare()
    marks.append(time.perf_counter())
    layers = list(bench.session.evaluator.work(suite.Job()))
    for layer in layers[len(layers) // 2 - 1 :][:3]:
        bench.set(layer, precision="float")
        bench.compare()
    marks.append(time.perf_counter())
    bench.report(folder / "report.html")
    marks.append(time.perf_counter())
    bench.sensitivity()
    marks.append(time.perf_counter())
    return {step: end - start for step, start, end in zip(STEPS, marks, marks[1:], strict=False)}


def _of_nodes(count: int, folder: Path) -> dict[str, float]:
    write_long_model(folder, count // 4)
    files = (folder / name for name in ("long.onnx", "calibration.npy", "validation.npy"))
    return _steps(lambda: qbench.Workbench(*files), folder)


def growth(models: Path, data: Path) -> dict[str, dict[str, float]]:
    """Each step's time at the larger size over its time at the smaller."""
    warnings.simplefilter("ignore", qbench.QbenchWarning)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _of_nodes(40, folder)  # so that imports count for neither
        pairs = {
            "200 to 2,000 nodes": [_of_nodes(count, folder) for count in (200, 2000)],
            "20 + 20 to 200 + 200 samples of ResNet-18": [
                _steps(suite.load_case("resnet18", models, data, count, count).bench, folder) for count in (20, 200)
            ],
        }
    return {label: {step: large[step] / small[step] for step in STEPS} for label, (small, large) in pairs.items()}
