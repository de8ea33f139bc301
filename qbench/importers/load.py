"""Opening a model from a file, the hub, a ModelProto or a PyTorch module."""

import contextlib
import hashlib
import multiprocessing.util
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError
from onnx_ir.passes import common as passes

from qbench.graph.deserialize import MAX_NESTING, nested_too_deeply, read_graph, to_ir
from qbench.graph.graph import Graph
from qbench.graph.passes.normalize import normalize
from qbench.graph.protobuf import nests_deeper, read_without_weights
from qbench.graph.serialize import PROTOBUF_LIMIT
from qbench.importers.caffe2 import is_caffe2, to_qdq
from qbench.importers.external import ExternalData
from qbench.importers.hub import HubFile, hub_hint, is_hub_name
from qbench.support.cache import Array
from qbench.support.errors import QbenchError
from qbench.support.files import Stamp
from qbench.support.threads import ordered_map

MAX_NODES = 500_000
_HUB_EXAMPLE = "onnx/model.onnx"


@dataclass(frozen=True)
class Source:
    """An opened model as the user gave it: its files, its content and its graph before normalization."""

    name: str
    content: Path | bytes | Graph  # what ONNX Runtime is given, to run the model unchanged
    files: tuple[Path, ...]  # the model file and its external data, which are never written to
    size_bytes: int
    graph: Graph  # as written, with functions inlined and names made unique
    stamps: tuple[Stamp | None, ...]  # of the files, on opening
    hub_file: HubFile | None = None  # if it was opened by an hf:// name

    @property
    def path(self) -> Path | None:
        return self.files[0] if self.files else None

    @cached_property
    def sha256(self) -> str:
        """The SHA-256 hash of the model file, followed by its external data."""
        state = hashlib.sha256(self.content if isinstance(self.content, bytes) and not self.files else b"")
        for path in self.files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: state)
        return state.hexdigest()

    def unchanged_content(self) -> Path | bytes | Graph:
        """Return `content`, or raise if the model's files have changed since it was opened."""
        _check_unchanged(self.name, self.files, self.stamps)
        return self.content

    def reloader(self) -> Callable[[], "Source"]:
        """Return a function that opens the same model again. For a file, it keeps no weights in memory."""
        name, files, stamps = self.name, self.files, self.stamps
        where = self.path or self.copy()

        def reload() -> Source:
            _check_unchanged(name, files, stamps)
            return load(where) if isinstance(where, Path) else from_copy(name, where, None)

        return reload

    def copy(self) -> bytes | dict[str, bytes]:
        """Return the model's bytes or, with external data, the bytes of each of its files, for `from_copy`."""
        content = self.unchanged_content()
        if isinstance(content, bytes):
            return content
        if len(self.files) == 1:
            return self.files[0].read_bytes()
        return {os.path.relpath(file, self.files[0].parent): file.read_bytes() for file in self.files}

    @cached_property
    def normalized(self) -> Graph:
        """The graph in the canonical form that quantization starts from."""
        try:
            return normalize(self.graph)
        except (onnx.shape_inference.InferenceError, ValueError, IndexError, KeyError, TypeError) as error:
            raise _invalid(self.name, error) from error

    def files_nearby(self, names: Collection[str]) -> Iterator[tuple[Path, bool]]:
        """Yield the files of these names beside the model, then those one folder up, with whether each is beside it.

        Repositories often keep the model in a folder such as onnx/. A file on the hub is downloaded when reached.
        """
        if not self.path:
            return
        is_at_root = self.hub_file is not None and "/" not in self.hub_file.path
        for levels_up, folder in enumerate(self.path.parents[: 1 if is_at_root else 2]):
            for name in names:
                on_hub = self.hub_file and self.hub_file.sibling("../" * levels_up + name)
                path = on_hub.download_if_present() if on_hub else folder / name
                if path and path.is_file():
                    yield path, not levels_up

    def check_weights(self) -> None:
        """Refuse to go on if external data was written to. It is mapped, so the weights in memory changed with it.

        A file that was deleted or replaced by another does no harm, since the map keeps the old one.
        """
        for file, was in zip(self.files[1:], self.stamps[1:], strict=True):
            now = Stamp.of(file)
            if was and now and now.inode == was.inode and (now != was or now.ctime_ns != was.ctime_ns):
                raise QbenchError(
                    f"{file.name}, which holds the weights of {self.name}, was changed after it was opened. "
                    "Open the model again, with recipe=."
                )


