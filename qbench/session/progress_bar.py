"""Progress of work that takes more than a second: in a notebook's cell, or else on stderr."""

import html
import sys
import time
from typing import Any, Self

from qbench.support.progress import Progress

_DELAY_S = 1.0
_REDRAW_S = 0.1
_LOG_REDRAW_S = 5  # in a log, a bar that keeps redrawing itself is noise


class _TerminalBar:
    def __init__(self, first: Progress) -> None:
        from tqdm import tqdm

        class Bar(tqdm):  # type: ignore[type-arg]
            monitor_interval = 0  # or tqdm would leave a thread running

        self._bar = Bar(
            desc=first.stage,
            total=first.total or None,
            initial=first.done,
            mininterval=_REDRAW_S if sys.stderr.isatty() else _LOG_REDRAW_S,
            miniters=0,
            leave=False,
            bar_format="{desc}: {bar:20} {n_fmt}/{total_fmt}",
        )

    def show(self, progress: Progress) -> None:
        bar = self._bar
        bar.desc, bar.total, bar.n = progress.stage, progress.total or None, progress.done
        bar.last_print_n = progress.done
        bar.update(0)

    def close(self) -> None:
        self._bar.close()


class _CellBar:
    """An output of its own, since Jupyter keeps a red band for whatever went to stderr, even once it is erased."""

    def __init__(self, first: Progress) -> None:
        from IPython.display import DisplayHandle

        handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
        handle.display(self._bundle(first), raw=True)
        self._handle, self._drawn = handle, time.monotonic()

    @staticmethod
    def _bundle(progress: Progress) -> dict[str, str]:
        stage, done, total = progress
        count, extent = (f"{done}/{total}", f' value="{done}" max="{total}"') if total else (str(done), "")
        markup = f"{html.escape(stage)} <progress{extent}></progress> {count}"
        return {"text/html": markup, "text/plain": f"{stage}: {count}"}

    def show(self, progress: Progress) -> None:
        if time.monotonic() > self._drawn + _REDRAW_S:
            self._handle.update(self._bundle(progress), raw=True)
            self._drawn = time.monotonic()

    def close(self) -> None:
        self._handle.update({"text/html": "", "text/plain": ""}, raw=True)


def _is_in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class ProgressBar:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._bar: _TerminalBar | _CellBar | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.close()

    def show(self, progress: Progress) -> None:
        if self._bar:
            self._bar.show(progress)
        elif time.monotonic() >= self._start + _DELAY_S:
            self._bar = _CellBar(progress) if _is_in_kernel() else _TerminalBar(progress)
