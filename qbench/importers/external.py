"""Reading a model's external data safely, through memory maps."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from qbench.importers.hub import HubFile, blob_folders
from qbench.support.cache import Array
from qbench.support.errors import QbenchError
from qbench.support.files import PathLike


def _attributes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.AttributeProto]:
    return (attribute for node in nodes for attribute in node.attribute)


def _held_by(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    """Yield the tensors in these attributes, including those anywhere in their subgraphs."""
    for attribute in attributes:
        if attribute.type in (attribute.TENSOR, attribute.TENSORS):
            yield from (attribute.t, *attribute.tensors)
        elif attribute.type in (attribute.GRAPH, attribute.GRAPHS):
            for body in (attribute.g, *attribute.graphs):
                yield from body.initializer
                yield from _held_by(_attributes(body.node))


def _external(tensors: Iterable[onnx.TensorProto]) -> list[onnx.TensorProto]:
    return [tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL]


class ExternalData:
    """Reads one model's external data. Each file is mapped only once, since every map holds a file open."""

    def __init__(self, path: Path | None, hub_file: HubFile | None = None) -> None:
        """Read from the folder of `path`, the model's file. If that came from `hub_file`, fetch data too."""
        self._path, self._hub_file = path, hub_file
        self.is_linked = False  # whether any file lies among the blobs of the hub's cache
        self.files: dict[Path, Array] = {}  # the bytes of each that has been read from

    def read(self, proto: onnx.ModelProto, inline: bool) -> dict[str, Array]:
        """Return the main graph's external weights, mapped, and copy all other external data into `proto`.

        With `inline`, the weights are copied too.
        """
        in_functions = (item for f in proto.functions for item in (*f.attribute_proto, *_attributes(f.node)))
        for tensor in _external(_held_by(itertools.chain(_attributes(proto.graph.node), in_functions))):
            self._inline(tensor)
        weights = {}
        for tensor in _external(proto.graph.initializer):
            dtype = ir.DataType(tensor.data_type)
            if inline or dtype.bitwidth < 8:  # which has to be unpacked
                self._inline(tensor)
            else:
                weights[tensor.name] = self._content(tensor).view(dtype.numpy()).reshape(tensor.dims)
        return weights

    def _inline(self, tensor: onnx.TensorProto) -> None:
        tensor.raw_data = self._content(tensor).tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def _content(self, proto: onnx.TensorProto) -> Array:
        if self._path is None:
            raise QbenchError("The model's external data is not loaded. Give the model's path instead.")
        tensor = ir.serde.deserialize_tensor(proto, self._path.parent)
        assert isinstance(tensor, ir.ExternalTensor)
        file, start = Path(tensor.path), tensor.offset or 0
        if file not in self.files:
            self.files[file] = self._mapped(tensor.location, self._path)
        if start + tensor.nbytes > len(self.files[file]):
            raise _unusable(tensor.location, "is cut short")
        return self.files[file][start : start + tensor.nbytes]

    def _mapped(self, location: PathLike, model: Path) -> Array:
        """Map a data file as bytes, after checking that it is a plain file inside the model's folder."""
        relative, folder = Path(os.path.normpath(location)), model.parent.resolve()
        if relative.anchor or ".." in relative.parts:
            raise _unusable(location, "lies outside the model's folder")
        if self._hub_file:
            self._hub_file.at_commit_of(model).sibling(relative.as_posix()).download()
        file = (folder / location).resolve()
        if not file.is_relative_to(folder):
            if not any(map(file.is_relative_to, blob_folders(folder))):
                raise _unusable(location, "lies outside the model's folder")
            self.is_linked = True
        if not file.is_file():
            raise _unusable(location, "is missing")
        if file.stat().st_nlink > 1:  # it could stand for any file on the disk
            raise _unusable(location, "is a hard link")
        shape = ir.Shape([file.stat().st_size])
        whole = ir.ExternalTensor(file.name, 0, None, ir.DataType.UINT8, shape=shape, name="file", base_dir=file.parent)
        return whole.numpy()


def _unusable(location: PathLike, fault: str) -> QbenchError:
    return QbenchError(
        f"The model's external data {os.fspath(location)!r} {fault}. Put a whole copy of it in the model's folder."
    )
