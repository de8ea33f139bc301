"""Writing the quantized graph that a plan describes, with one emitter for each kind of arithmetic."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import onnx

from qbench.graph.graph import Graph, Node
from qbench.quantization import integer_io as interface
from qbench.quantization import traits
from qbench.quantization.operators import LOOKUP
from qbench.quantization.plan import Plan, has_four_bit_kernel
from qbench.recipe import recipe
from qbench.rewrite.context import Context
from qbench.rewrite.emitters.integer_io import write_accumulators, write_input_quantizer
from qbench.rewrite.emitters.products import write_dynamic, write_dynamic_lstm, write_four_bit
from qbench.rewrite.emitters.static import write_static
from qbench.rewrite.emitters.stored import write_lookup, write_weight_only
from qbench.rewrite.passes import PASSES
from qbench.support.replay import Recordings


@dataclass(frozen=True, eq=False)
class Built:
    """The graph that is previewed and exported, with the plan that it came from."""

    plan: Plan
    graph: Graph
    integers: Mapping[tuple[str, int], str]  # the name of each quantized tensor's integers
    renamed: Mapping[str, str]  # the name of a float tensor, where it is not the model's own
    halves: Mapping[str, str]  # the name of each tensor that is computed in fp16


def build(plan: Plan, recordings: Recordings) -> Built:
    """Write the quantized graph that a plan describes, and run its target's passes over it.

    `recordings` holds earlier builds, of which only what differs is redone.
    """
    context = Context(plan, recordings)
    builder = context.builder
    builder.origin = plan.graph.nodes[0].name if plan.graph.nodes else ""
    for name, quantizer in plan.integer_inputs.items():
        write_input_quantizer(context, name, quantizer)
    nodes = builder.take()
    for written in context.memo.each(partial(_write_node, context), plan.graph.nodes):
        nodes += written

    metadata = {key: value for key, value in plan.graph.metadata.items() if not key.startswith("qbench.")}
    metadata[recipe.METADATA_KEY] = plan.recipe.to_json(indent=None)
    if plan.integer_inputs or plan.integer_outputs:
        metadata[interface.METADATA_KEY] = plan.integer_io.model_dump_json(exclude_none=True)
    graph = builder.finish(nodes, metadata=metadata)
    for name in plan.target.passes:
        graph = PASSES[name](graph, plan)
    qdq = context.qdq
    return Built(plan, graph, {**qdq.integers_of}, {**qdq.renamed}, {**qdq.halves_of})


def _write_node(context: Context, node: Node) -> tuple[Node, ...]:
    """Return the nodes that replace one node of the float graph."""
    plan, builder = context.plan, context.builder
    if plan.configs[node.name].fused_into or node.name in context.folded:
        return ()
    bodies = []
    for body in node.bodies:
        with context.qdq.scope():
            bodies.append(body._replace(nodes=tuple(new for old in body.nodes for new in _write_node(context, old))))
    builder.origin = node.name
    writer = _writer(plan, node)
    writer(context, node._replace(bodies=tuple(bodies)) if bodies else node)
    if writer is not write_accumulators:
        for tensor in (plan.assignment.result_of(node), *node.outputs[1:]):
            context.quantize_result(tensor)
    return tuple(builder.take())


def _writer(plan: Plan, node: Node) -> Callable[[Context, Node], None]:
    """Return the emitter for a node's precision."""
    spec, structure = plan.configs[node.name].spec, plan.structure
    match spec.arithmetic:
        case "float":
            return _write_float
        case "half":
            return _write_half
        case "static":
            port = plan.integer_outputs.get(plan.assignment.result_of(node))
            return write_accumulators if port and port.dtype == "int32" else write_static
        case "dynamic":
            return write_dynamic_lstm if node.op == "LSTM" else write_dynamic
        case "weight_only" if structure.roles[node.name].spec is LOOKUP:
            return write_lookup
        case "weight_only":
            has_kernel = spec.has_blocks and has_four_bit_kernel(node.name, structure, plan.recipe)
            return write_four_bit if has_kernel else write_weight_only


def _write_float(context: Context, node: Node) -> None:
    read = context.qdq.for_shape if node.op in traits.SHAPE_READERS else context.qdq.as_float
    inputs, outputs = tuple(map(read, node.inputs)), tuple(map(context.output, node.outputs))
    context.builder.append(node._replace(inputs=inputs, outputs=outputs))


def _write_half(context: Context, node: Node) -> None:
    """Write a node and its fused bias in fp16, with Casts on both sides."""
    plan, builder, qdq = context.plan, context.builder, context.qdq
    role, result = plan.structure.roles[node.name], plan.assignment.result_of(node)
    is_move = role.spec is not None and role.spec.kind == "move" and not role.spec.clamps
    for part in (node,) if result == node.outputs[0] else (node, plan.graph.producers[result]):
        # The scales of a Resize stay float32.
        inputs = tuple(
            qdq.as_half(name) if plan.graph.is_float(name) and not (is_move and index) else name
            for index, name in enumerate(part.inputs)
        )
        halves = {name: builder.fresh(f"{name}_half") for name in part.outputs if plan.graph.is_float(name)}
        builder.append(part._replace(inputs=inputs, outputs=tuple(halves.get(name, name) for name in part.outputs)))
        for name, half in halves.items():
            qdq.set_half(name, half)
            builder.add("Cast", [half], context.output(name), to=onnx.TensorProto.FLOAT)  # pruned if unused
