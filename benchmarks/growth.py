"""How time grows with ten times the nodes, or ten times the samples."""

import statistics
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import suite
from synthetic import write_long_model
from timing import seconds

import qbench

ROUNDS = 5

Open = Callable[[], qbench.Workbench]


def _steps(open_it: Open, folder: Path, with_sensitivity: bool) -> dict[str, float]:
    start = time.perf_counter()
    bench = open_it()
    bench.compare()
    times = {"open": time.perf_counter() - start}
    layers = list(bench.session.baseline.work(suite.Job()))
    edited = layers[len(layers) // 2 - 1 :][:3]
    times["edit"] = seconds(lambda: [(bench.set(layer, precision="float"), bench.compare()) for layer in edited])
    times["report"] = seconds(lambda: bench.report(folder / "report.html"))
    if with_sensitivity:
        times["sensitivity"] = seconds(bench.sensitivity)
    bench.close()
    return times


def _ratios(small: Open, large: Open, folder: Path) -> dict[str, float]:
    """The median of several rounds. Sensitivity is slow, and runs in the first alone."""
    ratios = defaultdict(list)
    for number in range(ROUNDS):
        before, after = (_steps(open_it, folder, with_sensitivity=not number) for open_it in (small, large))
        for step in before:
            ratios[step].append(after[step] / before[step])
    return {step: statistics.median(found) for step, found in ratios.items()}


def _long_model(nodes: int, folder: Path) -> Open:
    (own := folder / str(nodes)).mkdir()
    write_long_model(own, nodes // 4)
    return partial(qbench.Workbench, *(own / name for name in ("long.onnx", "calibration.npy", "validation.npy")))


def growth(models: Path, data: Path) -> dict[str, dict[str, float]]:
    """Each step's time at the larger size over its time at the smaller."""
    warnings.simplefilter("ignore", qbench.QbenchWarning)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _steps(_long_model(40, folder), folder, with_sensitivity=True)  # so that imports count for neither
        by_nodes = [_long_model(count, folder) for count in (200, 2000)]
        by_samples = [suite.load_case("resnet18", models, data, count, count).bench for count in (20, 200)]
        return {
            "200 to 2,000 nodes": _ratios(*by_nodes, folder),
            "20 + 20 to 200 + 200 samples of ResNet-18": _ratios(*by_samples, folder),
        }
