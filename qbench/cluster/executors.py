"""From what a user gives as `executor` to a way of submitting work."""

import sys
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from qbench.support.errors import QbenchError, QbenchWarning

# Takes a function, its argument, and the address of the worker that had best run it, or "".
Submit = Callable[[Callable[[Any], Any], Any, str], Future[Any]]

_CONNECT_S = 10


def submitter(executor: object) -> Submit:
    """`executor` is a `concurrent.futures.Executor`, a Dask client, or a Dask scheduler's address."""
    if isinstance(executor, str):
        client = _connect(executor)
        weakref.finalize(submit := _through_dask(client), client.close)
        return submit
    if dask := sys.modules.get("distributed"):
        client = executor._client if isinstance(executor, dask.cfexecutor.ClientExecutor) else executor
        if isinstance(client, dask.Client):
            return _through_dask(client, **(getattr(executor, "_kwargs", {}) if client is not executor else {}))
    if not isinstance(executor, Executor):
        raise QbenchError(
            "executor must be a concurrent.futures.Executor, a Dask Client or a Dask scheduler's address, "
            f"not {executor!r:.60}."
        )
    return lambda function, argument, _: executor.submit(function, argument)


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise QbenchError("A scheduler's address needs Dask. Install qbench with its dask extra.") from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise QbenchError(f"No Dask scheduler answers at {address!r}. Check the address. ({error})") from error
    if not client.nthreads():
        warnings.warn(f"The scheduler at {address} has no workers yet. Waiting for one.", QbenchWarning, stacklevel=1)
    return client


def _through_dask(client: Any, **options: Any) -> Submit:
    """`options` are those that the user's own executor submits with."""
    import dask

    def submit(function: Callable[[Any], Any], argument: Any, address: str) -> Future[Any]:
        # Only a wish, so that the work moves on if that worker is busy or gone.
        wish = {"workers": [address], "allow_other_workers": True} if address and "workers" not in options else {}
        # Its advice on large arguments is to send them once, which is what is being done.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            future: Future[Any] = client.get_executor(**options | wish | {"pure": False}).submit(function, argument)
        return future

    return submit
