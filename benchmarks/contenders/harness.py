"""What each contender's script shares. It runs one job in a fresh process, and prints its figures as JSON.

usage: python with_TOOL.py JOB MODEL FOLDER, where the folder holds samples and takes what is written
"""

import json
import os
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

JOB, MODEL, FOLDER = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])

figures: dict[str, float] = {}


def feeds(part: str) -> list[dict]:
    """`calibration`, `validation`, or `spare`: as many again."""
    return [dict(np.load(path)) for path in sorted((FOLDER / part).glob("*.npz"))]


@contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    figures[name] = time.perf_counter() - start


def note_peak_memory() -> None:
    figures["peak"] = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def score(*models: object) -> None:
    """What a script does to check a file: load it, and run it on every validation sample."""
    import onnxruntime

    samples = feeds("validation")
    with timed("score"):
        for model in models:
            session = onnxruntime.InferenceSession(model)
            for feed in samples:
                session.run(None, feed)


def middle_layer(graph: object) -> object:
    weights = {tensor.name for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm") and node.input[1] in weights]
    return layers[len(layers) // 2]


def run(jobs: dict[str, Callable[[], None]]) -> None:
    # A tool that wants more than the machine has should fail, and not take the machine with it.
    most = int(0.85 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    jobs[JOB]()
    print(f"\n{json.dumps(figures)}")
