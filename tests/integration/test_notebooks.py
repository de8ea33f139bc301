import os
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

import qbench
from qbench.importers.load import locate

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    if path.stem == "hub-transformer":
        try:
            locate("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
        except qbench.QbenchError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the hub is out of reach: {error}")
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=tmp_path, timeout=600)
    shown = [o.data["text/plain"] for cell in notebook.cells for o in cell.get("outputs", ()) if "data" in o]
    assert shown
    if path.stem in ("rescue", "hub-transformer"):  # which each tell of a repair
        before, after = [float(match[1]) for text in shown if (match := re.search(r"  SQNR +([-\d.]+) dB", text))][:2]
        assert after > before + 5
