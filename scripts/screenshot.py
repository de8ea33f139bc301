"""Photograph the workbench on the demo, in a real JupyterLab. It needs Chromium and the `test` extra."""

import argparse
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.browser.lab import open_lab, open_tab, press, wait_for_figures  # noqa: E402

OPEN_LOADER = "import qbench\n\nbench = qbench.Workbench()\nbench"


def start_working(ui) -> None:
    """Set the most harmful node to float, and diagnose the next."""
    wait_for_figures(ui)
    press(ui, "Sensitivity")
    expect(ui.locator(".qb-table.qb-has-harm")).to_be_visible()
    expect(ui.get_by_role("button", name="Sensitivity")).to_be_enabled()
    rows = ui.locator(".qb-tbody .qb-tr")
    rows.nth(0).get_by_label("precision").select_option("float")
    wait_for_figures(ui, 1, settled=True)
    rows.nth(1).locator(".qb-name").click()
    press(ui, "Diagnose")
    expect(ui.locator(".qb-diagnosis")).not_to_contain_text("Diagnose")


def every_view(lab, folder: Path) -> None:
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
    parser.add_argument("--every-view", type=Path, metavar="FOLDER", help="write each view in both themes")
    folder = parser.parse_args().every_view
    with tempfile.TemporaryDirectory() as home, open_lab(Path(home), scale=1 if folder else 1.5) as lab:
        if folder:
            every_view(lab, folder)
            return
        lab.command("application:toggle-left-area")
        ui = lab.run_cell("import qbench\n\nqbench.Workbench(qbench.demo.MODEL, qbench.demo.samples())")
        start_working(ui)
        lab.page.mouse.move(0, 0)
        lab.page.wait_for_timeout(500)
        ui.screenshot(path=ROOT / "docs/images/workbench.png")


if __name__ == "__main__":
    main()
