"""Writing files, and getting work back after a restart."""

import onnx
from playwright.sync_api import expect

from tests.browser.conftest import OPEN_DEMO
from tests.browser.lab import TOUR, eventually, figure, open_tab, press, row, type_into, wait_for_figures

NODE = "/block1/depthwise/conv/Conv"


def test_options_recipe_and_code_give_the_same_file(lab):
    ui = lab.run_cell(OPEN_DEMO.replace("[:160]", ""))
    row(ui, NODE).get_by_label("precision").select_option("float")
    open_tab(ui, "Export")
    ui.get_by_label("format").select_option("qoperator")
    wait_for_figures(ui, 2)
    ui.get_by_label("integer_io").click()
    wait_for_figures(ui, 3)
    type_into(ui, "model file", "clicked.onnx")
    press(ui, "Export model")
    expect(ui.locator(".qb-result")).to_contain_text("clicked.onnx")
    graph = onnx.load(lab.folder / "clicked.onnx").graph
    assert "QLinearConv" in {node.op_type for node in graph.node}
    assert graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8

    code = ui.locator(".qb-code").inner_text()
    assert f"bench.set({NODE!r}, precision='float')" in code
    lab.python(run=f"exec({code.replace('clicked', 'scripted')!r}, {{}})")
    assert (lab.folder / "scripted.onnx").read_bytes() == (lab.folder / "clicked.onnx").read_bytes()

    press(ui, "Save recipe")
    expect(ui.get_by_role("alert")).to_contain_text("fashion-recipe.json")
    press(ui, "Undo")
    press(ui, "Load")
    wait_for_figures(ui, 5)
    assert lab.python("bench.recipe.integer_io and bench.recipe == qbench.Recipe.load('fashion-recipe.json')")


def test_refusals_show_and_leave_the_workbench_usable(lab, ui):
    open_tab(ui, "Export")
    ui.get_by_label("target").select_option("qnn")
    expect(ui.get_by_role("alert")).to_contain_text("needs fixed shapes")
    press(ui, "Revert")
    expect(ui.get_by_label("target")).to_have_value("cpu")

    type_into(ui, "model file", "missing/out.onnx")
    press(ui, "Export model")
    expect(ui.get_by_role("alert")).to_contain_text("does not exist")

    (lab.folder / "taken.onnx").write_text("someone's file")
    type_into(ui, "model file", "taken.onnx")
    press(ui, "Export model")
    expect(ui.get_by_role("alert")).to_contain_text("taken.onnx exists")
    assert (lab.folder / "taken.onnx").read_text() == "someone's file"
    press(ui, "Replace")
    expect(ui.locator(".qb-result")).to_contain_text("taken.onnx")
    assert onnx.load(lab.folder / "taken.onnx").graph.node


def test_a_restart_leaves_a_summary_and_loses_nothing(lab, ui):
    row(ui, NODE).get_by_label("precision").select_option("float")
    wait_for_figures(ui, 1, settled=True)
    kl = figure(ui, "KL").inner_text()
    summary = lab.page.locator(".qb-summary")
    expect(summary).to_contain_text(kl)
    expect(summary).to_be_hidden()
    lab.command("docmanager:save")
    eventually(lambda: f">{kl}<" in (lab.folder / TOUR.name).read_text("utf-8"))

    lab.notebook("await notebook.sessionContext.restartKernel()")
    eventually(lambda: "kernel has stopped" in ui.evaluate("(root) => getComputedStyle(root, '::after').content"))
    lab.page.reload()
    lab.connect()
    expect(summary).to_be_visible()
    expect(summary).to_contain_text(kl)
    expect(lab.page.locator(".jp-OutputArea-child:visible")).to_have_count(1)

    ui = lab.run_cell(OPEN_DEMO)
    expect(ui.locator(".qb-resume")).to_contain_text(f"{NODE}: precision float")
    press(ui, "Resume")
    wait_for_figures(ui, 1)
    assert lab.python(f"bench.nodes().precision[{NODE!r}]") == "float"
    assert figure(ui, "KL").inner_text() == kl


def test_report_and_tables(lab, ui):
    open_tab(ui, "Export")
    for button, name in (("Write report", "fashion-report.html"), ("Write nodes", "fashion-nodes.csv")):
        press(ui, button)
        expect(ui.get_by_role("alert")).to_contain_text(name)
        assert NODE in (lab.folder / name).read_text("utf-8")
