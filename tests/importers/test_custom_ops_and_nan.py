"""What ONNX Runtime accepts beside a plain model: custom operators and missing values. And what it alone reads."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import qbench
from qbench import QbenchError
from tests.helpers import file_sqnr_db, open_case, ops, sqnr_db
from tests.models.awkward_models import Net

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def neg_pos(tmp_path_factory):
    """The path of a compiled library with the operator NegPos."""
    path = str(tmp_path_factory.mktemp("library") / "neg_pos.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, Path(__file__).parents[1] / "files/neg_pos.c"], check=True)
    return path


@pytest.fixture
def custom(tmp_path, monkeypatch):
    """Two layers with a custom operator between them, saved as model.onnx and samples.npy."""
    net = Net(0)
    x = net.matmul(net.input("x", ["batch", 64]), 64, 64)
    negative, positive = net.multi("NegPos", 2, x, domain="ai.onnx.contrib")
    net.output(net.matmul(net.op("Sub", positive, net.op("Mul", negative, 0.5)), 64, 64), "y", ["batch", 64])
    case = net.case(batch=[4])
    monkeypatch.chdir(tmp_path)
    onnx.save(case.model, "model.onnx")
    np.save("samples.npy", np.concatenate([feed["x"] for feed in case.feeds]))
    return case


def test_a_model_with_a_custom_operator_is_quantized_around_it(custom, neg_pos):
    result = qbench.quantize("model.onnx", "samples.npy", precision="w8a8", custom_ops=neg_pos)
    options = ort.SessionOptions()
    options.register_custom_ops_library(neg_pos)
    expected, actual = (
        ort.InferenceSession(str(p), options).run(None, custom.feeds[0]) for p in ("model.onnx", result)
    )
    assert sqnr_db(expected, actual) > 30
    assert "NegPos" in ops(result.path)
    bench = qbench.Workbench("model.onnx", "samples.npy", recipe=result.recipe, custom_ops=[Path(neg_pos)])
    assert list(bench.sensitivity().index) and list(bench.nodes().query("op == 'MatMul'").precision) == ["w8a8"] * 2
    assert qbench.convert(result, "integer.onnx", "qoperator", custom_ops=neg_pos).exists()
    command = ["compare", "model.onnx", "integer.onnx", "--data", "samples.npy", "--min-sqnr-db", "25"]
    subprocess.run([sys.executable, "-m", "qbench", *command, "--custom-ops", neg_pos], check=True)


@pytest.mark.parametrize(
    ("library", "message"),
    [(None, "NegPos.*custom_ops="), ("gone.so", "Cannot read the library"), ("samples.npy", "as a library of custom")],
)
def test_a_missing_or_wrong_library_is_named(custom, library, message):
    with pytest.raises(QbenchError, match=message):
        qbench.Workbench("model.onnx", "samples.npy", custom_ops=library)


def tabular(filling):
    net = Net(0)
    x = net.input(
        "x", ["batch", 64], draw=lambda shape: np.where(net.rng.random(shape) < 0.1, np.nan, net.uniform(shape))
    )
    if filling == "Imputer":
        x = net.op("Imputer", x, imputed_value_floats=[3.0], replaced_value_float=np.nan, domain="ai.onnx.ml")
    elif filling == "Where":
        x = net.op("Mul", x, 2.0)
        x = net.op("Where", net.op("IsNaN", x), 3.0, x)
    net.output(net.matmul(net.op("Tanh", net.matmul(x, 64, 64)), 64, 64), "y", ["batch", 64])
    return net.case(batch=[4])


@pytest.mark.parametrize("precision", ["w8a8", "dynamic"])
@pytest.mark.parametrize("filling", ["Imputer", "Where"])
def test_nan_is_accepted_where_the_float_model_fills_it_in(filling, precision, out):
    case = tabular(filling)
    bench = open_case(case)
    bench.set("*", precision=precision)
    assert list(bench.nodes().query("op == 'MatMul'").precision) == [precision] * 2
    assert "Input 'x' holds NaN." in bench.export(out).comparison.notes
    assert file_sqnr_db(case, out) > 25


def test_nan_is_not_cast_into_an_integer_input(out):
    case = tabular("Imputer")
    with pytest.raises(QbenchError, match="samples hold NaN, which an integer input cannot"):
        qbench.quantize(case.model, case.feeds, out, "w8a8", integer_io=True)
    clean = [{"x": np.nan_to_num(feed["x"])} for feed in case.feeds]
    io = qbench.IntegerIO.load(qbench.quantize(case.model, clean, out, "w8a8", integer_io=True))
    with pytest.raises(QbenchError, match="cannot hold NaN"):
        io.quantize(case.feeds[0])


@pytest.mark.parametrize("part", ["data", "validation"])
def test_nan_that_reaches_an_output_is_refused_by_its_sample(part):
    case = tabular(None)
    clean = [{"x": np.nan_to_num(feed["x"])} for feed in case.feeds]
    samples = {"data": clean[:8], "validation": clean[8:16]}
    samples[part][5] = case.feeds[20]
    with pytest.raises(QbenchError, match=r"Sample 5: input 'x' holds NaN, and the float model then gives NaN in 'y'"):
        qbench.Workbench(case.model, **samples)


def test_the_ort_format_is_named_under_any_suffix(files):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "model.ort", 3
    ort.InferenceSession("model.onnx", options)
    Path("renamed.onnx").write_bytes(Path("model.ort").read_bytes())
    for name in ("model.ort", "renamed.onnx"):
        with pytest.raises(QbenchError, match=r"own \.ort format.*Give the \.onnx file"):
            qbench.Workbench(name)


def test_onnx_is_never_written_as_ort(files):
    bench = qbench.Workbench("model.onnx", "samples.npy")
    quantized = bench.export("out.onnx")
    for write in (
        bench.export,
        lambda path: qbench.quantize("model.onnx", output=path, precision="w8"),
        lambda path: qbench.convert(quantized, path),
    ):
        with pytest.raises(QbenchError, match=r"does not write ONNX Runtime's \.ort format"):
            write("out.ORT")
    assert not Path("out.ORT").exists()


UNDER_A_QUOTA = """
import builtins, io, os
real_open, real_exists, QUOTA = open, os.path.exists, "/sys/fs/cgroup/cpu.max"
builtins.open = lambda path, *a, **k: io.StringIO("300000 100000") if path == QUOTA else real_open(path, *a, **k)
os.path.exists = lambda path: path == QUOTA or real_exists(path)
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: set(range(64))

from qbench.demo import MODEL
from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.support.threads import concurrency_for
print(concurrency_for(100), OnnxRuntime().load(MODEL)._session.get_session_options().intra_op_num_threads)
"""


def test_a_containers_quota_limits_lanes_and_the_runtimes_threads():
    assert subprocess.check_output([sys.executable, "-c", UNDER_A_QUOTA], text=True).split() == ["3", "3"]
