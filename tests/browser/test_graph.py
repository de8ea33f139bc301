"""Netron in a widget."""

import gzip
import json
import math

import pytest
from playwright.sync_api import expect

import qbench
from qbench.importers.load import load
from qbench.ui.graph import GraphView
from qbench.ui.graph.bundle import bundle
from qbench.ui.graph.colouring import by_error, by_precision, by_sensitivity
from tests.browser.lab import eventually, open_tab

STEM, ODD_NAME = "/stem/conv/Conv", '<img src=x onerror="alert(1)"> {a}'

TWO_GRAPHS = f"""
import ipywidgets, numpy as np, qbench
from qbench.graph.graph import Body, Graph, Node, TensorType
from qbench.importers.load import load
from qbench.ui.graph import GraphView

demo = load(qbench.demo.MODEL).normalized
branches = [
    Body(f"{{side}}_branch", (Node(side, "Neg", ("r",), (f"{{side}}_y",)),), (), (f"{{side}}_y",))
    for side in ("then", "else")
]
nodes = Node({ODD_NAME!r}, "Relu", ("x",), ("r",)), Node("if", "If", ("c",), ("y",), bodies=tuple(branches))
types = dict.fromkeys("xcy", TensorType(np.dtype("float32"), (1,)))
first = GraphView(demo, layout={{"height": "300px"}})
second = GraphView(Graph(nodes, ("x", "c"), ("y",), {{}}, types, {{"": 21}}), layout={{"height": "300px"}})
tabs = ipywidgets.Tab([ipywidgets.Label(), second], titles=["Blank", "Second"])
ipywidgets.VBox([ipywidgets.Label("Two graphs").add_class("qb"), first, tabs])
"""


def node(frame, name):
    return frame.locator(f"[id={json.dumps(f'node-name-{name}')}]")


def header(frame, name):
    return node(frame, name).locator("> .node-item-type")


def expect_fill(frame, name, colour):
    expect(header(frame, name).locator("> path")).to_have_css("fill", colour)


def expect_outline(frame, name, width="3px"):
    expect(node(frame, name).locator("> .node-border")).to_have_css("stroke-width", width)


def test_two_graphs_in_a_notebook(lab):
    lab.run_cell(TWO_GRAPHS)
    frames = lab.page.locator(".qb-graph iframe")
    first, second = frames.nth(0).content_frame, frames.nth(1).content_frame

    # A click selects, and only a second one opens Netron's sidebar.
    header(first, STEM).click()
    eventually(lambda: lab.python("first.selected") == STEM)
    expect_outline(first, STEM)
    expect(first.get_by_text("Node Properties")).to_be_hidden()
    header(first, STEM).click()
    expect(first.get_by_text("Node Properties")).to_be_visible()

    last = lab.python("first.selected", run="first.selected = demo.nodes[-1].name")
    expect_outline(first, last)
    expect_outline(first, STEM, "1px")
    expect(node(first, last)).to_be_in_viewport()

    # Colours change without the graph being drawn again.
    drawn = node(first, last).element_handle()
    lab.python(run=f"first.colour_by('error', {{{last!r}: 3.0}})")
    expect_fill(first, last, "rgb(75, 18, 96)")
    expect_fill(first, STEM, "rgb(255, 255, 255)")
    expect(lab.page.locator(".qb-graph-legend").first).to_contain_text("< 10 dB")
    header(first, last).hover()
    expect(header(first, last).locator("title")).to_contain_text("SQNR 3.0 dB")
    assert drawn.bounding_box()

    # The hidden graph has loaded nothing yet, and catches up when it is shown.
    assert frames.count() == 1
    lab.python(run=f"second.selected = 'then'; second.colour_by('precision', {{{ODD_NAME!r}: 'w8a8'}})")
    open_tab(lab.page, "Second")
    expect(lab.page.locator(".qb-graph-status").nth(1)).to_be_attached()
    expect(lab.page.locator(".qb-graph-status").nth(1)).to_be_hidden()
    expect_outline(second, "then")
    expect_fill(second, ODD_NAME, "rgb(0, 114, 178)")
    header(second, ODD_NAME).click()
    eventually(lambda: lab.python("first.selected, second.selected") == (last, ODD_NAME))

    for theme, paper in (("Dark", "rgb(17, 17, 17)"), ("Light", "rgb(255, 255, 255)")):
        lab.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(first.locator("#target")).to_have_css("background-color", paper)
    assert lab.python("first.failure, second.failure") == ("", "")


def test_the_page_loads_nothing_by_itself():
    files = json.loads(gzip.decompress(bundle()))
    assert "index.js" not in files["modules"]
    assert not any(text in files["page"] for text in ("<script", "<link", 'href="http'))
    assert "default-src 'none'" in files["page"]


def test_weights_stay_in_the_kernel(monkeypatch):
    view, sent = GraphView(load(qbench.demo.MODEL).normalized), []
    monkeypatch.setattr(view, "send", lambda _, buffers: sent.extend(buffers))
    view._handle_custom_msg("files", [])
    assert len(sent[1]) < qbench.demo.MODEL.stat().st_size / 10
    with pytest.raises(qbench.QbenchError, match="Did you mean 'error'"):
        view.colour_by("errors", {})


def bands(colouring):
    return {swatch["label"]: list(swatch["nodes"]) for swatch in colouring["swatches"] if swatch["nodes"]}


def test_nodes_fall_in_the_bands_that_the_legend_names():
    errors = {"exact": math.inf, "edge": 20, "ruined": -math.inf, "unknown": math.nan}
    assert bands(by_error(errors)) == {"≥ 40 dB": ["exact"], "20–30": ["edge"], "< 10 dB": ["ruined"]}
    harms = {"none": 0, "some": 0.4, "worst": 2, "fatal": math.inf}
    assert bands(by_sensitivity(harms)) == {"< 1%": ["none"], "10–30": ["some"], "≥ 60%": ["worst", "fatal"]}
    assert bands(by_precision({"a": "w8a8", "b": "w16"})) == {"w8a8": ["a"], "w16": ["b"]}