def _stamps(files: tuple[Path, ...]) -> tuple[Stamp | None, ...]:
    return tuple(map(Stamp.of, files))


def _check_unchanged(name: str, files: tuple[Path, ...], stamps: tuple[Stamp | None, ...]) -> None:
    if _stamps(files) != stamps:
        raise QbenchError(f"{name} was changed or moved after it was opened. Open it again, with recipe=.")


def _invalid(name: str, error: BaseException) -> QbenchError:
    while error.__cause__:
        error = error.__cause__
    return QbenchError(f"{name} is not a valid ONNX model: {error}. Export it again.")


def locate(model: str | os.PathLike[str]) -> Path:
    """Return the file for a path, or for hf://org/repo/file.onnx after downloading it."""
    if is_hub_name(model):
        if not (file := HubFile.parse(model)).path:
            raise QbenchError(f"{model} names no file. Add the model's path in the repository: {file}/{_HUB_EXAMPLE}")
        return file.download()
    path = Path(model).expanduser().absolute()
    if path.is_dir():
        raise QbenchError(f"{model} is a folder. Give the .onnx file inside it.")
    if not path.is_file():
        hint = hub_hint(os.fspath(model), _HUB_EXAMPLE)
        raise QbenchError(f"The model file {model} does not exist. Check the path.{hint}")
    return path


def _refuse_ort_format(path: Path) -> None:
    with path.open("rb") as file:
        identifier = file.read(8)[4:]  # of a FlatBuffer
    if identifier == b"ORTM":
        raise QbenchError(
            f"{path.name} is in ONNX Runtime's own .ort format, which cannot be edited. Give the .onnx file that it "
            "was made from, and convert the result with onnxruntime.tools.convert_onnx_models_to_ort."
        )
    if path.suffix.lower() == ".ort":
        raise QbenchError(
            f"{path.name} is not in the .ort format that ONNX Runtime would read it as. If it is ONNX, name it *.onnx."
        )


def _read(path: Path) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Parse a model file, and return it with its large weights apart. External data stays on disk."""
    if path.stat().st_size > PROTOBUF_LIMIT:
        raise QbenchError(f"{path.name} is past ONNX's limit of 2 GB a file. Save it with external data.")
    try:
        _refuse_ort_format(path)
        if path.stat().st_size and (found := read_without_weights(path))[0].graph.output:
            return found
    except OSError as error:
        raise QbenchError(f"Cannot read {path}: {error.strerror}.") from error
    except DecodeError:
        if nests_deeper(path, MAX_NESTING):
            raise _invalid(path.name, nested_too_deeply()) from None
    raise QbenchError(
        f"{path.name} is not an ONNX model, or is cut short. Give a whole .onnx file, such as torch.onnx.export writes."
    )


def read_metadata(model: Path | onnx.ModelProto) -> dict[str, str]:
    """Return a model's metadata properties, without loading its weights."""
    proto = model if isinstance(model, onnx.ModelProto) else _read(model)[0]
    return {entry.key: entry.value for entry in proto.metadata_props}


def _copied(mapped: Array) -> Array:
    """Copy a memory-mapped weight, since the user may overwrite the file while the model is open."""
    array = mapped.copy()
    array.flags.writeable = False
    return array


def load(model: object) -> Source:
    """Open a model from a path, an hf:// name or a ModelProto. A `Source` is returned as it is."""
    if isinstance(model, Source):
        return model
    if isinstance(model, onnx.ModelProto):
        return from_proto(model, "model")
    if not isinstance(model, str | os.PathLike):
        raise QbenchError(
            f"A {type(model).__name__} is not a model that qbench can open. Give a path, an "
            "onnx.ModelProto, hf://org/repo/file.onnx, or a torch.nn.Module with data."
        )
    return _from_file(locate(model), HubFile.parse(model) if is_hub_name(model) else None)


