"""Facts about the Dask worker that is running this code, if there is one."""

import contextlib
import sys
from typing import Any


def _worker() -> Any:
    with contextlib.suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_worker()


def address() -> str:
    return str(worker.address) if (worker := _worker()) else ""


def scratch_folder() -> str | None:
    """Return the worker's scratch folder, which Dask clears even after a worker is killed."""
    return str(worker.local_directory) if (worker := _worker()) else None


def within_limit(wanted_bytes: float, share: float) -> float:
    """Cap a size at a share of the worker's memory limit, near which the worker would pause for good."""
    limit = (worker := _worker()) and worker.memory_manager.memory_limit
    return min(wanted_bytes, share * limit) if limit else wanted_bytes
