"""From a click to its drawing in a real browser, on ResNet-50 and on a graph of 2,000 nodes."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import suite
from synthetic import write_long_model

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.browser.lab import figure, open_lab, row, wait_for_figures

TRIES = 12
RAPID_EDITS = 20

# From the browser's own time of the event, until the frame that shows the result has been painted.
STOPWATCH = """([event, wanted]) => {
    window.stopwatch = new Promise((resolve) => addEventListener(event, ({ timeStamp }) => {
        const observer = new MutationObserver(() => {
            if (!document.querySelector(wanted)) return;
            observer.disconnect();
            requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - timeStamp)));
        });
        observer.observe(document.querySelector(".qb"), { attributes: true, subtree: true });
    }, { capture: true, once: true }));
}"""

# The exported file shares no cache with the live figures. Export itself scores it on other samples than they rest on.
SCORE_EXPORTED_FILE = """
session, path = bench.session, bench.export("out.onnx").path
exported = session.call(
    lambda job: session.evaluator.compare_whole(session.candidate(bench.recipe, job), path, session.live_samples, job)
)
"""


def timed(page, event, wanted, action) -> float:
    page.evaluate(STOPWATCH, [event, wanted])
    action()
    return page.evaluate("stopwatch")


def spread(milliseconds) -> str:
    return f"{statistics.median(milliseconds):.0f} ms (worst {max(milliseconds):.0f})"


def measure(lab, label: str, opening: str) -> None:
    page, ui = lab.page, lab.run_cell(f"import qbench\n{opening}\nbench")
    wait_for_figures(ui, settled=True)
    rows = lab.python("[(row.name, row.multiply_adds) for row in bench.session.live.state.nodes]")
    places = {name: place for place, (name, work) in enumerate(rows) if work}
    layers = list(places)

    def evenly(count: int, start: int = 0) -> list[str]:
        return [layers[index] for index in np.linspace(start, len(layers) - 1, count).astype(int)]

    def scrolled_to(name: str):
        ui.locator(".qb-table").evaluate("(table, place) => table.scrollTo(0, 24 * place - 100)", places[name])
        return row(ui, name)

    def select(name: str) -> float:
        drawn = f".qb-inspector[data-node='{name}']"
        return timed(page, "click", drawn, scrolled_to(name).locator(".qb-name").click)

    def switch(name: str, precision: str) -> None:
        scrolled_to(name).get_by_label("precision").select_option(precision)

    selections = [select(name) for name in evenly(TRIES, start=1)]
    first_figures, busy_selections, revision = [], [], 0
    for name in evenly(TRIES):
        revision += 1
        is_new = f".qb-strip[data-revision='{revision}']:not([data-phase=stale])"
        first_figures.append(timed(page, "change", is_new, lambda name=name: switch(name, "float")))
        busy_selections.append(select(name))
        wait_for_figures(ui, revision)
        page.wait_for_timeout(300 * (revision % 4))  # so that edits land in each stage of the background work

    for name in (edited := evenly(RAPID_EDITS, start=1)):
        switch(name, "w8")
    wait_for_figures(ui, revision + RAPID_EDITS, settled=True)
    kept = lab.python(f"sum(bench.session.live.state.candidate.nodes[n].precision == 'w8' for n in {edited})")
    exported = lab.python("exported.sqnr_db", run=SCORE_EXPORTED_FILE)
    is_current = figure(ui, "SQNR").inner_text() == f"{exported:.1f} dB"
    rapid = f"{kept} of {RAPID_EDITS} kept, figures {'current' if is_current else 'STALE'}"
    suite.print_row(label, *map(spread, (selections, busy_selections, first_figures)), rapid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder with resnet50.onnx")
    parser.add_argument("data", type=Path, help="the folder with photos/")
    parser.add_argument("--only", choices=("resnet50", "long"))
    given = parser.parse_args()
    folders = ", ".join(f"suite.Path({str(path.resolve())!r})" for path in (given.models, given.data))
    openings = {
        "resnet50": f"import sys; sys.path.append({str(Path(__file__).resolve().parent)!r}); import suite\n"
        f"bench = suite.load_case('resnet50', {folders}, validation=128).bench()",
        "long": "bench = qbench.Workbench('long.onnx', 'calibration.npy', 'validation.npy')",
    }
    suite.print_header("model", "selection", "selection while scoring", "first new figure", "20 rapid edits")
    with tempfile.TemporaryDirectory() as home, open_lab(Path(home)) as lab:
        write_long_model(lab.folder)
        for name, label in (("resnet50", "ResNet-50"), ("long", "2,000 nodes")):
            if given.only in (None, name):
                measure(lab, label, openings[name])


if __name__ == "__main__":
    main()
