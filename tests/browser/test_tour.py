import json

import onnx
from playwright.sync_api import expect

from tests.browser.lab import TOUR, figure, press, row, wait_for_figures

NODE = "/block1/depthwise/conv/Conv"


def test_switch_a_node_undo_and_export(lab):
    cells = json.loads(TOUR.read_text("utf-8"))["cells"]
    ui = lab.run_cell(next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
    wait_for_figures(ui)
    plain_kl = figure(ui, "KL").inner_text()
    assert plain_kl == f"{lab.python('bench.compare().kl'):.3g}"
    expect(row(ui, NODE).locator(".qb-kernel")).to_have_text("QLinearConv")

    row(ui, NODE).get_by_label("precision").select_option("float")
    wait_for_figures(ui, 1)
    assert lab.python(f"bench.nodes().precision[{NODE!r}]") == "float"
    assert figure(ui, "KL").inner_text() == f"{lab.python('bench.compare().kl'):.3g}" != plain_kl
    expect(ui.locator(".qb-effects")).to_contain_text("KL")
    expect(row(ui, NODE).locator(".qb-kernel")).not_to_contain_text("QLinear")

    press(ui, "Undo")
    wait_for_figures(ui, 2)
    assert figure(ui, "KL").inner_text() == plain_kl
    expect(row(ui, NODE).get_by_label("precision")).to_have_value("w8a8")

    press(ui, "Export…")
    press(ui, "Export model")
    expect(ui.locator(".qb-result")).to_contain_text("confirming samples")
    exported = onnx.load(lab.folder / "fashion-int8.onnx")
    assert "DequantizeLinear" in {node.op_type for node in exported.graph.node}
    assert lab.python("qbench.Recipe.load('fashion-int8.onnx') == bench.recipe")
