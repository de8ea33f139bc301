"""The HTML report, and tables as files."""

import csv
import hashlib
import html
import json
import math
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import qbench
from qbench.report import write_table

pytestmark = pytest.mark.slow

STEM, ODD_NAME = "/stem/conv/Conv", "<script>alert('$x^{')</script>"
SAMPLES = qbench.demo.samples()


def report_of(bench, folder, **options):
    return bench.report(folder / "report.html", **options).read_text(encoding="utf-8")


def section(page, name):
    """Its text, with one space between cells."""
    markup = re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def section_names(page):
    return re.findall(r'<section id="(\w+)">', page)


@pytest.fixture(scope="module")
def bench():
    model = onnx.load(qbench.demo.MODEL)
    next(node for node in model.graph.node if node.name == STEM).name = ODD_NAME
    bench = qbench.Workbench(model, SAMPLES[:120])
    bench.set(ODD_NAME, precision="float")
    return bench


@pytest.fixture(scope="module")
def page(bench, tmp_path_factory):
    return report_of(bench, tmp_path_factory.mktemp("report"))


def test_the_verdict_comes_first_and_is_the_exported_files(bench, page, tmp_path):
    assert section_names(page) == ["verdict", "errors", "nodes", "float", "recipe", "provenance"]
    exported, verdict = bench.export(tmp_path / "out.onnx").comparison, section(page, "verdict")
    assert exported.kl != bench.compare().kl  # which is on other samples
    assert verdict.startswith(f"Default budget {exported.verdict.text.replace(':', '')}")
    assert f"top-1 {exported.float_metric:.1%} → {exported.metric:.1%}" in verdict
    assert f"{exported.samples} labelled samples, kept apart" in verdict
    assert f"→ {(tmp_path / 'out.onnx').stat().st_size / 1e3:.3g} kB" in verdict
    assert " ms " in verdict


def test_it_lists_every_node_and_why_it_is_float(bench, page):
    rows, nodes = bench.nodes(), section(page, "nodes")
    assert all(f"{name} {row.op} {row.precision} {row.kernel}" in nodes for name, row in rows.iterrows())
    assert rows.reason[ODD_NAME][1:] in section(page, "float")
    assert ODD_NAME in section(page, "float")


def test_its_recipe_replays(bench, page):
    text = html.unescape(re.search('<pre id="recipe-json">(.*?)</pre>', page, re.DOTALL)[1])
    assert qbench.Recipe.from_json(text) == bench.recipe
    assert bench.recipe.made_on.model in section(page, "provenance")


def test_names_stay_text_and_nothing_is_fetched(page):
    assert "<script" not in page
    assert "http:" not in page
    assert set(re.findall(r'(?:src|href)="([^;"]*)', page)) == {"data:image/svg+xml"}


def test_samples_are_shown_only_when_asked(bench, page, tmp_path):
    assert "samples" not in section_names(page)
    shown = report_of(bench, tmp_path, include_samples=True)
    divergences = [float(kl) for kl in re.findall(r"KL (\S+)", section(shown, "samples"))]
    assert len(divergences) == shown.count('src="data:image/png') == 12
    assert divergences == sorted(divergences, reverse=True)


def test_sensitivity_and_trials_appear_once_measured(tmp_path):
    bench = qbench.Workbench(qbench.demo.MODEL, SAMPLES[:24])
    worst = bench.sensitivity().index[0]
    bench.tune(max_kl=1, minimize="size")
    page = report_of(bench, tmp_path)
    assert f"Samples {worst} " in section(page, "sensitivity")
    assert section(page, "trials").count("auto-tune") == len(bench.session.live.state.tried)
    assert section(page, "verdict").startswith("Budget ")


def test_without_data_it_claims_no_accuracy(tmp_path):
    page = report_of(qbench.Workbench(qbench.demo.MODEL), tmp_path, include_samples=True)
    assert section_names(page) == ["verdict", "nodes", "float", "recipe", "provenance"]
    assert section(page, "verdict").startswith("Accuracy not measured")
    assert hashlib.sha256(qbench.demo.MODEL.read_bytes()).hexdigest() in page


def test_a_quantized_file_with_doubtful_labels(tmp_path):
    quantized = qbench.quantize(qbench.demo.MODEL, output=tmp_path / "w8.onnx", precision="w8")
    shifted = [(feed, (label + 1) % 10) for feed, label in SAMPLES[:24]]
    with pytest.warns(qbench.QbenchWarning, match="near chance"):
        page = report_of(qbench.Workbench(qbench.demo.MODEL, shifted, quantized=quantized), tmp_path)
    assert re.search("near chance.*Figure Value.*24 labelled samples", section(page, "verdict"))
    assert "read-only" in section(page, "recipe")


@pytest.mark.parametrize(
    ("name", "message"),
    [("model.bin", "never overwritten"), ("b.onnx", "Name it"), ("no/r.html", "does not exist")],
)
def test_a_bad_path_is_refused(tmp_path, name, message):
    model = shutil.copy(qbench.demo.MODEL, tmp_path / "model.bin")
    with pytest.raises(qbench.QbenchError, match=message):
        qbench.Workbench(model).report(tmp_path / name)
    assert list(tmp_path.iterdir()) == [model]
    assert model.read_bytes() == qbench.demo.MODEL.read_bytes()


class Row(NamedTuple):
    name: str
    value: float


ROWS = [Row("=1+1", -1.5), Row(" @a", math.nan), Row('é,"b"\n', math.inf), Row("-c", np.float32(2))]


def test_csv_cells_cannot_become_formulas(tmp_path):
    with write_table(ROWS, tmp_path / "rows.csv").open(encoding="utf-8", newline="") as file:
        cells = list(csv.reader(file))
    assert cells == [["name", "value"], ["'=1+1", "-1.5"], ["' @a", ""], ['é,"b"\n', "inf"], ["'-c", "2.0"]]


def test_json_is_strict_and_keeps_names(tmp_path):
    records = json.loads(write_table(ROWS, tmp_path / "rows.JSON").read_bytes(), parse_constant=pytest.fail)
    assert [record["name"] for record in records] == [row.name for row in ROWS]
    assert [record["value"] for record in records] == [-1.5, None, None, 2]


def test_a_table_needs_a_known_suffix(tmp_path):
    with pytest.raises(qbench.QbenchError, match=r"\*.csv or \*.json"):
        write_table(ROWS, tmp_path / "model.onnx")


def test_tables_load_no_matplotlib():
    code = "import sys, qbench.report; sys.exit('matplotlib' in sys.modules or 'ipywidgets' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
