"""qbench leaves the process as it found it."""

import gc
import threading
import time
import warnings
import weakref

import pytest

import qbench
from qbench import QbenchError, QbenchWarning
from qbench.evaluation.evaluator import Evaluator
from qbench.support.errors import warn
from qbench.ui.event_loop import EventLoop

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("files")]


@pytest.fixture
def leftovers(monkeypatch, tmp_path):
    """Give a function that lists the graphs and threads that qbench has made, and that are still there."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    graphs, threads, opening = weakref.WeakSet(), set(threading.enumerate()), Evaluator.__init__

    def noted(self, *arguments, **options):
        opening(self, *arguments, **options)
        graphs.update([self.baseline.graph, self.baseline.source.graph])

    monkeypatch.setattr(Evaluator, "__init__", noted)
    gc.disable()  # so that nothing is freed by luck
    yield lambda: [*graphs, *(t for t in set(threading.enumerate()) - threads if t.name != "qbench-loading")]
    gc.enable()


def test_a_with_block_frees_the_model_whatever_results_are_kept(leftovers):
    with qbench.Workbench("model.onnx", "samples.npy") as bench:
        comparison, export, tuning = bench.compare(), bench.export("out.onnx"), bench.tune()
        diagnosis = bench.diagnose("conv1")
        assert leftovers()
    assert leftovers() == []
    assert comparison.latency is None and export.comparison.latency.float_ms > 0
    assert str(comparison) and str(tuning) and str(diagnosis)
    with pytest.raises(QbenchError, match="closed"):
        bench.compare()


def test_closing_a_shown_workbench_ends_its_work(leftovers):
    with qbench.Workbench("model.onnx", "samples.npy") as bench:
        bench._interface()
        while bench.session.live.state.comparison is None:
            time.sleep(0.01)
        bench.set("conv1", precision="float")
    assert leftovers() == []


def test_a_comparison_that_was_shown_does_not_hold_the_model(leftovers):
    comparison = qbench.Workbench("model.onnx", "samples.npy").compare()
    gc.collect()
    shown = repr(comparison)
    gc.collect()
    assert "latency" in shown and repr(comparison) == shown
    assert [left for left in leftovers() if not isinstance(left, threading.Thread)] == []


def test_quantize_and_compare_leave_nothing_open(leftovers):
    export = qbench.quantize("model.onnx", "samples.npy")
    comparison = qbench.compare("model.onnx", export, "samples.npy")
    assert leftovers() == []
    assert export.comparison.latency and comparison.latency
    assert comparison.workbench.compare().kl == comparison.kl


def test_a_comparison_does_not_take_a_newer_file_for_the_one_that_it_scored():
    comparison = qbench.compare("model.onnx", qbench.quantize("model.onnx", precision="w8"), "samples.npy")
    qbench.quantize("model.onnx", precision="dynamic")
    assert comparison.latency is None
    with pytest.raises(QbenchError, match="changed or moved"):
        comparison.nodes()


def test_the_interface_takes_only_its_own_thread_s_warnings():
    event_loop, inside, done = EventLoop(), threading.Event(), threading.Event()

    def work():
        with event_loop.showing_warnings():
            warn("Of the interface.")
            inside.set()
            done.wait(10)

    with warnings.catch_warnings(record=True, action="default") as caught:
        filters = list(warnings.filters)
        (thread := threading.Thread(target=work)).start()
        inside.wait(10)
        warn("Of a cell.")
        assert warnings.filters == filters
        done.set()
        thread.join()
    event_loop.close()
    assert [(warning.category, str(warning.message)) for warning in caught] == [(QbenchWarning, "Of a cell.")]
    assert event_loop._notice == ("warning", "Of the interface.")
