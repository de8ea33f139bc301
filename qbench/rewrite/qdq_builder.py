"""The forms in which a rewritten node can read a tensor: as float, as fp16, as integers, or through a Q/DQ pair."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import onnx

from qbench.graph.builder import GraphBuilder
from qbench.graph.graph import Constant, Node, TensorType
from qbench.quantization import traits
from qbench.quantization.assignment import BY_HAND
from qbench.quantization.plan import Plan
from qbench.quantization.qtensor import QParams
from qbench.support.cache import Array
from qbench.support.replay import MemoTable

BARRIER = "Barrier"  # no ONNX operator, so a pass must replace it


@lru_cache(maxsize=1 << 15)
def _constants_of(qparams: QParams) -> tuple[Constant, Constant]:
    return Constant(np.float32(qparams.scale)), Constant(np.array(qparams.zero_point, qparams.dtype))


class QdqBuilder:
    """Writes the nodes that convert tensors. Each is written when first needed, and is reused within its scope."""

    def __init__(self, plan: Plan, builder: GraphBuilder, memo: MemoTable) -> None:
        self._plan, self._builder, self._graph = plan, builder, plan.graph
        self._stored = plan.assignment.stored
        self._made: MutableMapping[Hashable, Any] = memo.table()
        self.is_nested = False
        self.renamed: dict[str, str] = memo.table()  # float tensors that gave up their names to their integers
        self.integers_of: dict[tuple[str, int], str] = memo.table()
        self.halves_of: dict[str, str] = memo.table()  # of the tensors that are computed in fp16

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Enter an If or Loop body, whose conversions cannot be reused outside it."""
        outer = self._made, self.is_nested
        self._made, self.is_nested = ChainMap({}, self._made), True
        yield
        self._made, self.is_nested = outer

    def _once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def typed(self, name: str, like: str, dtype: Any) -> str:
        """Record that a new tensor has a type, and the shape of the float tensor `like`. Return its name."""
        self._builder.types[name] = TensorType(np.dtype(dtype), self._graph.type_of(like).shape)
        return name

    def parameters(self, tensor: str, qparams: QParams) -> tuple[str, str]:
        """Store a tensor's scale and zero point, and return their names."""
        scale, zero_point = _constants_of(qparams)
        store = self._builder.constant
        return store(f"{tensor}_scale", scale), store(f"{tensor}_zero_point", zero_point)

    def _vector(self, tensor: str, label: str, vector: Array) -> str:
        return self._builder.constant(f"{tensor}_{label}", self._plan.affines[tensor].along(vector))

    def equalized(self, tensor: str, source: str) -> str:
        """Apply the tensor's affine, if it has one, to float values."""
        if affine := self._plan.affines.get(tensor):
            if affine.offsets is not None:
                offsets = self._vector(tensor, "shift", -affine.offsets)
                source = self._builder.make("Add", [source, offsets], f"{tensor}_shifted")
            factors = self._vector(tensor, "gain", 1 / affine.factors)
            source = self._builder.make("Mul", [source, factors], f"{tensor}_equalized")
        return source

    def quantize(self, tensor: str, source: str, qparams: QParams, name: str = "") -> str:
        name = name or self._builder.fresh(f"{tensor}_quantized")
        self._builder.add("QuantizeLinear", [source, *self.parameters(tensor, qparams)], name)
        return self.typed(name, tensor, qparams.dtype)

    def dequantize(self, tensor: str, integers: str, qparams: QParams, name: str = "") -> str:
        name = name or self._builder.fresh(f"{tensor}_dequantized")
        return self._builder.add("DequantizeLinear", [integers, *self.parameters(tensor, qparams)], name)

    def set_integers(self, tensor: str, bits: int, integers: str) -> None:
        """Record the name of a tensor's integers, for later readers."""
        self._made[tensor, bits] = self.integers_of[tensor, bits] = integers

    def integers(self, tensor: str, bits: int) -> str:
        """Return the name of a tensor's integers, and write its QuantizeLinear if there is none yet."""
        if (tensor, bits) in self._plan.constants:
            return self._builder.constant(f"{tensor}_quantized", self._plan.constants[tensor, bits])
        if (tensor, bits) not in self._made:
            source = self.equalized(tensor, self._unrounded(tensor))
            # A quantizer would fuse into a node that the file came with quantized.
            is_prequantized = tensor in self._plan.structure.prequantized
            if is_prequantized or self._is_also_read_as_float(tensor) or self._must_not_move_back(tensor):
                source = self.barrier(source, f"{tensor}_copy")
            self.set_integers(tensor, bits, self.quantize(tensor, source, self._plan.tensor_qparams[tensor, bits]))
        return str(self._made[tensor, bits])

    def _unrounded(self, tensor: str) -> str:
        """Return a tensor in float. An input is not dequantized, even if a QDQ file rounds it for every reader."""
        is_input = tensor not in self._graph.producers
        return self.renamed.get(tensor, tensor) if is_input else self.as_float(tensor)

    def _is_also_read_as_float(self, tensor: str) -> bool:
        """Return whether a quantized node's float result has float readers too.

        ONNX Runtime runs a product in float if a quantizer is one of several readers of its result.
        """
        writer, configs = self._graph.producers.get(tensor), self._plan.configs
        if not writer or not configs[writer.name].bits or configs[writer.name].fused_into or tensor in self._stored:
            return False
        readers = self._graph.readers(tensor)
        return tensor in self._graph.results or any(not configs[reader.name].bits for reader in readers)

    def _must_not_move_back(self, tensor: str) -> bool:
        """Return whether ONNX Runtime would do harm by moving a tensor's quantizer back through float nodes.

        Ahead of a MaxPool, it would select a kernel many times as slow. On a model's output, it would round that.
        """
        writer, configs = self._graph.producers.get(tensor), self._plan.configs
        if not writer or configs[writer.name].precision != "float" or not self._plan.target.has_ort_dialect:
            return False
        if tensor in self._plan.affines:  # whose Mul is in the way already
            return False
        if writer.op not in traits.ORT_MOVES_QUANTIZER_THROUGH:
            return writer.op == "MaxPool"
        return writer.inputs[0] in self._graph.results or self._must_not_move_back(writer.inputs[0])

    def through_qdq(self, tensor: str, bits: int) -> str:
        """Return a tensor through a new DequantizeLinear. Each reader needs its own, which fuses into it."""
        return self.dequantize(tensor, self.integers(tensor, bits), self._plan.tensor_qparams[tensor, bits])

    def as_float(self, tensor: str) -> str:
        """Return the name of a tensor's float values, and dequantize it if it exists only as integers."""
        if tensor not in self._stored:
            return self.renamed.get(tensor, tensor)
        return self._once((tensor, "float"), lambda: self._restored(tensor))

    def _restored(self, tensor: str) -> str:
        """Dequantize a tensor for float readers, and undo its equalization."""
        builder, source = self._builder, self.through_qdq(tensor, self._stored[tensor])
        if affine := self._plan.affines.get(tensor):
            source = builder.make("Mul", [source, self._vector(tensor, "factors", affine.factors)], f"{tensor}_scaled")
            if affine.offsets is not None:
                offsets = self._vector(tensor, "offsets", affine.offsets)
                source = builder.make("Add", [source, offsets], f"{tensor}_float")
        elif any(self._would_be_fused(reader) for reader in self._graph.readers(tensor)):
            source = self.barrier(source, f"{tensor}_float")
        return self.typed(source, tensor, np.float32)

    def barrier(self, source: str, name: str) -> str:
        """Return a copy of a tensor that no fusion may span. A pass of the target's turns it into a real operator."""
        return self._builder.make(BARRIER, [source], name)

    def _would_be_fused(self, reader: Node) -> bool:
        """Return whether ONNX Runtime might run a float node on integers, for reading a DequantizeLinear directly.

        It even quantizes the float weights of a Conv or Gemm between Q/DQ pairs.
        """
        config = self._plan.configs[reader.name]
        if config.bits or reader.op in traits.ORT_NEVER_FUSES:
            return False
        if self._plan.structure.file and config.precision == "float" and config.reason != BY_HAND:
            return False  # whatever ONNX Runtime makes of it, it made of the QDQ file too
        varying = [name for name in reader.inputs if name not in self._graph.constants]
        return reader.op not in traits.ORT_FUSES_WITH_ALL_INPUTS or all(name in self._stored for name in varying)

    def for_shape(self, tensor: str) -> str:
        """Return a tensor for a node that reads only its shape, without dequantizing it."""
        return self.integers(tensor, self._stored[tensor]) if tensor in self._stored else self.as_float(tensor)

    def set_half(self, tensor: str, half: str) -> None:
        """Record the name of a tensor's fp16 values, for later readers."""
        self._made[tensor, "fp16"] = self.halves_of[tensor] = self.typed(half, tensor, np.float16)

    def as_half(self, tensor: str) -> str:
        """Return the name of a tensor's fp16 values, and write a Cast if there are none yet."""
        if (tensor, "fp16") in self._plan.constants:
            return self._builder.constant(f"{tensor}_half", self._plan.constants[tensor, "fp16"])
        return self._once((tensor, "fp16"), lambda: self.cast(self.as_float(tensor), f"{tensor}_half", np.float16))

    def cast(self, source: str, name: str, dtype: Any = np.float32) -> str:
        """Write a Cast to a numpy type, and return its output."""
        return self._builder.make("Cast", [source], name, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def dynamically_quantized(self, tensor: str) -> tuple[str, ...]:
        """Return the outputs of a tensor's DynamicQuantizeLinear: its integers, scale and zero point."""

        def make() -> tuple[str, ...]:
            builder, source = self._builder, self.equalized(tensor, self.as_float(tensor))
            outputs = tuple(builder.fresh(f"{tensor}_{part}") for part in ("q", "s", "z"))
            builder.append(Node(builder.fresh(f"{tensor}/Q"), "DynamicQuantizeLinear", (source,), outputs))
            return outputs

        return self._once((tensor, "dynamic"), make)
