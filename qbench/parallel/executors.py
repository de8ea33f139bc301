"""Connecting to the workers of whatever a user gives as `executor`."""

import contextlib
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, Protocol

from qbench.support.errors import QbenchError

_CONNECT_S = 10


class Connection(Protocol):
    def submit(self, function: Callable[[Any], Any], argument: Any, address: str) -> Future[Any]:
        """Run a function on a worker, preferably the one at `address` if that is not empty."""

    def close(self, cleanup: Callable[[], None]) -> None:
        """Run `cleanup` on every worker, if that can be done. The user's own executor stays open."""


def connect(executor: object) -> Connection:
    """Return a connection to a `concurrent.futures.Executor`, or to a Dask client, cluster or scheduler's address."""
    address = executor if isinstance(executor, str) else getattr(executor, "scheduler_address", None)
    if address is not None:
        return _Dask(_new_client(address), owns_client=True)
    if (dask := sys.modules.get("distributed")) and isinstance(executor, dask.Client):
        return _Dask(executor)
    if not isinstance(executor, Executor):
        raise QbenchError(
            "executor must be a concurrent.futures.Executor, or a Dask client, cluster or scheduler's address, "
            f"not {executor!r:.60}."
        )
    return _Pool(executor)


class _Pool:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, function: Callable[[Any], Any], argument: Any, address: str) -> Future[Any]:
        return self._executor.submit(function, argument)

    def close(self, cleanup: Callable[[], None]) -> None:
        cleanup()  # which reaches a pool of threads


class _Dask:
    def __init__(self, client: Any, owns_client: bool = False) -> None:
        self._client, self._owns_client = client, owns_client

    def submit(self, function: Callable[[Any], Any], argument: Any, address: str) -> Future[Any]:
        import dask

        # Only a wish, so that the work moves on if that worker is busy or gone.
        wish = {"workers": [address], "allow_other_workers": True} if address else {}
        # Its advice on large arguments is to send them once, which is what is being done.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            future: Future[Any] = self._client.get_executor(pure=False, **wish).submit(function, argument)
        return future

    def close(self, cleanup: Callable[[], None]) -> None:
        client = self._client
        if client.status == "running" and not client.asynchronous:
            with contextlib.suppress(Exception):  # the cluster may be gone by now
                client.run(cleanup, on_error="ignore", callback_timeout=2)
            if self._owns_client:
                client.close(timeout=2)


def _new_client(address: str) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise QbenchError("A scheduler's address needs Dask. Install qbench with its dask extra.") from error
    if address.startswith(("http://", "https://")):
        raise QbenchError(f"{address} looks like Dask's dashboard. Give the scheduler, such as tcp://HOST:8786.")
    try:
        distributed.comm.resolve_address(address)  # a client that fails on this takes long to go
        return distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise QbenchError(f"No Dask scheduler answers at {address!r}. Check the address. ({error})") from error
