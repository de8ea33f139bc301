"""The precisions that need no data, beside ONNX Runtime's quantizers. The samples only score the files."""

import tempfile
from pathlib import Path

import suite

# isort: split
import ort_peer

import qbench

RUNS = [
    *((name, "dynamic", ort_peer.dynamic) for name in ("distilbert-sst2", "distilgpt2", "minilm", "deit-tiny")),
    ("distilbert-sst2", "w4", ort_peer.four_bit),
    ("mobilenetv3-small", "w8", None),
]


def main() -> None:
    options = suite.arguments(__doc__, suite.MODELS).parse_args()
    suite.print_header("Model", "File", "KL or SQNR", "Without saturation", "Agreement", "MB", "Over float")
    for name, precision, peer in RUNS:
        if name not in options.only:
            continue
        case = suite.load_case(name, options.models, options.data)
        bench = case.bench()
        with tempfile.TemporaryDirectory() as folder:
            files = {f"qbench {precision}": qbench.quantize(case.path, None, Path(folder, "qbench.onnx"), precision)}
            files |= {"ORT": peer(case.path, Path(folder, "ort.onnx"))} if peer else {}
            for (label, path), speedup in zip(files.items(), suite.speedups(case, list(files.values())), strict=True):
                result = suite.score_file(bench, path, case.validation)
                can_saturate = precision == "dynamic" and label == "ORT"
                exact = suite.score_file(bench, path, case.validation, saturating=False) if can_saturate else None
                suite.print_row(
                    name,
                    label,
                    suite.error_text(result),
                    suite.error_text(exact) if exact else "",
                    f"{result.agreement:.1%}" if result.judged_by_kl else "",
                    f"{result.size_bytes / 1e6:.3f}",
                    f"{speedup:.2f}×",
                )


if __name__ == "__main__":
    main()
