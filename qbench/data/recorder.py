"""Collecting feeds from the user's own pipeline, for models whose inputs are hard to make."""

from collections.abc import Iterator, Mapping
from typing import Any

from qbench.data.spill import Slot, SpillStore
from qbench.data.store import MEMORY_BUDGET_BYTES, Feed
from qbench.data.tensors import to_array
from qbench.support.errors import QbenchError, warn


class Recorder:
    """A stand-in for an ONNX Runtime session, which keeps a copy of each feed that it runs.

    Put it where your code holds its session, run that code, and then pass the recorder as data. It passes every
    call on to the session, and records those of `run`, `run_async` and `run_with_ort_values`.

    Args:
        session: An `onnxruntime.InferenceSession`.
        limit: Stop recording after this many feeds. The runs go on as before.
    """

    def __init__(self, session: Any, limit: int | None = None) -> None:
        if not callable(getattr(session, "run", None)):
            raise QbenchError(
                f"A Recorder wraps a session, not a {type(session).__name__}. Pass an onnxruntime.InferenceSession."
            )
        self._session, self._limit = session, limit
        self._spill_store = SpillStore(MEMORY_BUDGET_BYTES)
        self._feeds: list[dict[str, Slot]] = []

    def run(self, output_names: Any, input_feed: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        outputs = self._session.run(output_names, input_feed, *args, **kwargs)
        self._keep(input_feed)
        return outputs

    def run_with_ort_values(
        self, output_names: Any, input_dict_ort_values: Mapping[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        outputs = self._session.run_with_ort_values(output_names, input_dict_ort_values, *args, **kwargs)
        self._keep(input_dict_ort_values)
        return outputs

    def run_async(self, output_names: Any, input_feed: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        self._keep(input_feed)
        return self._session.run_async(output_names, input_feed, *args, **kwargs)

    def run_with_iobinding(self, *args: Any, **kwargs: Any) -> Any:
        message = "Inputs given by I/O binding cannot be read back, so this run is not recorded. Use run()."
        warn(message, stacklevel=2)
        return self._session.run_with_iobinding(*args, **kwargs)

    def _keep(self, feed: Mapping[str, Any]) -> None:
        if self._limit is not None and len(self._feeds) >= self._limit:
            return
        slots = {}
        for name, value in feed.items():
            plain = value.numpy() if hasattr(value, "is_tensor") else value  # an OrtValue
            slots[name] = self._spill_store.put(to_array(plain, f"Input {name!r}"))
        self._feeds.append(slots)

    def __getattr__(self, name: str) -> Any:
        if name == "_session":  # not yet set while an instance is being copied
            raise AttributeError(name)
        return getattr(self._session, name)

    def __iter__(self) -> Iterator[Feed]:
        for slots in self._feeds[: self._limit]:
            yield {name: self._spill_store.get(slot) for name, slot in slots.items()}

    def __len__(self) -> int:
        return len(self._feeds[: self._limit])

    def __bool__(self) -> bool:
        """True even while empty, as code may test `if session:`."""
        return True
