"""Take the docs' pictures of the workbench, in a real JupyterLab. It needs Chromium and the `test` extra.

The models and the photos are those that docs/benchmarks.md describes. The pictures show measured latencies, so run it
on an idle machine.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Locator, expect

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs/images"
sys.path.insert(0, str(ROOT))

from tests.browser.lab import Lab, open_lab, open_tab, press, wait_for_figures  # noqa: E402

OPEN_LOADER = "import qbench\n\nbench = qbench.Workbench()\nbench"
OPEN_CLASSIFIER = """import qbench

photos = qbench.images({photos!r}, labels=lambda path: int(path.name[:4]), resize=256, crop=224, mean="imagenet")
qbench.Workbench({model!r}, photos)"""


def rank_nodes(ui: Locator) -> None:
    """Run the sensitivity analysis, which sorts the table by harm and selects the worst node."""
    press(ui, "Sensitivity")
    expect(ui.locator(".qb-table.qb-has-harm")).to_be_visible()
    expect(ui.get_by_role("button", name="Sensitivity")).to_be_enabled()


def diagnose(ui: Locator) -> None:
    press(ui, "Diagnose")
    expect(ui.locator(".qb-diagnosis")).not_to_contain_text("Diagnose")


def tune(ui: Locator) -> None:
    """Tune an unedited workbench to the default budget, which opens the Trade-off view."""
    press(ui, "Auto-tune…")
    press(ui, "Start")
    wait_for_figures(ui, 1, settled=True)
    expect(ui.get_by_role("button", name="Auto-tune…")).to_be_enabled()


def start_working(ui: Locator) -> None:
    """Set the most harmful node to float, and diagnose the next."""
    wait_for_figures(ui)
    rank_nodes(ui)
    rows = ui.locator(".qb-tbody .qb-tr")
    rows.nth(0).get_by_label("precision").select_option("float")
    wait_for_figures(ui, 1, settled=True)
    rows.nth(1).locator(".qb-name").click()
    diagnose(ui)


def open_classifier(lab: Lab, model: Path, photos: Path) -> Locator:
    lab.command("application:toggle-left-area")
    ui = lab.run_cell(OPEN_CLASSIFIER.format(model=str(model.resolve()), photos=str(photos.resolve())))
    wait_for_figures(ui, settled=True)
    return ui


def save_picture(ui: Locator, name: str) -> None:
    ui.page.mouse.move(0, 0)
    ui.page.wait_for_timeout(2000)
    expect(ui).not_to_contain_text("Scoring recipes")
    ui.screenshot(path=IMAGES / f"{name}.png")


def tuned_model(ui: Locator) -> None:
    """Take the README's picture: the nodes of a tuned model, ranked by harm."""
    tune(ui)
    rank_nodes(ui)
    save_picture(ui, "workbench")


def rescue(ui: Locator) -> None:
    """Take the guide's pictures of a model that collapses: its diagnosis, its ranges, and its tuned recipe."""
    rank_nodes(ui)
    diagnose(ui)
    save_picture(ui, "rescue-diagnosis")
    open_tab(ui, "Ranges")
    save_picture(ui, "rescue-ranges")
    tune(ui)
    save_picture(ui, "rescue-tuned")


def every_view(lab: Lab, folder: Path) -> None:
    """Photograph each view of the demo, in both themes."""

    def shoot(name: str) -> None:
        lab.page.wait_for_timeout(400)
        ui.screenshot(path=folder / f"{theme.lower()}-{name.lower()}.png")

    folder.mkdir(parents=True, exist_ok=True)
    for theme in ("Light", "Dark"):
        lab.set_theme(theme)
        ui = lab.run_cell(OPEN_LOADER)
        press(ui, "Use the demo")
        expect(ui).to_contain_text("with labels")
        shoot("loader")
        press(ui, "Open")
        start_working(ui)
        shoot("nodes")
        for tab, section in (("Graph", "Weights"), ("Ranges", "Settings")):
            open_tab(ui, tab)
            open_tab(ui, section)
            expect(ui.locator(".qb-graph-status")).to_be_hidden()
            lab.page.wait_for_timeout(2000)
            shoot(tab)
        open_tab(ui, "Samples")
        shoot("samples")
        open_tab(ui, "Trade-off")
        for number in (1, 2):
            ui.get_by_label(f"Compare {number}").click()
        shoot("tradeoff")
        open_tab(ui, "Export")
        press(ui, "Export model")
        expect(ui.locator(".qb-result")).to_be_visible()
        shoot("export")
        (lab.folder / "fashion-int8.onnx").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="an ImageNet classifier, such as MODELS/resnet18.onnx")
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of photos whose names start with their class")
    parser.add_argument("--rescue", action="store_true", help="take the guide's pictures of a model that collapses")
    parser.add_argument("--every-view", type=Path, metavar="FOLDER", help="write each view of the demo in both themes")
    given = parser.parse_args()
    if not (given.photos or given.every_view):
        parser.error("give a model and a folder of photos, or --every-view")
    with tempfile.TemporaryDirectory() as home, open_lab(Path(home), scale=1 if given.every_view else 1.5) as lab:
        if given.every_view:
            every_view(lab, given.every_view)
        elif given.rescue:
            rescue(open_classifier(lab, given.model, given.photos))
        else:
            tuned_model(open_classifier(lab, given.model, given.photos))


if __name__ == "__main__":
    main()
