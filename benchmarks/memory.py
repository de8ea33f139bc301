"""Peak memory: against the number of calibration samples, and against the size of a model past 2 GB."""

import multiprocessing
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import suite
from onnx import helper

import qbench

LAYERS, WIDTH = 34, 4096


def _measured(work: Callable[..., None], *arguments: object) -> float:
    work(*arguments)
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def peak_gb(work: Callable[..., None], *arguments: object) -> float:
    """The peak resident memory of a fresh process, mapped files included."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, *arguments).result()


def calibrate(name: str, models: Path, data: Path, count: int) -> None:
    case = suite.load_case(name, models, data, validation=8, calibration=100)
    photos = case.calibration
    feeds = (
        {key: array * np.float32(1 - number / 1e4) for key, array in photos[number % len(photos)].feed.items()}
        for number in range(1, count + 1)
    )
    qbench.Workbench(case.path, feeds, case.validation).compare()


def write_large_model(path: Path) -> None:
    rng, nodes, weights = np.random.default_rng(0), [], []
    with path.with_suffix(".data").open("wb") as file:
        for layer in range(LAYERS):
            weight = onnx.TensorProto(name=f"w{layer}", dims=[WIDTH] * 2, data_type=1, data_location=1)
            place = {"location": path.with_suffix(".data").name, "offset": file.tell(), "length": 4 * WIDTH**2}
            weight.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in place.items())
            file.write((rng.random((WIDTH, WIDTH), np.float32) - 0.5) * np.float32(WIDTH**-0.5))
            weights.append(weight)
            nodes += [
                helper.make_node("MatMul", [f"x{layer}", weight.name], [f"p{layer}"], f"layer{layer}"),
                helper.make_node("Tanh", [f"p{layer}"], [f"t{layer}"]),
                helper.make_node("Add", [f"x{layer}", f"t{layer}"], [f"x{layer + 1}"]),
            ]
    ends = [[helper.make_tensor_value_info(name, 1, [1, 4, WIDTH])] for name in ("x0", f"x{LAYERS}")]
    graph = helper.make_graph(nodes, "large", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def load_edit_export(path: Path) -> None:
    samples = np.random.default_rng(0).standard_normal((8, 4, WIDTH), np.float32)
    bench = qbench.Workbench(path, samples[:4], samples[4:], metric="none")
    bench.compare()
    bench.set("layer20", precision="float")
    live = bench.compare().sqnr_db
    assert min(live, bench.export(path.with_name("out.onnx")).comparison.sqnr_db) > 25


def main() -> None:
    parser = suite.arguments(__doc__, ("resnet18",))
    parser.add_argument("--skip", choices=("samples", "large"))
    options = parser.parse_args()
    suite.print_header("Run", "Peak", "Against", "Ratio")
    for name in options.only if options.skip != "samples" else ():
        few, many = (peak_gb(calibrate, name, options.models, options.data, count) for count in (200, 2000))
        suite.print_row(f"{name}, 2,000 samples", f"{many:.2f} GB", f"{few:.2f} GB for 200", f"{many / few:.2f}×")
    if options.skip != "large":
        with tempfile.TemporaryDirectory() as folder:
            write_large_model(Path(folder, "large.onnx"))
            size = Path(folder, "large.data").stat().st_size / 1e9
            peak = peak_gb(load_edit_export, Path(folder, "large.onnx"))
        suite.print_row("load, edit and export", f"{peak:.2f} GB", f"a model of {size:.2f} GB", f"{peak / size:.2f}×")


if __name__ == "__main__":
    main()
