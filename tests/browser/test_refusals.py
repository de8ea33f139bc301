"""An action runs on what the screen shows, or not at all. The kernel's replies come late."""

import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.lab import centre, inspect, open_tab, press, row, type_over, wait_for_answers, wait_for_figures

SIGNED = "/block1/project/conv/Conv"
RANGES = "list(bench.recipe.ranges.values())"


def expect_refused(ui, label, text, cause):
    field = ui.get_by_label(label, exact=True)
    expect(field).to_have_attribute("aria-invalid", "true")
    expect(field).to_have_value(text)
    expect(field.locator("+ [role=alert]")).to_contain_text(cause)


def test_a_refused_limit_blocks_the_search(lab, slow_ui):
    press(slow_ui, "Auto-tune…")
    for label, text, cause in (
        ("max_kl", "0,0001", "decimal point"),
        ("max_size_mb", "-1", "greater than 0"),
        ("time_limit_s", "0", "above 0"),
    ):
        type_over(lab, slow_ui, label, text)
        lab.click(slow_ui.get_by_role("button", name="Start"))
        expect_refused(slow_ui, label, text, cause)
        press(slow_ui, "Only set the budget")
        wait_for_answers(slow_ui)
        expect(slow_ui.get_by_role("dialog")).to_contain_text("Nothing was done")
        expect(slow_ui.get_by_label(label)).to_be_focused()
        lab.keys("Escape")
    assert lab.python("bench.session.tuning, bench.session.live.state.revision") == (None, 0)

    type_over(lab, slow_ui, "max_kl", "1e-4")
    lab.click(slow_ui.get_by_role("button", name="Only set the budget"))
    wait_for_answers(slow_ui)
    assert lab.python("bench.recipe.budget.model_dump(exclude_none=True)") == {"max_kl": 0.0001}


def test_a_refused_option_blocks_every_file(lab, slow_ui):
    open_tab(slow_ui, "Export")
    type_over(lab, slow_ui, "model file", "blocked.onnx")
    type_over(lab, slow_ui, "recipe file", "blocked.json")
    slow_ui.get_by_text("More options").click()
    type_over(lab, slow_ui, "max_opset", "13")
    lab.click(slow_ui.get_by_role("button", name="Export model"))
    expect_refused(slow_ui, "max_opset", "13", "opset 17")
    slow_ui.get_by_text("More options").click()
    press(slow_ui, "Save recipe")
    expect(slow_ui.get_by_label("max_opset")).to_be_focused()
    assert not list(lab.folder.glob("blocked.*"))

    # A refused choice is taken once another field supplies what it lacked.
    lab.keys("Escape")
    slow_ui.get_by_label("target").select_option("qnn")
    expect_refused(slow_ui, "target", "qnn", "fixed shapes")
    type_over(lab, slow_ui, "shapes", '{"image":[1,1,28,28]}')
    lab.keys("Enter")
    expect(slow_ui.locator("[aria-invalid=true]")).to_have_count(0)
    assert lab.python("bench.recipe.target") == "qnn"


def test_only_an_answer_to_the_question_replaces_a_file(lab, slow_ui):
    theirs = lab.folder / "theirs.onnx"
    theirs.write_text("first")
    export, replace = (slow_ui.get_by_role("button", name=name, exact=True) for name in ("Export model", "Replace"))
    open_tab(slow_ui, "Export")
    type_over(lab, slow_ui, "model file", theirs.name)
    lab.click(export, clicks=2)
    lab.click(export)
    wait_for_answers(slow_ui)
    expect(replace).to_be_visible()

    type_over(lab, slow_ui, "model file", "other.onnx\n")
    expect(replace).to_be_hidden()
    type_over(lab, slow_ui, "model file", theirs.name)
    lab.click(export)
    expect(replace).to_be_visible()
    theirs.write_text("changed since the question")
    replace.click()
    wait_for_answers(slow_ui)
    assert theirs.read_text() == "changed since the question"

    replace.click()
    expect(slow_ui.locator(".qb-result")).to_contain_text(theirs.name)
    assert onnx.load(theirs).graph.node
    theirs.write_text("theirs again")
    lab.click(export)
    expect(replace).to_be_visible()
    assert theirs.read_text() == "theirs again"


def test_a_clip_range_is_what_its_fields_show(lab, slow_ui):
    inspect(slow_ui, SIGNED)
    for label, text, cause in (("Clip low", "2", "0 or less"), ("Clip high", "", "Type a number")):
        type_over(lab, slow_ui, label, f"{text}\n")
        expect_refused(slow_ui, label, text, cause)
    inspect(slow_ui, "/stem/conv/Conv")
    expect(slow_ui.get_by_role("alert")).to_contain_text("was left as it was")
    assert lab.python(RANGES) == []

    lab.python(run="bench.set('*', symmetric=True)")
    inspect(slow_ui, SIGNED)
    type_over(lab, slow_ui, "Clip low", "-1.5\t")
    expect(slow_ui.get_by_label("Clip high")).to_have_value("1.5")
    lab.type("2\n")
    expect(slow_ui.get_by_label("Clip low")).to_have_value("-2")
    wait_for_figures(slow_ui, 3, settled=True)
    (low, y), (high, _) = (centre(handle) for handle in slow_ui.locator(".qb-handle").all())
    lab.drag((high, y), (high - (high - low) / 4, y))
    wait_for_answers(slow_ui)
    assert lab.python(RANGES) == [pytest.approx((-1, 1), abs=0.05)]


def test_a_refused_switch_in_the_table_goes_back(lab, slow_ui):
    lab.python(run="bench.configure(max_opset=17, contrib_ops=False)")
    wait_for_figures(slow_ui, 1)
    switch = row(slow_ui, SIGNED).get_by_label("precision")
    switch.select_option("w8")
    switch.select_option("w4")
    expect(slow_ui.get_by_role("alert")).to_contain_text("opset")
    expect(switch).to_have_value("w8")
