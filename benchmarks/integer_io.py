"""A model that takes raw uint8 photos, against the same recipe with float inputs and outputs."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import suite

import qbench
from qbench.backends.capture import ActivationCapture


def border_over_inside(bench: qbench.Workbench, case: suite.Case) -> float:
    """The mean squared error after the first Conv, where its window reaches into the padding and elsewhere."""
    evaluator = bench.session.evaluator
    candidate = evaluator.candidate(bench.recipe, suite.Job())
    tensor = bench.nodes().query("op == 'Conv'").output.iloc[0]
    view = candidate.tensors[tensor]
    floats, integers = (
        ActivationCapture(evaluator.baseline.graph, [tensor], suite.OnnxRuntime()),
        ActivationCapture(candidate.graph, [view.name], suite.OnnxRuntime(), in_partitions=False),
    )
    errors = sum(
        ((view.real(next(integers.run(feed, candidate.io.quantize))[1]) - next(floats.run(feed))[1]) ** 2).mean((0, 1))
        for feed, _ in case.validation[:64]
    )
    is_inside = np.zeros(errors.shape, bool)
    is_inside[2:-1, 2:-1] = True  # for a 7 × 7 window at stride 2
    return errors[~is_inside].mean() / errors[is_inside].mean()


def main() -> None:
    options = suite.arguments(__doc__, ("resnet18",)).parse_args()
    suite.print_header(
        "Model", "Input", "Operators before the first Conv", "KL", "Border error over inside", "Over float"
    )
    for name in options.only:
        case = suite.load_case(name, options.models, options.data)
        bench = case.bench()
        for integer_io in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                export = bench.export(Path(folder, "out.onnx"), integer_io=integer_io, format="qoperator")
                graph, kl = onnx.load(export.path).graph, qbench.compare(case.path, export, case.validation).kl
            ops = [node.op_type for node in graph.node]
            suite.print_row(
                name,
                onnx.helper.printable_type(graph.input[0].type),
                ", ".join(dict.fromkeys(ops[: ops.index("QLinearConv")])),
                f"{kl:.3g}",
                f"{border_over_inside(bench, case):.2f}×",
                f"{export.comparison.latency.speedup:.2f}×",
            )


if __name__ == "__main__":
    main()
