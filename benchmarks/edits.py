"""One layer to float, until the final comparison on 64 samples: qbench against requantizing with ONNX Runtime."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import suite

# isort: split
import ort_peer

import qbench

LAYERS = 15  # evenly spaced; the peer, whose time does not depend on the layer, gets every fifth


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def edit(bench: qbench.Workbench, layer: str) -> None:
    bench.set(layer, precision="float")
    assert bench.compare().is_final


def undo(bench: qbench.Workbench) -> None:
    bench.undo()
    bench.compare()


def requantize(case: suite.Case, layer: str, folder: Path) -> None:
    path = ort_peer.static(case.path, folder / "ort.onnx", case.feeds("calibration"), exclude=[layer])
    ort_peer.score(path, case.feeds("validation"))


def floor(bench: qbench.Workbench, case: suite.Case, layer: str) -> float:
    """ONNX Runtime's own time for the nodes from the edit on: the edited file's time, by their profiled share."""
    evaluator = bench.session.evaluator
    candidate = bench.session.call(partial(bench.session.candidate, bench.recipe))
    times, names = evaluator.stopwatch.node_times(candidate), list(evaluator.graph.by_name)
    share = sum(times.get(name, 0) for name in names[names.index(layer) :]) / sum(times.values())
    runner = suite.Runner(candidate.graph, suite.Runtime())
    feeds = list(case.feeds("validation"))
    runner.run(feeds[0])
    return share * seconds(lambda: [runner.run(feed) for feed in feeds])


def main() -> None:
    options = suite.arguments(__doc__, ("resnet50", "distilbert-sst2")).parse_args()
    suite.print_header("Model", "Edit", "ORT requantizing", "Faster by", "Edit over ORT's own time", "Undo over edit")
    for name in options.only:
        case = suite.load_case(name, options.models, options.data, validation=64)
        bench = case.bench()
        bench.compare()
        nodes = bench.nodes()
        layers = nodes.index[(nodes.precision == "w8a8") & (nodes.multiply_adds > 0)]
        edits, undos, peers, overheads = [], [], [], []
        with tempfile.TemporaryDirectory() as folder:
            for number in range(LAYERS):
                layer = layers[(2 * number + 1) * len(layers) // (2 * LAYERS)]
                edits.append(seconds(partial(edit, bench, layer)))
                if number % 5 == 2:
                    overheads.append(edits[-1] / floor(bench, case, layer))
                    peers.append(seconds(partial(requantize, case, layer, Path(folder))))
                undos.append(seconds(partial(undo, bench)))
        ours, theirs, back, overhead = map(statistics.median, (edits, peers, undos, overheads))
        suite.print_row(
            name,
            f"{ours:.2f} s",
            f"{theirs:.1f} s",
            f"{theirs / ours:.1f}×",
            f"{overhead:.2f}×",
            f"1/{ours / back:.0f}",
        )


if __name__ == "__main__":
    main()
