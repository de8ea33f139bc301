"""A progress bar for work that takes more than a second, shown in a notebook's cell or else on stderr."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from qbench.support.progress import Progress

ShowProgress = Callable[[Progress], None]

_DELAY_S = 1.0
_REDRAW_S = 0.1
_LOG_REDRAW_S = 5  # in a log, a bar that keeps redrawing itself is noise


@contextmanager
def _terminal_bar(first: Progress) -> Iterator[ShowProgress]:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # or tqdm would leave a thread running

    def show(progress: Progress) -> None:
        bar.desc, bar.total, bar.n = progress.stage, progress.total or None, progress.done
        bar.last_print_n = progress.done
        bar.update(0)

    with Bar(
        desc=first.stage,
        total=first.total or None,
        initial=first.done,
        mininterval=_REDRAW_S if sys.stderr.isatty() else _LOG_REDRAW_S,
        miniters=0,
        leave=False,
        bar_format="{desc}: {bar:20} {n_fmt}/{total_fmt}",
    ) as bar:
        yield show


def _mime_bundle(progress: Progress) -> dict[str, str]:
    stage, done, total = progress
    count, extent = (f"{done}/{total}", f' value="{done}" max="{total}"') if total else (str(done), "")
    markup = f"{html.escape(stage)} <progress{extent}></progress> {count}"
    return {"text/html": markup, "text/plain": f"{stage}: {count}"}


@contextmanager
def _cell_bar(first: Progress) -> Iterator[ShowProgress]:
    """Show progress as an output of the cell, since Jupyter keeps a red band for stderr even once it is erased."""
    from IPython.display import display

    handle: Any = display(_mime_bundle(first), raw=True, display_id=True)  # type: ignore[no-untyped-call]
    drawn = time.monotonic()

    def show(progress: Progress) -> None:
        nonlocal drawn
        if time.monotonic() > drawn + _REDRAW_S:
            handle.update(_mime_bundle(progress), raw=True)
            drawn = time.monotonic()

    try:
        yield show
    finally:
        handle.update({"text/html": "", "text/plain": ""}, raw=True)


def _is_in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


@contextmanager
def progress_bar() -> Iterator[ShowProgress]:
    """Yield a function that shows progress. The bar appears after a second, and is erased when the block ends."""
    start, redraw = time.monotonic(), None

    def show(progress: Progress) -> None:
        nonlocal redraw
        if redraw:
            redraw(progress)
        elif time.monotonic() >= start + _DELAY_S:
            redraw = stack.enter_context(_cell_bar(progress) if _is_in_kernel() else _terminal_bar(progress))

    with ExitStack() as stack:
        yield show
