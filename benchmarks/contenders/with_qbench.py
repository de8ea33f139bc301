import statistics
import warnings
from collections.abc import Callable
from functools import partial

import harness
import numba  # noqa: F401 (calibration imports it, and no tool's imports are timed)
from harness import FOLDER, MODEL, feeds, figures, timed
from timing import median_seconds, seconds

import qbench
from qbench import Workbench
from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.backends.protocol import Model
from qbench.graph.serialize import save
from qbench.support.threads import ordered_map

LAYERS = 15  # evenly spaced

warnings.simplefilter("ignore", qbench.QbenchWarning)  # the plain recipe may miss the budget
# An edit is scored on half of a workbench's validation samples, so it gets twice the peers' number.
calibration, validation, spare = feeds("calibration"), feeds("validation"), feeds("spare")


def candidate(bench: Workbench) -> object:
    return bench.session.call(partial(bench.session.candidate, bench.recipe))


def opened() -> Workbench:
    """Loaded, calibrated and quantized: what the workbench needs to show its table and histograms."""
    with timed("open"):
        bench = Workbench(MODEL, calibration, validation + spare)
        candidate(bench)
    return bench


def own_times(model: Model, prepare: Callable[[dict], dict] = dict) -> tuple[float, float]:
    """ONNX Runtime's time for the validation samples, in a loaded session: by default, and with one to each core."""
    shared, alone = OnnxRuntime().load(model), OnnxRuntime(threads=1).load(model)
    samples = list(map(prepare, validation))
    shared.run(samples[0]), list(ordered_map(alone.run, samples[:2]))
    return (
        median_seconds(lambda: [shared.run(feed) for feed in samples], 1),
        median_seconds(lambda: list(ordered_map(alone.run, samples)), 1),
    )


def quantize() -> None:
    bench = opened()
    with timed("write"):
        save(candidate(bench).graph, FOLDER / "unscored.onnx")
    with timed("export"):
        bench.export(FOLDER / "qbench.onnx")
    harness.note_peak_memory()
    figures["float floor"], figures["int8 floor"] = min(own_times(MODEL)), min(own_times(FOLDER / "qbench.onnx"))


def compare() -> Workbench:
    bench = opened()
    with timed("compare"):
        bench.compare()
    return bench


def edit_and_undo(bench: Workbench, edit: partial) -> tuple[float, float]:
    times = seconds(lambda: (edit(), bench.compare()))
    assert bench.compare().samples == len(validation)
    return times, seconds(lambda: (bench.undo(), bench.compare()))


def floors_from(bench: Workbench, layer: str) -> list[float]:
    """ONNX Runtime's own time for the nodes from an edit on: the edited graph's, by their profiled share."""
    bench.set(layer, precision="float")
    edited, evaluator = candidate(bench), bench.session.evaluator
    bench.undo()
    times, names = evaluator.stopwatch.node_times(edited), list(evaluator.baseline.graph.by_name)
    share = sum(times.get(name, 0) for name in names[names.index(layer) :]) / sum(times.values())
    return [share * own for own in own_times(edited.graph)]


def work() -> None:
    bench = compare()
    with timed("nodes"):
        nodes = bench.nodes()
    bench.set("*", bias_correction=False)  # so that nothing is left over from nodes()
    candidate(bench)
    with timed("tensors"):
        bench.tensors()
    bench.undo()

    layers = list(nodes.index[(nodes.precision == "w8a8") & (nodes.multiply_adds > 0)])
    chosen = [layers[(2 * number + 1) * len(layers) // (2 * LAYERS)] for number in range(LAYERS)]
    times = {layer: edit_and_undo(bench, partial(bench.set, layer, precision="float")) for layer in chosen}
    median = sorted(times, key=times.get)[len(times) // 2]
    figures["edit"] = times[median][0]
    figures["edit floor, default"], figures["edit floor, lanes"] = floors_from(bench, median)
    figures["undo"] = statistics.median(undo for _, undo in times.values())

    tensor = bench.session.baseline.graph.by_name[median].inputs[0]
    for name, edit in {
        "precision": partial(bench.set, median, precision="w8"),
        "weights": partial(bench.set, median, per_channel=False),
        "method": partial(bench.set, median, range_method="mse"),
        "range": partial(bench.set_range, tensor, -1.0, 5.0),
        "all": partial(bench.set, "*", range_method="percentile"),
    }.items():
        figures[f"edit {name}"] = edit_and_undo(bench, edit)[0]

    with timed("report"):
        bench.report(FOLDER / "report.html")
    bench.recipe.save(FOLDER / "recipe.json")


def exports() -> None:
    bench = compare()
    bench.export(FOLDER / "qbench.onnx")  # so that the float model's runs count for none of the formats
    plain, shapes = bench.recipe, {name: array.shape for name, array in validation[0].items()}
    has_one_shape = all(feed[name].shape == shapes[name] for feed in validation + calibration for name in shapes)
    for name, options in {
        "qdq": {},
        "qoperator": {"format": "qoperator"},
        "integer_io": {"integer_io": True},
        **{target: {"target": target} for target in ("cpu-avx2", "openvino", "tensorrt")},
        **({"qnn": {"target": "qnn", "shapes": shapes}} if has_one_shape else {}),
        **{precision: {"defaults": {"precision": precision}} for precision in ("dynamic", "w8", "w4", "fp16")},
    }.items():
        with timed(name):
            bench.recipe = plain.replace(**options)
            bench.export(FOLDER / "qbench.onnx")
        figures[f"{name} floor"] = min(own_times(FOLDER / "qbench.onnx", candidate(bench).io.quantize))


def sensitivity() -> None:
    bench = opened()
    with timed("sensitivity"):
        bench.sensitivity()


def tune() -> None:
    bench = opened()
    with timed("tune"):
        bench.tune()


harness.run({job.__name__: job for job in (quantize, compare, work, exports, sensitivity, tune)})
