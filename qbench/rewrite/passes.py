"""The passes over a graph that follow the emitters. Each target lists those that it needs, in their order."""

from collections.abc import Callable
from dataclasses import replace

from qbench.graph.graph import Graph, Node, expand
from qbench.graph.passes.opset import raise_opset
from qbench.quantization.plan import Plan, may_write_contrib
from qbench.rewrite.lowering import lower
from qbench.rewrite.qdq_builder import BARRIER

Pass = Callable[[Graph, Plan], Graph]

_MAX_COPY_BYTES = 4096  # a smaller constant may as well be stored twice


def _as_sums(graph: Graph, is_chosen: Callable[[Node], bool]) -> Graph:
    return replace(
        graph, nodes=expand(graph.nodes, lambda node: [node._replace(op="Sum") if is_chosen(node) else node])
    )


def barriers_as_sums(graph: Graph, plan: Plan) -> Graph:
    """Write each barrier against fusion as a Sum of one tensor, which ONNX Runtime neither removes nor sees through."""
    return _as_sums(graph, lambda node: node.op == BARRIER and not node.domain)


def unfuse_skip_layer_norm(graph: Graph, plan: Plan) -> Graph:
    """Write a residual Add before a LayerNormalization as a Sum.

    ONNX Runtime 1.32 would fuse the two into SkipLayerNormalization, which on a CPU is slower than they are.
    """
    floats = plan.graph

    def is_residual(written: Node) -> bool:
        node = floats.by_name.get(written.name) if written.op == "Add" else None
        reader = floats.only_reader(node.outputs[0]) if node else None
        if not node or not reader or reader.op != "LayerNormalization" or plan.configs[node.name].precision != "float":
            return False
        return floats.is_float(node.outputs[0]) and floats.constants.keys().isdisjoint(node.inputs)

    return _as_sums(graph, is_residual)


def convert_opset(graph: Graph, plan: Plan) -> Graph:
    """Raise the graph to the opset that its precisions need."""
    return raise_opset(graph, plan.opset)


def lower_to_integer_operators(graph: Graph, plan: Plan) -> Graph:
    """Replace Q/DQ patterns with operators such as QLinearConv, if the recipe asks for that format."""
    if plan.recipe.format != "qoperator":
        return graph
    floats = {name for name, config in plan.configs.items() if config.precision == "float"}
    return lower(graph, may_write_contrib(plan.recipe), floats, plan.structure.ops)


def share_constants(graph: Graph, plan: Plan) -> Graph:
    """Compute a constant from its transpose, or from itself under another name, where the graph holds both."""
    names = {constant: name for name, constant in graph.constants.items()}
    sources = {n: names[c] for n, c in graph.constants.items() if names[c] != n and c.array.nbytes > _MAX_COPY_BYTES}
    # These win, so that every source is itself stored.
    sources |= {n: names[c.transpose_of] for n, c in graph.constants.items() if c.transpose_of in names}
    sources = {name: source for name, source in sources.items() if name not in graph.results}
    if not sources:
        return graph
    nodes: list[Node] = []
    constants = dict(graph.constants)
    for node in graph.nodes:
        for name in node.reads():
            if name in sources and name in constants:
                op = "Identity" if constants.pop(name) is graph.constants[sources[name]] else "Transpose"
                nodes.append(Node(f"{name}/{op}", op, (sources[name],), (name,), origin=node.origin))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants)


PASSES: dict[str, Pass] = {
    function.__name__: function
    for function in (
        barriers_as_sums,
        unfuse_skip_layer_norm,
        convert_opset,
        lower_to_integer_operators,
        share_constants,
    )
}
