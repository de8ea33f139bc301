"""Nothing of the user's is lost: not to an export, a full disk, an interrupt or a kill."""

import _thread
import contextlib
import errno
import mmap
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import qbench
from qbench import QbenchError
from qbench.evaluation import evaluator
from qbench.graph import serialize
from qbench.importers.load import load
from qbench.support.files import writable
from qbench.support.progress import Cancelled
from tests.helpers import flat, open_case, run, small_transformer
from tests.models.awkward_models import CASES


@pytest.fixture
def external(files):
    model = onnx.load("model.onnx")
    onnx.save(model, "split.onnx", save_as_external_data=True, location="split.data", size_threshold=0)
    return qbench.Workbench("split.onnx", "samples.npy")


@pytest.mark.parametrize("name", ["split.onnx", "split.data", "link.onnx", "../work/split.onnx"])
def test_the_input_is_never_replaced(external, files, name):
    Path("link.onnx").symlink_to("split.onnx")
    before = {path: path.read_bytes() for path in files.iterdir()}
    for write in (external.export, external.report, external.recipe.save):
        with pytest.raises(QbenchError, match=r"never overwritten|would replace"):
            write(name)
    assert {path: path.read_bytes() for path in files.iterdir()} == before


@pytest.mark.parametrize("name", ["samples.npy", "OTHER.BIN"])
def test_no_file_of_another_kind_is_replaced(external, name):
    Path(name).write_bytes(b"precious")
    for write in (external.export, external.report, external.recipe.save):
        with pytest.raises(QbenchError, match="would replace a file of another kind"):
            write(name)
    assert Path(name).read_bytes() == b"precious"


def test_a_model_that_changed_on_disk_is_not_taken_for_the_open_one(external):
    comparison = external.compare()
    shutil.copy("model.onnx", "split.onnx")
    with pytest.raises(QbenchError, match="changed or moved"):
        _ = comparison.latency


def test_external_weights_are_mapped_and_a_large_model_gives_the_same_results(external, monkeypatch):
    owner = next(iter(external.session.baseline.graph.constants.values())).array
    while not isinstance(owner, mmap.mmap):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    expected = external.compare().kl
    monkeypatch.setattr(evaluator, "_LARGE_MODEL_BYTES", 0)
    assert qbench.Workbench("split.onnx", "samples.npy").compare().kl == expected


def test_past_the_protobuf_limit_weights_go_beside_the_model(tmp_path):
    case = small_transformer()
    graph = load(case.model).normalized
    serialize.save(graph, tmp_path / "out.onnx", limit=50_000)
    assert len(list(tmp_path.iterdir())) == 2
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == serialize.file_size(graph, limit=50_000)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    results = [flat(run(model, case.feeds)["hidden"]) for model in (case.model, tmp_path / "out.onnx")]
    np.testing.assert_allclose(*results, atol=1e-5)


def test_a_full_disk_leaves_the_old_file_and_a_usable_workbench(bench, out, monkeypatch):
    old = bench.export(out).path.read_bytes()
    bench.set("conv2", precision="float")

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(QbenchError, match="No space left"):
            bench.export(out)
    assert [path.read_bytes() for path in out.parent.iterdir()] == [old]
    assert bench.export(out).path.read_bytes() != old


def test_a_device_or_a_pipe_is_not_replaced_by_a_file(bench, out):
    os.mkfifo(out)
    with pytest.raises(QbenchError, match="not a regular file"):
        bench.export(out)
    assert out.is_fifo()


def test_a_read_only_folder_is_refused_before_the_work(out, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != out.parent)
    with pytest.raises(QbenchError, match="is read-only"):
        writable(out)


def test_a_draft_that_cannot_be_removed_does_not_hide_the_cause(bench, out, monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", read_only)
        patch.setattr(Path, "unlink", read_only)
        with pytest.raises(QbenchError, match="Read-only file system"):
            bench.recipe.save(out.with_suffix(".json"))


def test_a_sample_that_the_runtime_fails_on_leaves_no_file(out, monkeypatch):
    monkeypatch.setattr("qbench.session.opening.check_lookups", lambda *_: None)  # which would catch this one early
    case = small_transformer()
    case.feeds[-1]["input_ids"][0, 0] = 10**6
    bench = open_case(case)
    with pytest.raises(QbenchError, match="ONNX Runtime failed on a sample with input_ids"):
        bench.export(out)
    assert list(out.parent.iterdir()) == []
    assert bench.nodes().precision["up"] == "w8a8"


def test_an_interrupt_cancels_the_work_and_leaves_the_workbench_usable(bench):
    stopped = threading.Event()

    def endless(job):
        job.check(0.3)  # until the caller is waiting
        _thread.interrupt_main()
        try:
            job.check(60)
        finally:
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        bench.session.call(endless)
    assert stopped.wait(10)
    assert bench.compare().sqnr_db > 30


KILLED_WHILE_WRITING = """
import os, signal, sys, qbench
bench = qbench.Workbench("model.onnx", "samples.npy")
write = {"out.onnx": bench.export, "recipe.json": lambda path: bench.recipe.save(path)}[sys.argv[1]]
write(sys.argv[1])
bench.set("conv2", precision="float")
step = getattr(os, sys.argv[2])

def die(*arguments):
    step(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(os, sys.argv[2], die)
write(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("name", "step", "rules"), [("out.onnx", "fsync", 0), ("out.onnx", "replace", 1), ("recipe.json", "fsync", 0)]
)
def test_a_kill_leaves_the_old_file_or_the_new_one_whole(files, name, step, rules):
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, name, step]).returncode == -signal.SIGKILL
    assert len(qbench.Recipe.load(name).rules) == rules
    if name == "out.onnx":
        onnx.checker.check_model(name, full_check=True)


def test_input_past_a_limit_is_refused(cnn, tmp_path, monkeypatch):
    for name, size in (("huge.onnx", 2**31), ("huge.json", 2**27)):
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)
    with pytest.raises(QbenchError, match="limit of 2 GB"):
        qbench.Workbench(tmp_path / "huge.onnx")
    with pytest.raises(QbenchError, match="limit of 64 MB"):
        qbench.Recipe.load(tmp_path / "huge.json")
    monkeypatch.setattr("qbench.graph.deserialize.MAX_NESTING", 0)
    with pytest.raises(QbenchError, match="nested deeper than the limit"):
        qbench.Workbench(CASES["if_branches"]().model)
    monkeypatch.setattr("qbench.importers.load.MAX_NODES", 9)
    with pytest.raises(QbenchError, match="10 nodes, past the limit"):
        qbench.Workbench(cnn.model)


def test_an_interrupt_is_not_lost_when_the_work_ends_anyway(bench):
    def nearly_done(job):
        job.check(0.3)  # until the caller is waiting
        _thread.interrupt_main()
        with contextlib.suppress(Cancelled):
            job.check(60)
        return "the best so far"

    with pytest.raises(KeyboardInterrupt):
        bench.session.call(nearly_done)
    assert bench.session.call(nearly_done, survives_interrupt=True) == "the best so far"
