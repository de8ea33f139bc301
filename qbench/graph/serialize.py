"""Turning a graph into ONNX bytes, without copying its weights.

Protobuf fields can be concatenated, so a model is framed here from parts: cached bytes for each node,
and the weights' own arrays. The same parts give the exact file size, the file, and a session's input.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qbench.graph import protobuf as wire
from qbench.graph.graph import Body, Constant, Graph, Node, RawAttribute, TensorType
from qbench.graph.protobuf import Part
from qbench.support.cache import Array
from qbench.support.errors import QbenchError
from qbench.support.files import followed, replacing

_INT64 = np.dtype(np.int64)
PROTOBUF_LIMIT = 2**31 - 1


def value_info(name: str, kind: TensorType | None) -> onnx.ValueInfoProto:
    """Convert a tensor's name and type, if that is known, to a ValueInfoProto."""
    if kind is None or kind.is_unknown:
        return onnx.ValueInfoProto(name=name)
    if kind.dtype is None:
        return helper.make_value_info(name, onnx.TypeProto.FromString(kind.other))
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind.dtype), kind.shape)


def node_proto(node: Node, types: Mapping[str, TensorType]) -> onnx.NodeProto:
    """Convert a node to a NodeProto. `types` gives the types of its subgraphs' inputs and outputs."""
    proto = helper.make_node(node.op, node.inputs, node.outputs, node.name, domain=node.domain or None)
    for name, value in node.attributes:
        if isinstance(value, RawAttribute):
            proto.attribute.add().ParseFromString(value.proto)
        else:
            proto.attribute.append(helper.make_attribute(name, value))
    for body in node.bodies:
        proto.attribute.append(helper.make_attribute(body.attribute, _body_proto(body, types)))
    return proto


def _body_proto(body: Body, types: Mapping[str, TensorType]) -> onnx.GraphProto:
    inputs, outputs = ([value_info(n, types.get(n)) for n in names] for names in (body.inputs, body.outputs))
    return helper.make_graph([node_proto(n, types) for n in body.nodes], body.attribute, inputs, outputs)


def single_node_graph(node: Node, types: Mapping[str, TensorType]) -> onnx.GraphProto:
    """Wrap a node in a graph that has the node's own inputs and outputs."""
    inputs, outputs = (tuple(dict.fromkeys(filter(None, names))) for names in (node.inputs, node.outputs))
    return _body_proto(Body("node", (node,), inputs, outputs), types)


def _nested_node_field(node: Node, types: Mapping[str, TensorType]) -> bytes:
    return wire.joined(wire.field(wire.NODE, node_proto(node, types).SerializeToString()))


@lru_cache(maxsize=1 << 16)
def _node_field(node: Node) -> bytes:
    return _nested_node_field(node, {})


@lru_cache(maxsize=1 << 16)
def _type_field(number: int, name: str, kind: TensorType | None) -> bytes:
    return wire.joined(wire.field(number, value_info(name, kind).SerializeToString()))


def is_large(array: Array) -> bool:
    """Return whether an array is large enough, and of a plain enough type, to be stored as external data."""
    return array.nbytes >= wire.LARGE_BYTES and array.dtype.kind in "iuf"


def _tensor_head(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, dims=shape, data_type=helper.np_dtype_to_tensor_dtype(dtype))


