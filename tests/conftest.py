import os
import shutil

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, settings

import qbench  # noqa: F401  (before onnxruntime, whose telemetry it turns off)

# isort: split
from tests.helpers import open_case, small_cnn

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("QBENCH_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if item.path.parent.name == "browser":
        item.add_marker(pytest.mark.browser)


@pytest.fixture(autouse=True, scope="session")
def _no_shared_disk_cache():
    """So that every test really calibrates, and the user's own cache is left alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QBENCH_CACHE_MB", "0")
        yield


@pytest.fixture
def cnn():
    return small_cnn()


@pytest.fixture
def bench(cnn):
    return open_case(cnn)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def files(cnn, tmp_path, monkeypatch):
    """model.onnx and samples.npy, in a working folder of their own."""
    folder = tmp_path / "work"
    folder.mkdir()
    onnx.save(cnn.model, folder / "model.onnx")
    np.save(folder / "samples.npy", np.concatenate([feed["image"] for feed in cnn.feeds]))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def valgrind():
    path = shutil.which("valgrind")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("valgrind is not installed")
    return path
