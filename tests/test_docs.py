"""The examples in the docs run, on the demo model."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qbench
from qbench.quantization import operators
from qbench.quantization.settings import Settings
from qbench.session.edits import OPTIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The other pages' examples need the reader's own pictures, text or models.
RUNNABLE = ("README", "recipes", "precisions", "targets", "integer-io", "tuning", "quantized-files", "command-line")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem in RUNNABLE], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    shutil.copy(qbench.demo.MODEL, "model.onnx")
    samples = qbench.demo.samples()[:240]
    images, labels = np.concatenate([s.feed["image"] for s in samples]), np.concatenate([s.label for s in samples])
    np.savez("samples.npz", image=images, labels=labels)

    code = blocks(page, "python")
    commands = [line for block in blocks(page, "sh") for line in block.splitlines() if "model.onnx" in line]
    assert code or commands
    exec("\n".join(code), {})
    for command in commands:
        subprocess.run([sys.executable, "-m", *shlex.split(command, comments=True)], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_setting_option_and_operator_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in (*Settings.model_fields, *OPTIONS) if f"`{name}" not in text] == []
    assert [op for op in operators.OPS if op not in text] == []