def _from_file(path: Path, hub_file: HubFile | None) -> Source:
    proto, weights = _read(path)
    if is_caffe2(proto):  # whose converter reads the weights
        proto, weights = onnx.ModelProto.FromString(path.read_bytes()), {}
    weights = dict(zip(weights, ordered_map(_copied, weights.values()), strict=True))
    return from_proto(proto, path.name, path, weights, hub_file)


def from_copy(name: str, copy: bytes | dict[str, bytes], scratch: str | None) -> Source:
    """Open a model from the bytes that `Source.copy` gave, such as on a remote worker.

    External data is written to a temporary folder within `scratch`, for as long as the source lives.
    """
    if isinstance(copy, bytes):
        return from_proto(onnx.ModelProto.FromString(copy), name)
    folder = Path(tempfile.mkdtemp(prefix="qbench-model-", dir=scratch))
    for location, content in copy.items():
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        (folder / location).write_bytes(content)
    source = load(folder / next(iter(copy)))
    # Unlike weakref's, these finalizers also run when a pool's process ends.
    multiprocessing.util.Finalize(source, shutil.rmtree, (folder, True), exitpriority=0)
    return source


def from_proto(
    proto: onnx.ModelProto,
    name: str,
    path: Path | None = None,
    weights: Mapping[str, Array] | None = None,
    hub_file: HubFile | None = None,
) -> Source:
    """Check and open a parsed model, converting it to QDQ if it is a Caffe2-style one.

    `weights` fill the initializers that `proto` holds without data. `proto` is changed only if `path` is given.
    """
    if len(proto.graph.node) > MAX_NODES:
        raise QbenchError(f"{name} has {len(proto.graph.node):,} nodes, past the limit of {MAX_NODES:,}.")
    if not proto.graph.output:
        raise QbenchError(f"{name} has no outputs. Give a whole ONNX model.")
    if proto.graph.sparse_initializer:
        raise QbenchError(f"{name} has sparse weights, which qbench cannot read. Export it with dense ones.")
    is_legacy, external = is_caffe2(proto), ExternalData(path, hub_file)
    try:
        weights = {**(weights or {}), **external.read(proto, inline=is_legacy)}
    except OSError as error:
        raise QbenchError(f"Cannot read the external data of {name}: {error}.") from error
    except (ValueError, TypeError, ir.serde.SerdeError) as error:
        raise _invalid(name, error) from error
    if is_legacy:
        proto = to_qdq(proto)
    content = path if path and not is_legacy else _serialized(proto, name)
    try:
        graph = _as_graph(proto, weights)
    except Exception as error:  # onnx-ir reports a damaged file with errors of many types
        raise _invalid(name, error) from error
    files = (path, *sorted(external.files)) if path else ()
    size = len(content) if isinstance(content, bytes) else sum(file.stat().st_size for file in files)
    # Whether ONNX Runtime follows a link into the hub's cache depends on its version, and on the cache's.
    runnable = graph if external.is_linked and not is_legacy else content
    return Source(name, runnable, files, size, graph, _stamps(files), hub_file)


def _serialized(proto: onnx.ModelProto, name: str) -> bytes:
    with contextlib.suppress(EncodeError):  # which is how some builds of protobuf meet the limit
        if len(content := proto.SerializeToString()) <= PROTOBUF_LIMIT:
            return content
    raise QbenchError(f"{name} is past ONNX's limit of 2 GB. Save it with external data, and give its path.")


def _as_graph(proto: onnx.ModelProto, weights: Mapping[str, Array]) -> Graph:
    model = to_ir(proto)
    for name, array in weights.items():
        model.graph.initializers[name].const_value = ir.Tensor(array, name=name)
    passes.TopologicalSortPass()(model)
    passes.InlinePass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.IdentityEliminationPass()(model)
    return read_graph(model)
