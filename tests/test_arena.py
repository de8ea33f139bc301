"""The memory that pieces share. Each test has a process of its own, since any open workbench would keep the arena."""

import multiprocessing
import re
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import qbench
from qbench.model.load import load
from qbench.runtime import taps
from qbench.runtime.runner import Runtime
from qbench.runtime.taps import Taps
from tests.awkward_models import Net

STATUS = Path("/proc/self/status")

pytestmark = pytest.mark.skipif(not STATUS.exists(), reason="it reads Linux's figure of memory")


def megabytes():
    return int(re.findall(r"VmRSS:\s*(\d+)", STATUS.read_text())[0]) / 1024


def in_new_process(function):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function).result()


def tap_twenty_tensors_of_40_mb():
    taps.TAPS_PER_PIECE = 1
    net = Net(0)
    x = net.input("x", ["size"])
    for _ in range(20):
        x = net.op("Neg", x)
    net.output(x, "y", ["size"])
    graph, feed = load(net.case(size=[1]).model).normalized, {"x": np.ones(10 * 2**20, np.float32)}
    start, tapped = megabytes(), Taps(graph, graph.activations, Runtime())
    assert sum(1 for _ in tapped.run(feed)) == 21
    during = megabytes() - start
    del tapped
    return during, megabytes() - start


def test_calibration_takes_the_memory_of_a_few_tensors_and_gives_it_back():
    during, after = in_new_process(tap_twenty_tensors_of_40_mb)
    assert after < 40 < during < 6 * 40


def edit_twelve_times_and_close():
    net = Net(0)
    x = net.input("x", [1, 3, 128, 128])
    for number in range(8):
        x = net.relu(net.conv(x, 32 if number else 3, 32, size=1))
    net.output(net.op("GlobalAveragePool", x), "y", [1, 32, 1, 1])
    images = np.random.default_rng(0).normal(size=(68, 3, 128, 128)).astype(np.float32)
    bench, used = qbench.Workbench(net.case().model, images[:4], images[4:]), []
    for number in range(12):
        bench.set_range("x", -3, 3 + number)
        bench.compare()
        used.append(megabytes())
    values = bench.session.evaluator._chain._values._total / 2**20
    bench.close()
    return values, used, megabytes()


def test_edits_reuse_memory_and_closing_gives_it_back():
    values, used, closed = in_new_process(edit_twelve_times_and_close)
    assert values > 200
    assert used[-1] - used[1] < values / 4
    assert used[-1] - closed > 0.9 * values


def fork_while_pieces_run():
    def taps_of(count):
        net = Net(0)
        x = net.input("x", [1, "size"])
        for _ in range(count):
            x = net.op("Slice", net.op("Concat", x, x, axis=1), [1], [9], [1])
        net.output(x, "y", [1, 8])
        return partial(Taps, load(net.case(size=[8]).model).normalized, ["y"], Runtime(threads=1), in_pieces=False)

    def run(tapped):
        assert len(list(tapped.run({"x": np.ones((1, 8), np.float32)}))) == 1

    def keep_busy():
        while not done.is_set():
            run(long)

    long, short, done = taps_of(400)(), taps_of(1), threading.Event()
    threading.Thread(target=keep_busy).start()
    try:
        for _ in range(40):
            child = multiprocessing.get_context("fork").Process(target=lambda: run(short()))
            child.start()
            child.join(30)
            child.kill()
            assert child.exitcode == 0
    finally:
        done.set()


def test_a_forked_worker_does_not_wait_for_its_parent_s_threads():
    in_new_process(fork_while_pieces_run)
