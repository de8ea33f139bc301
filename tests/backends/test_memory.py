"""The memory that partitions use. Each test has its own process, whose memory nothing else touches."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import qbench
from qbench.backends import capture as capture
from qbench.backends.capture import ActivationCapture
from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.importers.load import load
from tests.helpers import small_cnn
from tests.models.awkward_models import Net

STATUS = Path("/proc/self/status")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not STATUS.exists(), reason="it reads Linux's figure of memory")]


def megabytes(figure="VmRSS"):
    return int(re.findall(rf"{figure}:\s*(\d+)", STATUS.read_text())[0]) / 1024


def in_new_process(function):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function).result()


def capture_twenty_tensors_of_40_mb():
    capture.TENSORS_PER_PARTITION = 1
    net = Net(0)
    x = net.input("x", ["size"])
    for _ in range(20):
        x = net.op("Neg", x)
    net.output(x, "y", ["size"])
    graph, feed = load(net.case(size=[1]).model).normalized, {"x": np.ones(10 * 2**20, np.float32)}
    start, captured = megabytes(), ActivationCapture(graph, graph.activations, OnnxRuntime())
    assert sum(1 for _ in captured.run(feed)) == 21
    during = megabytes("VmHWM") - start
    del captured
    return during, megabytes() - start


def test_calibration_takes_the_memory_of_a_few_tensors_and_gives_it_back():
    during, after = in_new_process(capture_twenty_tensors_of_40_mb)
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
    values = bench.session.evaluator.preview._executor._values._values.currsize / 2**20
    bench.close()
    return values, used, megabytes()


def test_edits_reuse_memory_and_closing_gives_it_back():
    values, used, closed = in_new_process(edit_twelve_times_and_close)
    assert values > 200
    assert used[-1] - used[1] < values / 4
    assert used[-1] - closed > 0.9 * values


def use_qbench_beside_a_limited_arena():
    place = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(place, ort.OrtArenaCfg({"max_mem": 2**20}))
    options, case = ort.SessionOptions(), small_cnn()
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.log_severity_level = 4

    net = Net(0)  # with no weights, since ONNX Runtime 1.23 does not keep to the limit for a model that has them
    net.output(net.relu(net.input("x", ["size"])), "y", ["size"])
    probe = net.case(size=[1]).model.SerializeToString()

    def check_limit():
        session = ort.InferenceSession(probe, options)
        with pytest.raises(Exception, match="Available memory"):
            session.run(None, {"x": np.zeros(2**20, np.float32)})

    check_limit()
    with qbench.Workbench(
        case.model, [{"image": np.repeat(feed["image"], 200, 0)} for feed in case.feeds[:4]]
    ) as bench:
        bench.compare()
        check_limit()
    check_limit()


def test_the_user_s_shared_allocator_is_neither_replaced_nor_used():
    in_new_process(use_qbench_beside_a_limited_arena)
