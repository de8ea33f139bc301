"""Edits reach the nodes that the user chose and can see, and no others. The kernel's replies come late."""

from playwright.sync_api import expect

from tests.browser.lab import eventually, inspect, names_in, open_tab, press, row, type_over, wait_for_answers

STEM = "/stem/conv/Conv"
EDITED = "[name for rule in bench.recipe.rules for name in rule.nodes], bench.recipe.defaults.precision"


def edited(lab, ui):
    """Return the nodes that were edited, and undo that."""
    wait_for_answers(ui)
    names, default = lab.python(EDITED)
    lab.python(run="bench.undo()")
    assert default == "auto"
    return names


def test_a_filter_keeps_edits_from_the_nodes_that_it_hides(lab, slow_ui):
    type_over(lab, slow_ui, "Filter", "project")
    ticked = names_in(slow_ui)[:2]
    for name in ticked:
        lab.click(row(slow_ui, name).get_by_role("checkbox"))
    lab.keys("f")
    assert edited(lab, slow_ui) == ticked == lab.python("bench.selection")

    type_over(lab, slow_ui, "Filter", "")
    lab.keys("ArrowDown", "Control+a", "/")
    lab.type("gemm")
    lab.keys("ArrowDown", "f")
    assert edited(lab, slow_ui) == lab.python("list(bench.nodes().query('op == \"Gemm\"').index)")

    # A selection from elsewhere stays whole, and the table says how much of it is hidden.
    lab.python(run=f"bench.selection = {STEM!r}")
    expect(slow_ui.locator(".qb-table-foot")).to_contain_text("Show 1 hidden")
    lab.keys("f")
    assert edited(lab, slow_ui) == []
    press(slow_ui, "Show 1 hidden")
    lab.keys("f")
    assert edited(lab, slow_ui) == [STEM]


def test_scopes_select_what_their_rows_stand_for(lab, slow_ui):
    slow_ui.get_by_label("Group").select_option("Scope, 1 level")
    lab.click(row(slow_ui, "/block2").locator(".qb-name"))
    lab.keys("f")
    assert edited(lab, slow_ui) == lab.python("list(bench.nodes().filter(like='/block2/', axis=0).index)")

    lab.click(row(slow_ui, "/block1").locator(".qb-name"))
    names = names_in(slow_ui)
    last, first = names[names.index("/block2") - 1], names[names.index("/block2") + 1]
    row(slow_ui, last).locator(".qb-name").click()
    row(slow_ui, first).locator(".qb-name").click(modifiers=["Shift"])
    lab.keys("f")
    assert edited(lab, slow_ui) == [last, first]

    # A scope's arrow selects nothing, and folding leaves no selected node out of sight.
    lab.click(row(slow_ui, "/block1").locator(".qb-twisty"))
    lab.keys("f")
    assert edited(lab, slow_ui) == [first]


def test_looking_around_leaves_the_selection_alone(lab, slow_ui):
    inspect(slow_ui, STEM)
    lab.keys(*["Shift+ArrowDown"] * 4)
    chosen = names_in(slow_ui)[:5]
    open_tab(slow_ui, "Graph")
    expect(slow_ui.frame_locator("iframe").locator(f"[id='node-name-{chosen[-1]}']")).to_be_in_viewport()
    open_tab(slow_ui, "Nodes")
    wait_for_answers(slow_ui)
    assert lab.python("bench.selection") == chosen

    # Sensitivity selects the worst node, unless the user has chosen another since.
    hold = "lambda *given, run=bench.session.sensitivity, **more: gate.wait() and run(*given, **more)"
    lab.python(run=f"import threading; gate = threading.Event(); bench.session.sensitivity = {hold}")
    press(slow_ui, "Sensitivity")
    inspect(slow_ui, chosen[1])
    lab.python(run="gate.set()")
    eventually(lambda: lab.python("len(bench.session.harms)"))
    expect(slow_ui.get_by_role("button", name="Sensitivity")).to_be_enabled()
    assert lab.python("bench.selection") == [chosen[1]]
