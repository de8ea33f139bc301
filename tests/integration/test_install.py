"""The package as users install it, outside the checkout. Its dependencies are taken from this environment."""

import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.request
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def wait_for_page(url, server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(600):
        assert server.poll() is None
        try:
            return opener.open(url, timeout=10).read().decode()
        except OSError:
            time.sleep(0.1)
    pytest.fail("JupyterLab did not start")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_quantize_and_demo_work_when_installed(source, files, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("qbench-*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    subprocess.run([*pip, "--python", home / "bin/python", "install", "--no-deps", package], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def output(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert output(home / "bin/python", "-c", "import qbench; print(qbench.demo.MODEL)").startswith(str(packages))
    assert list(packages.glob("qbench/ui/static/*.js"))
    assert "KL" in output(home / "bin/qbench", "quantize", "model.onnx", "--data", "samples.npy", "-o", "out.onnx")
    assert (files / "out.onnx").exists()

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--no-browser", "--ip=127.0.0.1", f"--port={port}", "--IdentityProvider.token=test"]
    environment = os.environ | {name: str(tmp_path / name) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR")}
    environment["JUPYTERLAB_DIR"] = str(Path(sys.prefix, "share/jupyter/lab"))
    server = subprocess.Popen([home / "bin/qbench", "demo", *options], env=environment)
    try:
        assert "qbench.Workbench" in wait_for_page(
            f"http://127.0.0.1:{port}/api/contents/qbench-demo.ipynb?token=test", server
        )
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait(30)