@lru_cache(maxsize=1 << 16)
def _before_content(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Serialize an initializer's field up to its raw data, which comes last."""
    content = np.broadcast_to(np.zeros((), dtype), shape)
    parts = wire.field(
        wire.INITIALIZER, _tensor_head(name, dtype, shape).SerializeToString(), *wire.field(wire.RAW_DATA, content)
    )
    return wire.joined(parts[:-1])


def _tensor_field(name: str, array: Array, place: Mapping[str, object] | None) -> list[Part]:
    """Return the parts of an initializer's field. `place` gives its external data entries, if it has any."""
    if array.dtype.kind not in "iufb":  # text and 4-bit types have encodings of their own
        return wire.field(wire.INITIALIZER, numpy_helper.from_array(array, name).SerializeToString())
    if place is None:
        return [_before_content(name, array.dtype, array.shape), array]
    head = _tensor_head(name, array.dtype, array.shape)
    head.data_location = onnx.TensorProto.EXTERNAL
    for key, value in place.items():
        head.external_data.add(key=key, value=str(value))
    return wire.field(wire.INITIALIZER, head.SerializeToString())


def _small_field(name: str, constant: Constant) -> bytes:
    """Serialize a small initializer's whole field, and cache it on the constant, since there are many."""
    if name not in constant.serialized:
        constant.serialized[name] = wire.joined(_tensor_field(name, constant.array, None))
    return constant.serialized[name]


def _parts(graph: Graph, place_of: Callable[[str], Mapping[str, object] | None]) -> list[Part]:
    """Return the parts of a serialized model. `place_of` locates a large constant's external data, or gives None."""
    model = onnx.ModelProto.FromString(graph.header)
    model.opset_import.extend(helper.make_opsetid(*item) for item in sorted(graph.opsets.items()))
    needed = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed, 4)  # before 4, constants had to be inputs too
    helper.set_model_props(model, dict(graph.metadata))
    model.graph.name = model.graph.name or "main"

    fields = [model.graph.SerializeToString()]
    fields += [_nested_node_field(node, graph.types) if node.bodies else _node_field(node) for node in graph.nodes]
    for number, names in ((wire.INPUT, graph.inputs), (wire.OUTPUT, graph.outputs)):
        fields += [_type_field(number, name, graph.type_of(name)) for name in names]
    # With the inner types listed, ONNX Runtime fuses a partition as it does the whole. Shapes need no type.
    types, results = graph.types, set(graph.outputs)
    inner = [name for node in graph.nodes for name in node.outputs if name in types and name not in results]
    fields += [_type_field(wire.VALUE_INFO, name, types[name]) for name in inner if types[name].dtype != _INT64]
    large = {name: value.array for name, value in graph.constants.items() if value.array.nbytes >= wire.LARGE_BYTES}
    fields += [_small_field(name, constant) for name, constant in graph.constants.items() if name not in large]
    parts: list[Part] = [b"".join(fields)]
    for name, array in large.items():
        parts += _tensor_field(name, array, place_of(name))
    model.ClearField("graph")
    return [model.SerializeToString(), *wire.field(wire.GRAPH, *parts)]


def skeleton(graph: Graph) -> tuple[bytes, dict[str, Array]]:
    """Serialize a model without the data of its large constants, and return it with those constants."""
    large = {name: value.array for name, value in graph.constants.items() if is_large(value.array)}
    parts = _parts(graph, lambda name: {"location": "memory"} if name in large else None)
    return wire.joined(parts), large


def to_bytes(graph: Graph, subject: str) -> bytes:
    """Return the whole model as one message. `subject` names it, if it is too large for that."""
    parts = _parts(graph, lambda _: None)
    if wire.size(parts) > PROTOBUF_LIMIT:
        raise QbenchError(f"{subject} is past ONNX's limit of 2 GB. Open the original float model instead.")
    return wire.joined(parts)


def _files(graph: Graph, limit: int) -> tuple[list[Part], str, list[Part]]:
    """Return the model file's parts and, for a model past `limit`, its data file's name and parts."""
    parts = _parts(graph, lambda _: None)
    if wire.size(parts) <= limit:
        return parts, "", []
    # A name taken from the content never replaces the data of another model, the old export included.
    location, offset = f"weights-{graph.key[:16]}.data", 0
    places: dict[str, Mapping[str, object]] = {}
    data: list[Part] = []
    for name, constant in graph.constants.items():
        if is_large(array := constant.array):
            places[name] = {"location": location, "offset": offset, "length": array.nbytes}
            padding = bytes(-array.nbytes % 4096)  # aligned tensors can be memory-mapped
            data += [array, padding]
            offset += array.nbytes + len(padding)
    return _parts(graph, places.get), location, data


def file_size(graph: Graph, limit: int = PROTOBUF_LIMIT) -> int:
    """Count the bytes that `save` would write, including external data."""
    parts, _, data = _files(graph, limit)
    return wire.size(parts) + wire.size(data)


@contextmanager
def saving(graph: Graph, path: Path, limit: int = PROTOBUF_LIMIT) -> Iterator[Path]:
    """Write a draft of the model and yield its path. It replaces `path` only if the block succeeds.

    Past `limit` bytes, the weights go in a file beside it.
    """
    parts, location, data = _files(graph, limit)
    data_path = path.parent / location
    if data and not followed(path).parent.samefile(path.parent):
        raise QbenchError(
            f"{path} is a link to another folder, and a model this large needs its weights in a file beside it. "
            f"Write to {followed(path)} itself."
        )
    is_data_new = bool(data) and not data_path.exists()
    try:
        if data:
            with replacing(data_path) as draft:
                _write(draft, data)
        with replacing(path) as draft:
            _write(draft, parts)
            yield draft
    except BaseException:
        if is_data_new:
            data_path.unlink(missing_ok=True)
        raise


def _write(path: Path, parts: list[Part]) -> None:
    with path.open("wb") as file:
        file.writelines(wire.buffers(parts))


def save(graph: Graph, path: Path, limit: int = PROTOBUF_LIMIT) -> None:
    """Write a model atomically. Past `limit` bytes, the weights go in a file beside it."""
    with saving(graph, path, limit):
        pass
