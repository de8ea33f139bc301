"""Which kernel ONNX Runtime really runs for each node, read back from its optimized graph."""

import re
from collections import defaultdict, deque

import onnx

from qbench.backends.onnxruntime.session import OrtSession, SessionConfig
from qbench.backends.onnxruntime.tags import TAG, tagged
from qbench.backends.protocol import Kernel
from qbench.graph.deserialize import walk_protos
from qbench.graph.graph import Graph, Node
from qbench.support.files import scratch_folder

_CONVERSIONS = frozenset({"QuantizeLinear", "DequantizeLinear", "ReorderInput", "ReorderOutput"})
_INTEGER_PREFIXES = ("QLinear", "QGemm", "QAttention", "DynamicQuantize", "MatMulInteger", "ConvInteger")


def _optimized_nodes(graph: Graph, config: SessionConfig) -> list[onnx.NodeProto]:
    with scratch_folder() as folder:
        path = folder / "optimized.onnx"
        OrtSession(graph, config, optimized_path=path)
        optimized = onnx.load_model(path, load_external_data=False)
    return [node for body in walk_protos(optimized.graph) for node in body.node]


def read_kernels(graph: Graph, config: SessionConfig) -> dict[str, Kernel]:
    """Return the kernel of each of the graph's nodes, by name."""
    nodes = list(graph.by_name.values())
    optimized = _optimized_nodes(tagged(graph), config)
    writers = {name: proto for proto in optimized for name in proto.output}

    def computing(proto: onnx.NodeProto) -> onnx.NodeProto:
        """Step back over what only changes a tensor's type or layout."""
        while proto.input and proto.input[0] in writers:
            if proto.op_type not in _CONVERSIONS and (proto.op_type != "Transpose" or TAG.search(proto.name)):
                break
            proto = writers[proto.input[0]]
        return proto

    named: dict[str, list[onnx.NodeProto]] = defaultdict(list)  # kernels that bear a node's name
    writing: dict[str, onnx.NodeProto] = {}  # the kernel that computes a node's output
    for proto in optimized:
        for number in TAG.findall(proto.name)[:1]:
            named[nodes[int(number)].name].append(proto)
        for name in proto.output:
            if match := re.fullmatch(rf"{TAG.pattern}\d+", name):
                writing[nodes[int(match[1])].name] = computing(proto)

    def kernel(node: Node) -> Kernel:
        own = [p for p in named[node.name] if p.op_type not in _CONVERSIONS or p.op_type == node.op]
        if own and _performs(own[-1].op_type, node.op):
            return Kernel(own[-1].op_type)
        # A node without a kernel of its own went into the one that writes its nearest surviving result.
        queue, seen = deque([node]), {node.name}
        while queue:
            current = queue.popleft()
            if found := writing.get(current.name) or next(iter(named[current.name]), None):
                op = computing(found).op_type
                if node.op == "HardSwish" and op == "Mul":
                    return Kernel("HardSigmoid + Mul")  # which is how ONNX Runtime spells it out
                if current is not node and op == current.op and not _performs(op, node.op):
                    return Kernel("")  # what follows runs as it was written, so nothing took this node up
                return Kernel(op, fused=not _performs(op, node.op))
            readers = [r for name in current.outputs for r in graph.readers(name) if r.name not in seen]
            seen.update(reader.name for reader in readers)
            queue += readers
        return Kernel("")

    kernels = {node.name: kernel(node) for node in nodes}
    return {name: k._replace(is_integer=k.op.startswith(_INTEGER_PREFIXES)) for name, k in kernels.items()}


def _performs(kernel: str, op: str) -> bool:
    """Return whether a kernel is a form of an operator, as QLinearConv is of Conv, and not a fusion around it."""
    return op in kernel or (op.startswith(("MatMul", "Gemm")) and ("MatMul" in kernel or "Gemm" in kernel))
