"""The plain recipe's file beside that of ONNX Runtime's `quantize_static`, on the same samples."""

import tempfile
import warnings
from pathlib import Path

import suite

# isort: split
import ort_peer

import qbench


def main() -> None:
    options = suite.arguments(__doc__, ("resnet18", "resnet50", "distilbert-sst2")).parse_args()
    warnings.simplefilter("ignore", qbench.QbenchWarning)
    suite.print_header("Model", "File", "KL", "Agreement", "Top-1", "MB", "Over float")
    for name in options.only:
        case = suite.load_case(name, options.models, options.data)
        bench = case.bench()
        with tempfile.TemporaryDirectory() as folder:
            ours = bench.export(Path(folder, "qbench.onnx"))
            theirs = ort_peer.static(case.path, Path(folder, "ort.onnx"), case.feeds("calibration"))
            speedups = [f"{speedup:.2f}×" for speedup in suite.speedups(case, [ours.path, theirs])]
            rows = {
                "qbench": (suite.score_file(bench, ours.path, case.validation), speedups[0]),
                "ORT": (suite.score_file(bench, theirs, case.validation), speedups[1]),
                "ORT, without saturation": (suite.score_file(bench, theirs, case.validation, saturating=False), ""),
            }
        for label, (result, speedup) in rows.items():
            accuracy = f"{result.float_metric:.1%} → {result.metric:.1%}"
            size = f"{result.size_bytes / 1e6:.2f}"
            suite.print_row(name, label, f"{result.kl:.2g}", f"{result.agreement:.1%}", accuracy, size, speedup)


if __name__ == "__main__":
    main()
