"""The node table."""

from playwright.sync_api import expect

from tests.browser.lab import eventually, figure, names_in, press, row, type_into, wait_for_figures

EXPAND, DEPTHWISE, PROJECT = (f"/block1/{part}/conv/Conv" for part in ("expand", "depthwise", "project"))
SET_TO_FLOAT = "list(bench.nodes().query('reason == \"set to float\"').index)"


def test_filter_and_sort(lab, ui):
    wait_for_figures(ui, settled=True)
    type_into(ui, "Filter", "block1/*/conv qlinear")
    assert names_in(ui) == [EXPAND, DEPTHWISE, PROJECT]

    ui.get_by_role("columnheader", name="SQNR").click()
    worst_first = lab.python(f"list(bench.nodes().sqnr_db[{[EXPAND, DEPTHWISE, PROJECT]}].sort_values().index)")
    assert names_in(ui) == worst_first
    ui.get_by_role("columnheader", name="SQNR").click()
    assert names_in(ui) == worst_first[::-1]

    sqnr = lab.python(f"float(bench.nodes().sqnr_db[{EXPAND!r}])")
    milliseconds = lab.python(f"bench.session.live.state.node_ms[{EXPAND!r}]")
    assert row(ui, EXPAND).locator(".qb-sqnr").inner_text() == f"{sqnr:.1f}"
    assert abs(float(row(ui, EXPAND).locator(".qb-ms").inner_text()) - milliseconds) < 0.06


def test_a_bulk_edit_is_one_undo_step_and_leaves_what_cannot_follow(lab, ui):
    row(ui, EXPAND).locator(".qb-name").click()
    row(ui, DEPTHWISE).locator(".qb-name").click(modifiers=["Shift"])
    row(ui, PROJECT).get_by_role("checkbox").click()
    eventually(lambda: lab.python("bench.selection") == [EXPAND, "/block1/act/Relu", DEPTHWISE, PROJECT])

    ui.get_by_label("Set the selected nodes").select_option("w8")
    wait_for_figures(ui, 1)
    expect(ui.get_by_role("alert")).to_contain_text("1 of the 4 nodes cannot be w8")
    assert lab.python("list(bench.nodes().query('precision == \"w8\"').index)") == [
        EXPAND,
        DEPTHWISE,
        PROJECT,
    ]
    press(ui, "Undo")
    wait_for_figures(ui, 2)
    assert lab.python("bench.recipe.rules") == ()


def test_selecting_every_node_edits_the_defaults(lab, ui):
    ui.get_by_label("Select all").click()
    ui.get_by_label("Set the selected nodes").select_option("w4")
    wait_for_figures(ui, 1)
    assert lab.python("bench.recipe.defaults.precision, bench.recipe.rules") == ("w4", ())


def test_the_keyboard_edits_nodes_and_not_the_notebook(lab, ui):
    cells = lab.notebook("return notebook.content.widgets.length")
    row(ui, "/block1/act/Relu").locator(".qb-name").click()
    for key in ("ArrowDown", "f"):
        lab.page.keyboard.press(key)
    wait_for_figures(ui, 1)
    assert lab.python(SET_TO_FLOAT) == [DEPTHWISE]
    lab.page.keyboard.press("a")  # to the notebook, this inserts a cell
    wait_for_figures(ui, 2)
    assert lab.python(SET_TO_FLOAT) == []
    lab.page.keyboard.press("Control+z")
    wait_for_figures(ui, 3)
    assert lab.python(SET_TO_FLOAT) == [DEPTHWISE]
    for place in (ui.get_by_role("grid"), ui.get_by_role("tab", name="Nodes"), ui.get_by_label("Group")):
        for key in ("b", "x", "ArrowRight", "Shift+Enter"):
            place.press(key)
        expect(place).to_be_focused()
    assert lab.notebook("return notebook.content.widgets.length") == cells


def test_a_scope_is_edited_as_a_whole(lab, ui):
    ui.get_by_label("Group").select_option("Scope, 1 level")
    assert names_in(ui)[:3] == ["/stem", "/stem_act", "/block1"]
    row(ui, "/block1").get_by_label("precision").select_option("float")
    wait_for_figures(ui, 1)
    assert lab.python("set(bench.nodes().filter(like='/block1/', axis=0).precision)") == {"float"}
    row(ui, "/block1").locator(".qb-name").click()
    expect(row(ui, DEPTHWISE).get_by_label("precision")).to_have_value("float")


def test_a_change_in_a_cell_shows(lab, ui):
    lab.python(run=f"bench.set({PROJECT!r}, precision='w4'); bench.selection = {PROJECT!r}")
    wait_for_figures(ui, 1)
    expect(row(ui, PROJECT).get_by_label("precision")).to_have_value("w4")
    expect(ui.locator(".qb-inspector")).to_have_attribute("data-node", PROJECT)


def test_rapid_edits_end_on_the_last_recipes_figures(lab, ui):
    for precision in ("float", "w8", "w4", "fp16") * 2:
        for name in (EXPAND, PROJECT):
            row(ui, name).get_by_label("precision").select_option(precision)
    wait_for_figures(ui, 16)
    assert lab.python('list(bench.nodes().query(\'precision == "fp16" and op == "Conv"\').index)') == [
        EXPAND,
        PROJECT,
    ]
    assert figure(ui, "KL").inner_text() == f"{lab.python('bench.compare().kl'):.3g}"
