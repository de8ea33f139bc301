"""The offer to resume, and what comes back with it."""

import contextlib

from playwright.sync_api import expect

from tests.browser.lab import eventually, figure, open_tab, press, row, wait_for_figures
from tests.example_files import WRITERS

NODE = "/stem/conv/Conv"
OPEN = "import qbench\nbench = qbench.Workbench({})\nbench"
HAND = """qbench.demo.MODEL, qbench.images("photos", mean=0, std=1, resize=32), metric="top5\""""
OTHER = """qbench.demo.MODEL, qbench.images("photos", mean=0.5, std=0.5)"""


def saved_files(lab):
    return sorted(path.name for path in lab.home.glob("state/qbench/*/*.json"))


def test_work_by_hand_outlasts_scripted_runs_and_comes_back_whole(lab):
    with contextlib.chdir(lab.folder):
        WRITERS["photos"]("photos")
    ui = lab.run_cell(OPEN.format(HAND))
    wait_for_figures(ui)
    row(ui, NODE).get_by_label("precision").select_option("float")
    wait_for_figures(ui, 1)
    kl, recipe = figure(ui, "KL").inner_text(), lab.python("bench.recipe.to_json()")

    for _ in range(6):
        before = saved_files(lab)
        lab.python(run="bench.close()")
        ui = lab.run_cell(OPEN.format(OTHER))
        lab.python(run="bench.set(op='Gemm', precision='float')")
        eventually(lambda before=before: saved_files(lab) != before)
    wait_for_figures(ui, 1)
    offer = ui.locator(".qb-resume")
    expect(offer).to_contain_text(f"by hand · {NODE}: precision float · metric top5 · grey images")
    press(ui, "Not now")
    expect(offer).to_be_hidden()
    open_tab(ui, "Graph")
    press(ui, "Saved work")
    press(ui, "Resume")

    wait_for_figures(ui, 0)
    expect(figure(ui, "KL")).to_have_text(kl)
    assert lab.python("bench.recipe.to_json(), bench.compare().metric_name") == (recipe, "top-5")
    open_tab(ui, "Export")
    expect(ui.locator(".qb-code")).to_contain_text("recipe=recipe")
    open_tab(ui, "Nodes")
    row(ui, NODE).get_by_label("precision").select_option("w8a8")
    wait_for_figures(ui, 1)
