"""The static summary that a saved notebook shows in the workbench's place.

It is an output of its own, after the widget's. A live widget hides it, and it hides a dead widget.
"""

from html import escape

from IPython.display import DisplayHandle

from qbench.evaluation.comparison import figures, verdict_text
from qbench.session.live import State

_DEAD_WIDGET = ".jp-OutputArea-child:has(+ .jp-OutputArea-child .qb-summary):not(:has(.qb))"


class SavedFigures:
    """A cell output with the latest final figures as plain HTML, which stays readable without a kernel."""

    def __init__(self, widget_id: str) -> None:
        self._id = widget_id
        self._handle = DisplayHandle()  # type: ignore[no-untyped-call]
        self._bundle = self._bundle_of("qbench", [], "")
        self._is_shown = False

    def _bundle_of(self, title: str, rows: list[tuple[str, ...]], verdict: str) -> dict[str, str]:
        cells = ("".join(f'<td style="text-align: left">{escape(cell)}</td>' for cell in row) for row in rows)
        html = (
            f'<div class="qb-summary qb-summary-{self._id}"><b>{escape(title)}</b>'
            f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
            f"<p>{escape(verdict)}</p><p><i>Run this cell to open the workbench.</i></p></div>"
        )
        text = "\n".join([title, *("  ".join(row) for row in rows), verdict])
        return {
            "text/html": f"{html}<style>{_DEAD_WIDGET} {{display: none}}</style>",
            "text/plain": text.strip(),
        }

    def display(self) -> None:
        self._is_shown, shown = True, self._bundle
        self._handle.display(shown, raw=True)  # type: ignore[no-untyped-call]
        if shown is not self._bundle:  # figures came in meanwhile
            self._send()

    def _send(self) -> None:
        self._handle.update(self._bundle, raw=True)  # type: ignore[no-untyped-call]

    def follow(self, model: str, state: State) -> None:
        """Update the output from a new state, if that has final figures for the current recipe."""
        comparison = state.comparison
        if not comparison or not comparison.is_final or "comparison" in state.stale:
            return
        latency = None if "latency" in state.stale else state.latency
        rows: list[tuple[str, ...]] = [figure[:3] for figure in figures(comparison, latency)]
        scored = f", against the float model on {comparison.samples:,} samples" if comparison.samples else ""
        is_file = bool(state.candidate and state.candidate.file_name)
        title = f"{model}, on {comparison.samples:,} samples" if is_file else f"{model}, quantized{scored}"
        bundle = self._bundle_of(title, rows, verdict_text(comparison))
        if bundle != self._bundle:
            self._bundle = bundle
            if self._is_shown:
                self._send()
