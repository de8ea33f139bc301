"""Pickling work so that what is large or long-lived goes to each worker once, and is named by its key after that."""

import dataclasses
import io
import pickle
import secrets
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple

import cloudpickle

from qbench.data.store import SampleStore
from qbench.graph.graph import Constant, Graph
from qbench.importers.load import Source, from_copy
from qbench.parallel import host
from qbench.support.errors import QbenchError
from qbench.support.progress import Job

MODEL, WEIGHTS = "model", "weights-"
_INLINE_BYTES = 2**14

_finder = ContextVar[Callable[[str], Any]]("finder")


class Resident:
    """An object that stays on each worker, with the caches that it fills there. It must pickle without its own."""

    @cached_property
    def resident_key(self) -> str:
        return f"{type(self).__name__}-{secrets.token_hex(8)}"


class Payload(NamedTuple):
    content: bytes
    needs: dict[str, object]  # all that has to be on a worker to unpack it, by key


def _find(key: str) -> Any:
    return _finder.get()(key)


class _Named(NamedTuple):
    key: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self.key,)


def _model_from(name: str, copy: bytes | dict[str, bytes]) -> Source:
    return from_copy(name, copy, host.scratch_folder())


def _own_constant(source: Source, name: str) -> Constant:
    return source.normalized.constants[name]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, root: object, source: Source, own: dict[Constant, str]) -> None:
        super().__init__(file)
        self._root, self._source, self._own = root, source, own
        self.needs: dict[str, object] = {}

    def _key(self, value: object) -> str | None:
        if isinstance(value, Constant):
            return WEIGHTS + value.key if value.array.nbytes > _INLINE_BYTES else None
        return value.resident_key if isinstance(value, Resident) else MODEL if value is self._source else None

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Constant) and value in self._own:  # which came with the model
            return _own_constant, (self._source, self._own[value])
        if value is not self._root and (key := self._key(value)):
            self.needs[key] = value
            return _find, (key,)
        # The rest leave behind their caches, locks and open files.
        if isinstance(value, Source):
            return _model_from, (value.name, value.copy())
        if isinstance(value, Graph):
            return Graph, tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        if isinstance(value, Constant):
            return Constant, (value.array,)
        if isinstance(value, SampleStore):
            return SampleStore, (list(value),)
        return (Job, ()) if isinstance(value, Job) else super().reducer_override(value)


class Packer:
    """Pickles work for one model, with keys in place of the model, large weights and resident objects."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @cached_property
    def _own(self) -> dict[Constant, str]:
        return {constant: name for name, constant in self._source.normalized.constants.items()}

    def pack_call(self, function: Resident, packed: Payload, argument: object) -> Payload:
        """Pack an argument together with a reference to a function that has been packed before."""
        content, needs = self.pack((_Named(function.resident_key), argument))
        return Payload(content, {function.resident_key: function, **packed.needs, **needs})

    def pack(self, value: object) -> Payload:
        pickler = _Pickler(file := io.BytesIO(), value, self._source, self._own)
        try:
            pickler.dump(value)
        except QbenchError:
            raise
        except Exception as error:  # each type has its own way to refuse
            raise QbenchError(
                f"The work cannot be sent to the workers: {error}. "
                "A metric must be picklable, so open its files and connections inside it."
            ) from error
        needs = dict(pickler.needs)
        for needed in pickler.needs.values():
            needs |= self.pack(needed).needs if isinstance(needed, Resident) else {}
        return Payload(file.getvalue(), needs)


def unpack(content: bytes, find: Callable[[str], Any]) -> Any:
    """Unpickle a payload's content, looking up each key in it with `find`."""
    token = _finder.set(find)
    try:
        return pickle.loads(content)
    finally:
        _finder.reset(token)
