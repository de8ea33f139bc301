import os
import shutil
import stat
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest

import qbench
from qbench.backends.capture import ActivationCapture
from qbench.backends.onnxruntime import session as runner
from qbench.evaluation import reference
from qbench.evaluation.evaluator import Evaluator
from qbench.support.cache import Once
from qbench.support.disk import DiskCache
from tests.helpers import open_case, small_cnn

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("QBENCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("QBENCH_CACHE_MB")
    monkeypatch.setattr(reference, "_MIN_CACHED_S", 0)
    return tmp_path / "cache"


def exported(case, path):
    """With every kind of statistic in use. Return the file, its figures, and how often calibration ran the model."""
    with mock.patch.object(ActivationCapture, "run", autospec=True, side_effect=ActivationCapture.run) as capture:
        bench = open_case(case)
        bench.set("*", equalize=True, rounding="compensated", range_method="mse")
        comparison = bench.export(path).comparison
    return path.read_bytes(), comparison, capture.call_count


def test_reopening_runs_no_float_model_and_writes_the_same_bytes(cnn, out):
    first, figures, runs = exported(cnn, out)
    with mock.patch.object(reference, "_load", side_effect=AssertionError):
        assert exported(cnn, out) == (first, figures, 0)
    assert runs >= 3 * 16


def test_other_weights_samples_or_runtimes_are_calibrated_afresh(cnn, out, monkeypatch):
    runs = exported(cnn, out)[2]
    other = small_cnn()
    weight = next(tensor for tensor in other.model.graph.initializer if len(tensor.dims) == 4)
    weight.raw_data = (np.frombuffer(weight.raw_data, np.float32) * np.float32(1.01)).tobytes()
    assert exported(other, out)[2] == runs
    cnn.feeds[3]["image"][0, 0, 0, 0] += 1
    assert exported(cnn, out)[2] == runs
    monkeypatch.setattr(runner.ort, "__version__", "9.9")
    assert exported(cnn, out)[2] == runs


DAMAGE = {
    "deleted": lambda path: shutil.rmtree(path.parent, ignore_errors=True),
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "one bit flipped": lambda path: path.write_bytes(path.read_bytes()[:-2] + bytes([path.read_bytes()[-2] ^ 64, 1])),
    "of objects": lambda path: path.write_bytes(b'[[[["O", [3]]]], ""]\n' + bytes(range(24))),
    "of another shape": lambda path: path.write_bytes(path.read_bytes().replace(b"[", b"[[", 1)),
    "another entry": lambda path: path.write_bytes(min(path.parent.iterdir()).read_bytes() + b"\0"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_changes_nothing(damage, cnn, out, folder):
    expected = exported(cnn, out)[:2]
    for path in list(folder.iterdir()):
        DAMAGE[damage](path)
    assert exported(cnn, out)[:2] == expected
    assert exported(cnn, out) == (*expected, 0)


def test_it_may_be_deleted_while_a_workbench_is_open(cnn, folder):
    bench = open_case(cnn)
    bench.compare()
    shutil.rmtree(folder)
    bench.set("*", equalize=True)
    assert bench.compare().sqnr_db > 25 and any(folder.iterdir())


def test_it_keeps_to_its_limit_and_drops_the_least_recently_used(folder, monkeypatch):
    monkeypatch.setenv("QBENCH_CACHE_MB", "1")
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(10))
    os.utime(folder / "notes.txt", (0, 0))
    cache = DiskCache()
    for number in range(12):
        cache.put(number, [[np.full(200_000, number, np.uint8)]])
        for path in folder.iterdir():  # the file system's clock is too coarse to order these
            os.utime(path, (0, max(path.stat().st_mtime - 10, 0)))
        assert cache.get(0)[0][0].sum() == 0
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 1e6
    cache.put("too large", [[np.zeros(600_000, np.uint8)]])
    assert [number for number in (*range(12), "too large") if cache.get(number)] == [0, 9, 10, 11]
    assert (folder / "notes.txt").exists()


def test_only_its_owner_can_read_it(bench, folder):
    bench.compare()
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_it_can_be_turned_off_or_be_out_of_reach(cnn, out, folder, monkeypatch):
    monkeypatch.setenv("QBENCH_CACHE_MB", "0")
    expected = exported(cnn, out)
    assert not folder.exists()
    monkeypatch.setenv("QBENCH_CACHE_MB", "10")
    folder.write_text("a file in the folder's place")
    assert exported(cnn, out) == expected
    monkeypatch.setenv("QBENCH_CACHE_MB", "2 GB")
    with pytest.raises(qbench.QbenchError, match="QBENCH_CACHE_MB must be a whole number"):
        open_case(cnn)


def scale_weights(path, factor):
    """Write over a data file in place, and put its time back, as `cp -p` can."""
    before = path.stat()
    with path.open("rb+") as file:
        content = np.frombuffer(file.read(), np.float32) * np.float32(factor)
        file.seek(0)
        file.write(content.tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def weights(files):
    onnx.save(onnx.load("model.onnx"), "split.onnx", save_as_external_data=True, location="split.data")
    return files / "split.data"


@pytest.mark.parametrize("moment", ["before calibrating", "while calibrating", "before scoring the file"])
def test_weights_that_change_while_open_are_noticed_and_leave_nothing_cached(weights, folder, out, moment):
    expected = qbench.Workbench("split.onnx", "samples.npy").export(out).comparison
    shutil.rmtree(folder)
    out.unlink()
    bench, change = qbench.Workbench("split.onnx", "samples.npy"), Once(lambda: scale_weights(weights, 4))
    owner, name = (
        (Evaluator, "compare_whole") if moment == "before scoring the file" else (ActivationCapture, "__init__")
    )
    step = getattr(owner, name)
    if moment == "before calibrating":
        change()
    with (
        mock.patch.object(owner, name, lambda *arguments: (change(), step(*arguments))[1]),
        pytest.raises(qbench.QbenchError, match=r"split\.data, which holds the weights of split\.onnx, was changed"),
    ):
        bench.export(out)
    assert not out.exists()
    scale_weights(weights, 1 / 4)
    assert qbench.Workbench("split.onnx", "samples.npy").export(out).comparison == expected


def test_weights_that_are_cut_short_are_not_read(weights):
    bench = qbench.Workbench("split.onnx", "samples.npy")
    weights.write_bytes(b"")  # reading the map would now kill the process
    for use in (bench.compare, lambda: bench.set("conv1", precision="fp16")):
        with pytest.raises(qbench.QbenchError, match="was changed"):
            use()


def test_weights_that_are_replaced_by_another_file_stay_as_they_were(weights):
    expected = qbench.Workbench("model.onnx", "samples.npy").compare().kl
    with mock.patch.dict(os.environ, QBENCH_CACHE_MB="0"):
        bench = qbench.Workbench("split.onnx", "samples.npy")
    weights.unlink()
    weights.write_bytes(b"other")
    assert bench.compare().kl == pytest.approx(expected)


SUMS = """
import numpy as np
from qbench.calibration.loops import scan_channels
for inner in (1, 7, 49, 784):
    values = np.random.default_rng(0).normal(size=(6, 9, inner)).astype(np.float32)
    scan_channels(values, np.zeros(9, np.float32), np.zeros(9, np.float32), sums := np.zeros(9))
    print(sums.tolist())
"""


def test_the_loops_give_the_same_sums_whether_fresh_cached_or_interpreted(tmp_path):
    """If they equal the interpreter's, the compiler has not reordered them, and so cannot on another CPU."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    fresh, cached, interpreted = (
        subprocess.check_output([sys.executable, "-c", SUMS], env=environment | {"NUMBA_DISABLE_JIT": switch})
        for switch in "001"
    )
    assert fresh == cached == interpreted and any((tmp_path / "numba").rglob("*.nbc"))
