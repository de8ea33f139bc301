"""After any run of clicks and keys that does not wait for the kernel, the screen equals the recipe."""

import json
import os
import random

import pytest
from playwright.sync_api import expect

from tests.browser.lab import figure, open_tab, wait_for_answers, wait_for_figures

WALKS = int(os.environ.get("QBENCH_WALKS", 1))
ROUNDS, STEPS = 3, 25

KEYS = ("ArrowDown", "ArrowUp", "Shift+ArrowDown", "Shift+ArrowUp", "ArrowLeft", "ArrowRight", "End", "Space")
EDIT_KEYS = ("f", "f", "q", "a", "Control+z", "Control+Shift+z", "Escape")
ENTRIES = ("-2", "1.5", "0", "99.5", "13", "21", "", "0,5", "x")
FILTERS = ("", "", "conv", "block2", "float", "relu")
CLICKED = (
    ".qb-tbody .qb-name",
    ".qb-tbody .qb-check, .qb-twisty",
    ".qb-thead .qb-cell",
    ".qb-inspector [role=tab]",
    ".qb-field [type=checkbox]",
    ".qb-range button, .qb-revert, .qb-table-foot button, .qb-export summary",
    ".qb-actions [title^=Go]",
    ".qb-main [role=tab]:is([title^='Every node'], [title^=Write])",
)
TYPED_IN = ".qb-range input, .qb-field .qb-input:is(input)"

# Return a point that a click would reach, in one of the elements that a selector finds, or null.
AIM = """(root, [selector, share]) => {
    const points = [...root.querySelectorAll(selector)].flatMap((element) => {
        const { x, y, width, height } = element.getBoundingClientRect();
        const point = [x + width / 2, y + height / 2];
        return element.contains(document.elementFromPoint(...point)) ? [point] : [];
    });
    return points[Math.floor(share * points.length)] ?? null;
}"""
PICK = """(root, [share, choice]) => {
    const menus = [...root.querySelectorAll("select:enabled")].filter((menu) => menu.checkVisibility());
    const menu = menus[Math.floor(share * menus.length)];
    if (!menu) return;
    menu.focus();
    menu.selectedIndex = Math.floor(choice * menu.length);
    menu.dispatchEvent(new Event("change", { bubbles: true }));
}"""
ROWS = """(rows) => rows.filter((row) => !row.ariaExpanded)
    .map((row) => [row.dataset.name, row.querySelector("select").value, row.querySelector("input").checked])"""
FIELDS = """(fields) => Object.fromEntries(fields
    .filter((field) => field.ariaInvalid === "false")
    .map(({ ariaLabel, type, value, checked, indeterminate }) =>
        [ariaLabel, type !== "checkbox" ? value : indeterminate ? "" : checked]))"""
TRUTH = """
from qbench.quantization.activations import tensors_sharing_qparams
from qbench.recipe.selection import resolve
from qbench.recipe.targets import TARGETS

def settings_of(nodes):
    choices = resolve(bench.recipe, bench.session.baseline.graph, TARGETS[bench.recipe.target].forced)
    return [dict(choices[name].settings) for name in nodes]

def ranges_of(tensor):
    sharers = tensors_sharing_qparams(bench.session.baseline.planner.outline(bench.recipe), tensor)
    return [limits for name, limits in bench.recipe.ranges.items() if name in sharers]
"""


def take_a_step(lab, ui, rng):
    page = lab.page

    def aim(selector):
        return ui.evaluate(AIM, [selector, rng.random()])

    move = rng.choice(("click", "click", "click", "key", "edit", "type", "type", "filter", "pick", "drag"))
    if move == "click" and (point := aim(rng.choice(CLICKED))):
        box = ui.bounding_box()
        position, modifiers = {"x": point[0] - box["x"], "y": point[1] - box["y"]}, ([], [], ["Shift"], ["Control"])
        ui.click(position=position, modifiers=rng.choice(modifiers), force=True)
    elif move in ("key", "edit"):
        lab.keys(rng.choice(KEYS if move == "key" else EDIT_KEYS))
    elif move in ("type", "filter") and (point := aim(TYPED_IN if move == "type" else ".qb-filter")):
        page.mouse.click(*point, click_count=3)
        lab.keys("Backspace")
        lab.type(rng.choice(ENTRIES) + rng.choice(("\n", "\t", "")) if move == "type" else rng.choice(FILTERS))
        lab.keys(*["ArrowDown"] * (move == "filter"))
    elif move == "pick":
        ui.evaluate(PICK, [rng.random(), rng.random()])
    elif move == "drag" and (point := aim(".qb-handle")):
        lab.drag(point, (point[0] + rng.randint(-60, 60), point[1]))


def as_shown(value, shown):
    """Tell whether a field's content stands for a value."""
    if isinstance(shown, bool) or isinstance(value, str):
        return shown == value
    if isinstance(value, bool):
        return shown == ("on" if value else "off")
    return (json.loads(shown) if shown else None) == (value or None if isinstance(value, dict) else value)


def fields_in(ui, place):
    return ui.locator(f"{place} :is(input, select)[aria-invalid]").evaluate_all(FIELDS)


def look_at(ui, tab):
    open_tab(ui, tab)
    wait_for_answers(ui)


def check_the_screen(lab, ui):
    look_at(ui, "Export")
    wait_for_figures(ui, lab.python("bench.session.live.state.revision"))
    assert figure(ui, "KL").inner_text() == f"{lab.python('bench.compare().kl'):.3g}"
    undo = ui.get_by_role("button", name="Undo")
    expect(undo).to_be_enabled(enabled=lab.python("bench.session.history.can_move(-1)"))
    options = lab.python("(recipe := bench.recipe.model_dump(mode='json')) | recipe['timing'] | recipe")
    for name, shown in fields_in(ui, ".qb-export .qb-field").items():
        assert as_shown(options[name], shown), name

    look_at(ui, "Nodes")
    precisions, selection = lab.python("bench.nodes().precision.to_dict(), bench.selection")
    rows = ui.locator(".qb-tbody .qb-tr").evaluate_all(ROWS)
    assert rows == [[name, precisions[name], name in selection] for name, *_ in rows]

    look_at(ui, "Settings")
    settings = lab.python(f"settings_of({selection or [ui.locator('.qb-inspector').get_attribute('data-node')]})")
    for name, shown in fields_in(ui, ".qb-settings").items():
        values = {one[name] for one in settings}
        assert as_shown(*values, shown) if len(values) == 1 else shown == "", name

    look_at(ui, "Activation")
    tensor = ui.get_by_label("Tensor", exact=True).get_attribute("title")
    for limits in lab.python(f"ranges_of({tensor!r})"):
        is_symmetric = "±" in "".join(ui.locator(".qb-range").all_inner_texts())
        wanted = [sign * max(map(abs, limits)) for sign in (-1, 1)] if is_symmetric else limits
        for name, shown in fields_in(ui, ".qb-range").items():
            assert float(shown) == wanted[name == "Clip high"]


@pytest.mark.parametrize("seed", range(WALKS))
def test_a_random_walk_ends_with_the_screen_equal_to_the_recipe(lab, slow_ui, seed):
    rng = random.Random(seed)
    lab.python(run=TRUTH)
    slow_ui.focus()
    for _ in range(ROUNDS):
        for _ in range(STEPS):
            take_a_step(lab, slow_ui, rng)
            assert slow_ui.evaluate("(root) => root.contains(document.activeElement)")
        check_the_screen(lab, slow_ui)
    assert lab.python("bench.session.live.state.revision") > 0
