"""ONNX Runtime behind the backend protocol."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from qbench.backends.onnxruntime import kernels, profile, types
from qbench.backends.onnxruntime.session import OrtSession, SessionConfig, versions
from qbench.backends.protocol import Allocator, Kernel, Model
from qbench.data.store import Feed
from qbench.graph.graph import Graph
from qbench.support.cache import digest


class OnnxRuntime(SessionConfig):
    """The backend that previews every edit. `Backend` describes its methods."""

    @property
    def fingerprint(self) -> str:
        return digest(self.providers, versions(), *(library.key for library in self.libraries))

    def describe(self) -> str:
        return f"ONNX Runtime {versions()['onnxruntime']} ({', '.join(self.provider_names)})"

    def with_threads(self, threads: int) -> Self:
        return replace(self, threads=threads)

    def load(self, model: Model, allocator: Allocator = Allocator.OWN_ARENA) -> OrtSession:
        return OrtSession(model, self, allocator=allocator)

    def complete_types(self, graph: Graph) -> Graph:
        return types.complete_types(graph, self)

    def kernels(self, graph: Graph) -> dict[str, Kernel]:
        return kernels.read_kernels(graph, self)

    def node_times(self, graph: Graph, feeds: Sequence[Feed]) -> dict[str, float]:
        return profile.node_times(graph, feeds, self)
