"""qbench installs beside the tools that its users have, and holds none of them back. This asks the package index."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parents[2] / "pyproject.toml"
UV = [sys.executable, "-m", "uv", "--no-config", "--system-certs"]


def resolve(*arguments, tools=()):
    """Return the version that each package would be installed at. Nothing is installed."""
    command = [*UV, "pip", "compile", "--quiet", "--python", sys.executable, "-", *arguments]
    finished = subprocess.run(command, input="\n".join(tools), capture_output=True, text=True)
    if "Failed to fetch" in finished.stderr and not os.environ.get("CI"):
        pytest.skip("the package index cannot be reached")
    assert finished.returncode == 0, finished.stderr
    return dict(re.findall(r"^(\S+)==(\S+)", finished.stdout, re.MULTILINE))


@pytest.mark.parametrize("tool", ["transformers", "sentence-transformers", "optimum-onnx[onnxruntime]", "ultralytics"])
def test_a_tool_keeps_its_version_beside_qbench(tool):
    alone, together = resolve(tools=[tool]), resolve(PROJECT, tools=[tool])
    watched = {tool.partition("[")[0], "transformers", "tokenizers", "torch"} & alone.keys()
    assert {name: together[name] for name in watched} == {name: alone[name] for name in watched}


def test_every_dependency_has_a_wheel_for_intel_macs():
    intel_mac = "--python-platform", "x86_64-apple-darwin", "--python-version", "3.13"  # the last with ONNX Runtime
    versions = resolve(PROJECT, *intel_mac, "--only-binary", ":all:")
    assert "onnxruntime" in versions
