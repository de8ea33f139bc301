"""Real executors with separate processes, against the same work done here."""

import itertools
import json
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import qbench
from qbench.backends.capture import ActivationCapture
from qbench.backends.onnxruntime.session import OrtSession
from qbench.backends.partitions.incremental import IncrementalRunner
from qbench.importers.load import load
from qbench.parallel import dispatch, executors, payloads, worker_cache
from qbench.support.progress import Cancelled
from tests.helpers import open_case, small_cnn, small_transformer, unequal_cnn
from tests.importers.test_loading import save_apart
from tests.metrics.test_metrics import detections, language_model, normal, opened, texts
from tests.models.awkward_models import Net

pytestmark = pytest.mark.slow

SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture(scope="module")
def running():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(running):
    running.wait_for_workers(2, timeout=60)
    return running


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, SPAWN) as pool:
        yield pool


@pytest.fixture
def far_away(monkeypatch):
    """Workers cannot see the sender's files, as on other machines."""
    request = dispatch.Request
    monkeypatch.setattr(dispatch, "Request", lambda folder, *rest: request(Path(f"{folder}-elsewhere"), *rest))


def wide_model():
    """Its weights are far larger than its samples."""
    net = Net(0)
    x = net.input("x", ["batch", 256])
    for _ in range(4):
        x = net.relu(net.gemm(x, 256, 256))
    net.output(net.gemm(x, 256, 10), "logits", ["batch", 10])
    return net.case(batch=[1])


def results(case, path, **options):
    bench = open_case(case, **options)
    plain, harms = bench.compare(), bench.sensitivity()
    bench.set("*", equalize=True, rounding="compensated", range_method="mse")
    return plain, harms, bench.compare(), bench.export(path).comparison, path.read_bytes()


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(ours, pd.DataFrame):
            pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
        else:
            assert ours == theirs


@pytest.mark.parametrize("make", [small_cnn, small_transformer])
@pytest.mark.parametrize("kind", ["dask", "dask's executor", "processes", "threads"])
def test_results_equal_the_local_ones(kind, make, out, client, pool):
    with ThreadPoolExecutor(2) as threads:
        executor = {"dask": client, "dask's executor": client.get_executor(), "processes": pool, "threads": threads}
        assert_same(results(make(), out, executor=executor[kind]), results(make(), out))


def test_the_samples_really_run_on_the_workers(cnn, out, client):
    bench = open_case(cnn, executor=client)
    with mock.patch.object(OrtSession, "run", autospec=True, side_effect=OrtSession.run) as here:
        bench.export(out)
        bench.sensitivity()
    assert here.call_count == 0


def test_tune_finds_the_same_recipe(client):
    benches = [open_case(unequal_cnn(), executor=executor) for executor in (client, None)]
    for bench in benches:
        bench.set("*", precision="w8a8")  # which leaves nothing for timings to decide
    there, here = (bench.tune(min_sqnr_db=25) for bench in benches)
    assert there.met and len(there.trials) > 2
    assert {t.recipe: t.comparison for t in there.trials} == {t.recipe: t.comparison for t in here.trials}


def test_the_model_goes_to_each_far_worker_once(out, client, far_away):
    case, sent = wide_model(), Counter()
    submit = executors._Dask.submit

    def counted(channel, function, request, address):
        sent.update({"models": payloads.MODEL in request.attached, "bytes": len(pickle.dumps(request))})
        return submit(channel, function, request, address)

    with mock.patch.object(executors._Dask, "submit", counted):
        found = results(case, out, executor=client)
    assert_same(found, results(case, out))
    assert 1 <= sent["models"] <= 2
    # The model, three sets of int8 weights and the export, for each worker, and then the orders themselves.
    assert sent["bytes"] < 2 * 2.3 * case.model.ByteSize() + 1e6


def test_near_workers_read_the_model_from_one_file(out, pool):
    with mock.patch.object(
        qbench.importers.load.Source, "copy", autospec=True, side_effect=qbench.importers.load.Source.copy
    ) as copy:
        bench = open_case(wide_model(), executor=pool)
        bench.compare()
    assert copy.call_count == 1


class TakingTurns(Executor):
    """Never runs two tasks in a row on one worker, so nothing arrives where it was asked for."""

    def __init__(self, pools):
        self._pools = pools

    def submit(self, function, *arguments):
        self._pools = self._pools[::-1]
        return self._pools[0].submit(function, *arguments)


def test_any_executor_will_do_and_external_data_travels(cnn, tmp_path, out, far_away):
    path = tmp_path / "model.onnx"
    onnx.save(small_cnn().model, path, save_as_external_data=True, location="weights.data", size_threshold=0)
    open_it = partial(qbench.Workbench, path, cnn.feeds[:16], cnn.feeds[16:])
    with ProcessPoolExecutor(1, SPAWN) as first, ProcessPoolExecutor(1, SPAWN) as second:
        assert open_it(executor=TakingTurns([first, second])).compare() == open_it().compare()


