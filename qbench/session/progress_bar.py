"""Progress on stderr, for work that takes more than a second."""

import sys
import time
from typing import Any, Self

from qbench.support.progress import Progress

_DELAY_S = 1.0


class ProgressBar:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show(self, progress: Progress) -> None:
        if time.monotonic() < self._start + _DELAY_S:
            return
        stage, done, total = progress
        if self._bar is None:
            from tqdm import tqdm

            # In a log, a bar that keeps redrawing itself is noise.
            interval = 0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 5
            options: dict[str, Any] = {
                "leave": False,
                "miniters": 0,
                "bar_format": "{desc}: {bar:20} {n_fmt}/{total_fmt}",
            }
            self._bar = tqdm(desc=stage, total=total or None, initial=done, mininterval=interval, **options)
        self._bar.desc, self._bar.total, self._bar.n = stage, total or None, done
        self._bar.last_print_n = done
        self._bar.update(0)
