"""What the emitters share while a graph is rewritten."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from qbench.graph.builder import GraphBuilder
from qbench.graph.graph import Node
from qbench.quantization.plan import Plan
from qbench.quantization.qtensor import QParams
from qbench.quantization.weights import QuantizedWeight
from qbench.rewrite.qdq_builder import QdqBuilder
from qbench.support.replay import MemoTable, Recordings


class Context:
    """Holds the plan and the builders that every emitter writes through.

    Whatever an emitter reads from the plan or its recipe is recorded, so it is skipped only while all that is the same.
    """

    def __init__(self, plan: Plan, recordings: Recordings) -> None:
        self.memo = memo = MemoTable(recordings, (plan.structure, plan.opset))
        parts = {"assignment": memo.watched(plan.assignment), "recipe": memo.attributes(dict(plan.recipe))}
        self.plan: Plan = replace(memo.watched(plan), **parts)
        self.builder = GraphBuilder(plan.graph, memo.table)
        self.qdq = QdqBuilder(self.plan, self.builder, memo)
        self.folded = memo.table({name: True for own in plan.integer_inputs.values() for name in own.folded})

    def output(self, tensor: str) -> str:
        """Return the name under which a node writes a tensor's float values.

        A model's input or output gives its own name to its quantized form, so its float values get another.
        """
        plan, renamed = self.plan, self.qdq.renamed
        is_taken = tensor in plan.integer_outputs or (tensor in plan.assignment.stored and tensor in plan.graph.results)
        if (is_taken or tensor in plan.integer_inputs) and tensor not in renamed:
            renamed[tensor] = self.qdq.typed(self.builder.fresh(f"{tensor}_float"), tensor, np.float32)
        return renamed.get(tensor, tensor)

    def quantize_result(self, tensor: str) -> None:
        """Quantize a tensor right after its node, so that a partition that ends there passes integers on."""
        plan, qdq = self.plan, self.qdq
        port, bits = plan.integer_outputs.get(tensor), plan.assignment.stored.get(tensor)
        output_qparams = QParams(port.scale[0], int(port.zero_point[0]), port.dtype) if port else None
        if bits:
            qparams = plan.tensor_qparams[tensor, bits]
            integers = qdq.quantize(tensor, self.output(tensor), qparams, tensor if qparams == output_qparams else "")
            qdq.set_integers(tensor, bits, integers)
            if qparams == output_qparams:
                return
            if tensor in plan.graph.results and not port:
                qdq.dequantize(tensor, integers, qparams, tensor)
        elif (tensor, 8) in plan.tensor_qparams:
            qdq.integers(tensor, 8)
        if output_qparams:
            qdq.quantize(tensor, qdq.as_float(tensor), output_qparams, tensor)

    def float_bias(self, node: Node, weight: QuantizedWeight) -> str:
        """Store a layer's float bias and return its name, or "" if it has none or a separate Add holds it."""
        if weight.bias is None or not self.plan.assignment.owns_bias(node.name):
            return ""
        return self.builder.constant(f"{node.name}/bias", weight.bias)

    def add_bias(self, node: Node, product: str, bias: str, output: str) -> None:
        """Add a bias to a product, under the name of the model's own Add if it has one."""
        add = self.plan.structure.bias_adds.get(node.name)
        name = add.name if add else self.builder.fresh(f"{node.name}/Add")
        self.builder.append(Node(name, "Add", (product, bias), (output,)))

    @contextmanager
    def biased(self, node: Node, bias: str, name: str) -> Iterator[str]:
        """Yield the name under which a layer is to write its product, and then add the bias to it, if there is one."""
        output = self.output(self.plan.assignment.result_of(node))
        product = self.builder.fresh(name) if bias else output
        yield product
        if bias:
            self.add_bias(node, product, bias, output)