@pytest.mark.parametrize("is_in_nodes", [False, True], ids=["initializers", "constant nodes"])
def test_a_model_with_external_data_is_studied_and_exported(is_in_nodes, cnn, tmp_path, out, pool):
    graph = cnn.model.graph
    if is_in_nodes:
        nodes = [onnx.helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
        graph.CopyFrom(onnx.helper.make_graph([*nodes, *graph.node], graph.name, graph.input, graph.output))
    case = replace(cnn, model=save_apart(cnn.model, tmp_path / "model.onnx"))
    assert_same(results(case, out, executor=pool), results(case, out))


@pytest.mark.parametrize("is_apart", [False, True], ids=["whole", "external data"])
def test_a_caffe2_file_is_scored_on_the_workers(is_apart, tmp_path, pool):
    path = Path(__file__).parents[1] / "files" / "caffe2" / "float_tail.onnx"
    if is_apart:
        path = save_apart(onnx.load(path), tmp_path / "legacy.onnx")
    shape = load(path).graph.type_of("input0").shape
    feeds = [{"input0": normal(*shape, seed=seed)} for seed in range(4)]
    standard = qbench.convert(path, tmp_path / "qdq.onnx")
    for pair in ((standard, path), (path, standard)):
        assert qbench.compare(*pair, feeds, executor=pool) == qbench.compare(*pair, feeds)


@pytest.mark.parametrize(("metric", "name"), [(None, "perplexity"), ("embedding", "cosine")])
def test_texts_are_scored_on_the_workers(metric, name, out, pool):
    data = texts(32, 7, 30)
    data["attention_mask"][::2, 5:] = 0

    def study(executor):
        bench = qbench.Workbench(language_model(30)[0], data, metric=metric, executor=executor)
        return bench.compare(), bench.sensitivity(), bench.export(out).comparison

    assert_same(found := study(pool), study(None))
    assert found[0].metric_name == name


@pytest.mark.parametrize("is_labelled", [False, True])
@pytest.mark.parametrize("layout", ["yolov8", "detr"])
def test_boxes_are_matched_on_the_workers(layout, is_labelled, pool):
    rows = (np.array([[10 + i, 40, 30 + i, 60, 0]]) for i in range(4))
    sides = detections(layout, False), detections(layout, True), np.fromiter(rows, object) if is_labelled else None
    with mock.patch.object(qbench, "Workbench", partial(qbench.Workbench, executor=pool)):
        there = opened(*sides).compare()
    assert there == opened(*sides).compare() and there.task == "detection"


def test_a_worker_of_another_user_is_sent_what_it_may_not_read(cnn, monkeypatch):
    refusals = itertools.count()

    def refuse(_):
        assert next(refusals) < 1000, "it keeps asking"
        raise PermissionError

    expected = open_case(cnn).compare()
    with ThreadPoolExecutor(1) as threads:
        bench = open_case(cnn, executor=threads)
        folder, access = bench.session.baseline.workers._folder, os.access
        monkeypatch.setattr(os, "access", lambda path, mode: access(path, mode) and (path != folder or mode & os.W_OK))
        monkeypatch.setattr(Path, "read_bytes", refuse)
        assert bench.compare() == expected


@pytest.mark.parametrize("stage", ["Calibrating", "Sensitivity, round 1"])
def test_a_worker_killed_midway_changes_nothing(stage, cnn, client):
    victims = sorted(client.run(os.getpid).values())[:1]

    def kill(progress):
        if victims and progress.stage.startswith(stage) and progress.done >= 2:
            os.kill(victims.pop(), signal.SIGKILL)

    def study(bench, on_progress):
        session = bench.session
        return session.submit(partial(session.sensitivity, bench.recipe), on_progress).future.result(), bench.compare()

    assert study(open_case(cnn, executor=client), kill) == study(open_case(cnn), lambda _: None)
    assert not victims


def test_cancelling_leaves_the_cluster_usable(cnn, client):
    bench, has_begun = open_case(cnn, executor=client), threading.Event()
    pending = bench.session.submit(partial(bench.session.sensitivity, bench.recipe), lambda _: has_begun.set())
    has_begun.wait()
    pending.job.cancel()
    with pytest.raises(Cancelled):
        pending.future.result()
    assert bench.compare() == open_case(cnn).compare()


def test_a_metric_from_a_notebook_runs_on_the_workers(cnn, pool):
    def peak(outputs, _):
        return np.abs(outputs["logits"]).max(1)

    there, here = (open_case(cnn, metric=peak, executor=executor).compare() for executor in (pool, None))
    assert there.metric == here.metric != here.float_metric


def test_a_metric_that_cannot_travel_is_named(cnn, pool):
    lock = threading.Lock()
    bench = open_case(cnn, metric=lambda outputs, _: lock and outputs["logits"].max(1), executor=pool)
    with pytest.raises(qbench.QbenchError, match="A metric must be picklable"):
        bench.compare()


@pytest.mark.parametrize("name", ["onnxruntime", "cpu"])
def test_a_worker_that_could_give_other_results_is_pointed_out(name, cnn, pool, tmp_path, monkeypatch):
    monkeypatch.setenv("QBENCH_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("QBENCH_CACHE_MB")
    sender, here = os.getpid(), qbench.backends.onnxruntime.session.versions()
    bench = open_case(cnn, executor=pool)
    bench.session.baseline.workers._describe = partial(describe, sender, here, name)
    caught = pytest.warns(qbench.QbenchWarning) if name == "cpu" else pytest.raises(qbench.QbenchError)
    with caught as found:
        bench.compare()
    assert "other, not" in str(found[0].message if name == "cpu" else found.value)
    with mock.patch.object(ActivationCapture, "run", autospec=True, side_effect=ActivationCapture.run) as capture:
        open_case(cnn).compare()
    assert capture.call_count == 16  # its statistics were not taken for this machine's


def describe(sender, versions, changed):
    return versions if os.getpid() == sender else versions | {changed: "other"}


def test_executors_that_cannot_work_are_refused(cnn, monkeypatch):
    with pytest.raises(qbench.QbenchError, match=r"executor must be a concurrent\.futures\.Executor"):
        open_case(cnn, executor=4)
    closed = ThreadPoolExecutor()
    closed.shutdown()
    with pytest.raises(qbench.QbenchError, match="Check that it is still open"):
        open_case(cnn, executor=closed).compare()
    with pytest.raises(qbench.QbenchError, match="looks like Dask's dashboard"):
        open_case(cnn, executor="http://127.0.0.1:8787")
    with mock.patch("distributed.Client") as client, pytest.raises(qbench.QbenchError, match="Check the address"):
        open_case(cnn, executor="127.0.0.1:port")
    client.assert_not_called()  # one that fails to start holds up the exit, and prints a traceback
    monkeypatch.setattr(executors, "_CONNECT_S", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(qbench.QbenchError, match="No Dask scheduler answers"):
            open_case(cnn, executor=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(qbench.QbenchError, match="dask extra"):
        open_case(cnn, executor="tcp://127.0.0.1:1")


class Stalled(Executor):
    """Its tasks wait in a queue, until it is shut down."""

    def __init__(self):
        self.futures = []

    def submit(self, function, *arguments):
        self.futures.append(Future())
        return self.futures[-1]


def test_a_stall_is_pointed_out_and_a_shutdown_ends_it(cnn, monkeypatch):
    executor, warned = Stalled(), []
    monkeypatch.setattr(dispatch, "_STALL_S", 0.05)
    monkeypatch.setattr(dispatch, "warn", lambda message: (warned.append(message), executor.futures[0].cancel()))
    with pytest.raises(qbench.QbenchError, match="cancelled the work"):
        open_case(cnn, executor=executor).compare()
    assert len(warned) == 1 and "No worker has answered" in warned[0]


def senders():
    return {folder for folder, _ in worker_cache._caches}


def test_closing_frees_the_workers_and_leaves_the_cluster_open(cnn, client):
    benches = [open_case(cnn, executor=executor) for executor in (client, client.cluster, client)]
    folders = {bench.session.baseline.workers._folder for bench in benches}
    comparisons = [bench.compare() for bench in benches]
    assert comparisons[0].latency.speedup > 0
    assert folders <= set().union(*client.run(senders).values())
    for bench in benches:
        bench.close()
    assert not folders & set().union(*client.run(senders).values()) and not any(map(Path.exists, folders))
    assert comparisons[0] == comparisons[1]


def test_a_worker_lets_go_of_an_idle_model_and_gets_it_back(cnn, monkeypatch):
    monkeypatch.setattr(worker_cache, "_IDLE_S", 0.3)
    with ThreadPoolExecutor(1) as threads:
        bench = open_case(cnn, executor=threads)
        bench.compare()
        while bench.session.baseline.workers._folder in senders():
            time.sleep(0.05)
        assert bench.sensitivity().equals(open_case(cnn).sensitivity())


def budgets():
    return [
        value._values.budget
        for own in worker_cache._caches.values()
        for value in own._unpacked.values()
        if isinstance(value, IncrementalRunner)
    ]


def test_a_worker_keeps_well_within_its_memory_limit(cnn, client):
    bench = open_case(cnn, executor=client, memory_mb=1e9)
    bench.compare()
    limit = max(worker["memory_limit"] for worker in client.scheduler_info()["workers"].values())
    assert 0 < max(budget for own in client.run(budgets).values() for budget in own) <= 0.1 * limit


def test_the_command_line_takes_a_scheduler(files, client):
    command = [sys.executable, "-m", "qbench", "sensitivity", "model.onnx", "--data", "samples.npy", "--json"]
    held = client.run(senders)
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    there, here = (
        subprocess.run([*command, *options], capture_output=True, text=True, check=True)
        for options in (["--scheduler", client.scheduler.address], [])
    )
    assert json.loads(there.stdout) == json.loads(here.stdout) and "Traceback" not in there.stderr
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before + 16
    assert all(left <= held[worker] for worker, left in client.run(senders).items())
