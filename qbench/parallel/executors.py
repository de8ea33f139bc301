"""From what a user gives as `executor` to a way of reaching its workers."""

import contextlib
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, Protocol

from qbench.support.errors import QbenchError

_CONNECT_S = 10


class Channel(Protocol):
    def submit(self, function: Callable[[Any], Any], argument: Any, address: str) -> Future[Any]:
        """`address` is that of the worker that had best run it, or ""."""

    def close(self, farewell: Callable[[], None]) -> None:
        """Run `farewell` on every worker, if that can be done. The user's own executor stays open."""


def channel_to(executor: object) -> Channel:
    """`executor` is a `concurrent.futures.Executor`, or a Dask client, cluster or scheduler's address."""
    address = executor if isinstance(executor, str) else getattr(executor, "scheduler_address", None)
    if address is not None:
        return _Dask(_connect(address), {}, owns_client=True)
    if dask := sys.modules.get("distributed"):
        if isinstance(executor, dask.Client):
            return _Dask(executor, {})
        if isinstance(executor, dask.cfexecutor.ClientExecutor):
            return _Dask(executor._client, executor._kwargs)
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

    def close(self, farewell: Callable[[], None]) -> None:
        farewell()  # which reaches a pool of threads


class _Dask:
    def __init__(self, client: Any, options: dict[str, Any], owns_client: bool = False) -> None:
        """`options` are those that the user's own executor submits with."""
        self._client, self._options, self._owns_client = client, options | {"pure": False}, owns_client

    def submit(self, function: Callable[[Any], Any], argument: Any, address: str) -> Future[Any]:
        import dask

        # Only a wish, so that the work moves on if that worker is busy or gone.
        is_free = address and "workers" not in self._options
        wish = {"workers": [address], "allow_other_workers": True} if is_free else {}
        # Its advice on large arguments is to send them once, which is what is being done.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            future: Future[Any] = self._client.get_executor(**self._options | wish).submit(function, argument)
        return future

    def close(self, farewell: Callable[[], None]) -> None:
        client = self._client
        if client.status == "running" and not client.asynchronous:
            with contextlib.suppress(Exception):  # the cluster may be gone by now
                client.sync(client._run, farewell, on_error="ignore", callback_timeout=2)
            if self._owns_client:
                client.close(timeout=2)


def _connect(address: str) -> Any:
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
