"""What the Dask worker that is running this, if there is one, says of itself."""

import contextlib
import sys
from typing import Any


def _worker() -> Any:
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_worker()


def address() -> str:
    return str(worker.address) if (worker := _worker()) else ""


def scratch_folder() -> str | None:
    """Which Dask clears even after a worker is killed."""
    return str(worker.local_directory) if (worker := _worker()) else None


def within_limit(wanted_bytes: float, share: float) -> float:
    """No more than a share of the worker's memory. Near its limit it would pause, and never go on."""
    limit = (worker := _worker()) and worker.memory_manager.memory_limit
    return min(wanted_bytes, share * limit) if limit else wanted_bytes
