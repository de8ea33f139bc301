"""Reading and writing protobuf's wire format directly, so that weights are not copied.

The protobuf library copies each weight twice on the way in and on the way out. Opening a model with `onnx.load`
takes several times the CPU time of `read_without_weights`, and leaves twice the memory in use.
"""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from qbench.support.cache import Array

Part = bytes | Array

# Field numbers in onnx.proto.
GRAPH, NODE, INITIALIZER, RAW_DATA = 7, 1, 5, 9
INPUT, OUTPUT, VALUE_INFO = 11, 12, 13
ATTRIBUTE, BODY = 5, 6

LARGE_BYTES = 4096  # ONNX reads shapes and axes from smaller constants, so those always stay inline

_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def size(parts: Iterable[Part]) -> int:
    """Count the bytes in the parts of a message."""
    return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)


def field(number: int, *parts: Part) -> list[Part]:
    """Prefix the parts with the tag and length that make them one field of a message."""
    head, length = bytearray([number << 3 | _DELIMITED]), size(parts)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return [bytes([*head, length]), *parts]


def buffers(parts: Iterable[Part]) -> Iterator[bytes | memoryview]:
    """Yield the parts as byte buffers, copying only arrays that are not contiguous."""
    for part in parts:
        yield part if isinstance(part, bytes) else np.ascontiguousarray(part).reshape(-1).view(np.uint8).data


def joined(parts: Iterable[Part]) -> bytes:
    return b"".join(buffers(parts))


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """Decode the variable-length integer at `start`, and return it with the position after it."""
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise DecodeError


def _take(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """Split a message into the rest of it and the contents of its length-delimited fields of one number."""
    rest, taken, position, kept_from = [], [], 0, 0
    while (start := position) < len(message):
        tag, content = _varint(message, start)
        if tag & 7 in _FIXED_BYTES:
            position = content + _FIXED_BYTES[tag & 7]
        elif tag & 7 == _VARINT:
            position = _varint(message, content)[1]
        elif tag & 7 == _DELIMITED:
            length, content = _varint(message, content)
            position = content + length
        else:  # ONNX has no groups, and the other types do not exist
            raise DecodeError
        if position > len(message) or not tag >> 3:
            raise DecodeError
        if tag == number << 3 | _DELIMITED:
            rest.append(message[kept_from:start])
            taken.append(message[content:position])
            kept_from = position
    return b"".join([*rest, message[kept_from:]]), taken


def nests_deeper(path: Path, levels: int) -> bool:
    """Return whether a model file nests subgraphs more than `levels` deep, which protobuf may refuse to parse."""
    messages = [np.memmap(path, mode="r").data]
    try:
        for number in (GRAPH, *(NODE, ATTRIBUTE, BODY) * (levels + 1)):
            messages = [inner for message in messages for inner in _take(message, number)[1]]
    except DecodeError:
        return False
    return bool(messages)


def read_without_weights(path: Path) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Parse a model file, leaving out the data of its large float initializers.

    Return the model, and those initializers as arrays that map the file.
    """
    rest, graphs = _take(np.memmap(path, mode="r").data, GRAPH)
    proto, weights = onnx.ModelProto.FromString(rest), {}
    for graph in graphs:  # the parts of a field that is repeated are merged
        rest, tensors = _take(graph, INITIALIZER)
        proto.graph.MergeFromString(rest)
        for message in tensors:
            rest, raw = _take(message, RAW_DATA)
            tensor = proto.graph.initializer.add()
            tensor.ParseFromString(rest)
            is_float = tensor.data_type == tensor.FLOAT and tensor.data_location == tensor.DEFAULT
            if raw and is_float and LARGE_BYTES <= len(raw[-1]) == 4 * math.prod(max(dim, 0) for dim in tensor.dims):
                weights[tensor.name] = np.frombuffer(raw[-1], "<f4").reshape(tensor.dims)
            elif raw:
                tensor.raw_data = bytes(raw[-1])
    return proto, weights
