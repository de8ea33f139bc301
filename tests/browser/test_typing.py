"""Typing, clicking and undoing at a person's speed, while the kernel's replies come late."""

import json

from playwright.sync_api import expect

from tests.browser.lab import (
    TOUR,
    centre,
    eventually,
    inspect,
    open_tab,
    press,
    row,
    type_over,
    wait_for_answers,
    wait_for_figures,
)

SIGNED = "/block1/project/conv/Conv"  # whose output has values on both sides of zero
RANGES = "dict(bench.recipe.ranges)"
FLOATS = "[rule.nodes for rule in bench.recipe.rules if rule.settings.get('precision') == 'float']"


def test_replies_leave_the_text_the_caret_and_the_focus_alone(lab, slow_ui):
    inspect(slow_ui, SIGNED)
    type_over(lab, slow_ui, "Clip low", "-3\t")
    wait_for_figures(slow_ui, 1, settled=True)
    lab.type("2\n")
    wait_for_answers(slow_ui)
    assert list(lab.python(RANGES).values()) == [(-3, 2)]

    # The replies to the first end arrive between the keys of the second, with the caret inside its text.
    type_over(lab, slow_ui, "Clip low", "-1.25\t1.5")
    lab.keys("ArrowLeft")
    lab.type("0625\n")
    wait_for_answers(slow_ui)
    assert list(lab.python(RANGES).values()) == [(-1.25, 1.06255)]
    expect(slow_ui.get_by_label("Clip low")).to_have_value("-1.25")
    expect(slow_ui.get_by_label("Clip high")).to_be_focused()


def test_forms_are_filled_in_one_go_and_sent_by_the_next_click(lab, slow_ui):
    press(slow_ui, "Auto-tune…")
    type_over(lab, slow_ui, "max_drop", "0.25\t0.125\t12.5\t0.75")
    lab.click(slow_ui.get_by_role("button", name="Only set the budget"))
    expect(slow_ui.get_by_role("dialog")).to_be_hidden()
    assert lab.python("tuple(dict(bench.recipe.budget).values())") == (0.25, 0.125, 12.5, 0.75)

    # The settings are typed before the inspector has heard of the row that was clicked.
    open_tab(slow_ui, "Settings")
    slow_ui.get_by_label("percentile", exact=True).wait_for()
    row(slow_ui, SIGNED).locator(".qb-name").click()
    type_over(lab, slow_ui, "percentile", "99.125\n")
    wait_for_answers(slow_ui)
    assert lab.python("[(rule.nodes, rule.settings['percentile']) for rule in bench.recipe.rules]") == [
        ((SIGNED,), 99.125)
    ]


def test_the_keys_stay_alive_after_every_button(lab, slow_ui):
    inspect(slow_ui, SIGNED)
    type_over(lab, slow_ui, "Clip high", "2\n")
    for label in ("Undo", "Redo", "Reset"):  # each of these disables itself
        wait_for_answers(slow_ui)
        press(slow_ui, label)
    wait_for_answers(slow_ui)
    lab.keys("Control+z")
    wait_for_answers(slow_ui)
    assert [high for _, high in lab.python(RANGES).values()] == [2]

    press(slow_ui, "Diagnose")  # which its result replaces
    expect(slow_ui.locator(".qb-diagnosis")).not_to_contain_text("Diagnose")
    lab.keys("Control+z")
    wait_for_answers(slow_ui)
    assert lab.python(RANGES) == {}

    press(slow_ui, "Sensitivity")
    worst = eventually(lambda: lab.python("[harm.name for harm in bench.session.harms[:1]]"))
    expect(row(slow_ui, *worst)).to_have_attribute("aria-selected", "true")
    lab.keys("f")
    wait_for_answers(slow_ui)
    assert lab.python(FLOATS) == [tuple(worst)]


def test_undo_and_save_reach_what_the_user_is_working_on(lab, slow_ui):
    def cell_text():
        return lab.notebook("return notebook.content.activeCell.model.sharedModel.getSource()")

    inspect(slow_ui, SIGNED)
    type_over(lab, slow_ui, "Filter", "project")
    type_over(lab, slow_ui, "Clip high", "2\n7")
    lab.keys("Control+z")  # takes back the typing
    wait_for_answers(slow_ui)
    expect(slow_ui.get_by_label("Clip high")).to_have_value("2")
    lab.keys("Control+z", "Control+z")  # takes back the edit, and then has nothing left to undo
    wait_for_answers(slow_ui)
    assert lab.python(RANGES) == {}
    expect(slow_ui.get_by_label("Filter")).to_have_value("project")

    lab.keys("Control+y")
    open_tab(slow_ui, "Export")
    type_over(lab, slow_ui, "model file", "a.onnx\n")
    lab.keys("Control+z", "Control+z")  # a path is no part of the recipe, so this stays in its field
    wait_for_answers(slow_ui)
    expect(slow_ui.get_by_label("model file")).to_have_value("fashion-int8.onnx")
    assert len(lab.python(RANGES)) == 1
    press(slow_ui, "Undo")
    open_tab(slow_ui, "Nodes")

    lab.page.locator(".jp-mod-active .cm-line").last.click()
    lab.type(" # 1")
    typed = cell_text()
    wait_for_figures(slow_ui, 4, settled=True)
    slow_ui.scroll_into_view_if_needed()
    x, y = centre(slow_ui.locator(".qb-handle").last)
    lab.drag((x, y), (x - 40, y))
    wait_for_answers(slow_ui)
    assert len(lab.python(RANGES)) == 1
    lab.keys("Control+z")
    wait_for_answers(slow_ui)
    assert (lab.python(RANGES), cell_text()) == ({}, typed)

    inspect(slow_ui, SIGNED)
    lab.keys("Control+s")
    eventually(lambda: json.dumps(typed.splitlines()[-1]) in (lab.folder / TOUR.name).read_text("utf-8"))

    lab.keys("f")
    open_tab(slow_ui, "Graph")
    slow_ui.frame_locator("iframe").locator(f"[id='node-name-{SIGNED}'] .node-item-type").click()
    assert lab.python(FLOATS) == [(SIGNED,)]
    lab.keys("Control+z")
    eventually(lambda: lab.python(FLOATS) == [])


def test_keys_stay_in_the_workbench_where_shortcuts_run_first_as_in_notebook_7(lab, slow_ui):
    lab.page.evaluate(
        """() => document.addEventListener("keydown", (event) => jupyterapp.commands.processKeydownEvent(event),
            { capture: true, signal: (window.capturing = new AbortController()).signal })"""
    )
    try:
        cells = lab.notebook("return notebook.content.widgets.length")
        inspect(slow_ui, SIGNED)
        lab.keys("x", "f", "Control+z")
        wait_for_figures(slow_ui, 2)
        assert lab.notebook("return notebook.content.widgets.length") == cells
        assert lab.python(FLOATS) == []
    finally:
        lab.page.evaluate("capturing.abort()")
