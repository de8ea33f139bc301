"""What `tune` reaches, beside ONNX Runtime's fastest int8 file. Figures are from the confirming samples."""

import tempfile
import time
import warnings
from pathlib import Path

import suite

# isort: split
import ort_peer

import qbench
from qbench.evaluation.tables import integer_share

BUDGETS = {
    "resnet18": {"max_kl": 0.0065, "max_size_mb": 13},
    "resnet50": {"max_kl": 0.018, "max_size_mb": 29},
    "mobilenetv3-small": {"max_kl": 0.01, "max_size_mb": 3.3},
    "efficientnet-b0": {"max_kl": 0.005, "max_size_mb": 6.7},
    "deit-tiny": {"max_kl": 0.0018, "max_size_mb": 7},
    "distilbert-sst2": {"max_kl": 0.003, "max_size_mb": 75},
    "distilgpt2": {"max_kl": 0.03, "max_size_mb": 135},
    "minilm": {"min_sqnr_db": 23, "max_size_mb": 26},
}
HELD = {"mobilenetv3-small": "w8a8", "efficientnet-b0": "w8a8", "distilgpt2": "w4"}


def peer_files(case: suite.Case, folder: Path) -> list[Path]:
    if case.name in suite.IMAGE_MODELS[:4]:
        return [ort_peer.static(case.path, folder / "static.onnx", list(case.feeds("calibration"))[:16])]
    files = [ort_peer.dynamic(case.path, folder / "dynamic.onnx")]
    if case.name != "minilm":  # for which it writes an invalid file
        files.append(ort_peer.matmul_only(case.path, folder / "matmul.onnx", list(case.feeds("calibration"))[:8]))
    return files


def metric_text(comparison: qbench.Comparison) -> str:
    if not comparison.measure:
        return ""
    spec = ".1%" if comparison.measure.is_share else ".4g"
    return f"{comparison.metric_name} {comparison.float_metric:{spec}} → {comparison.metric:{spec}}"


def run(case: suite.Case, mode: str, folder: Path, verbose: bool) -> None:
    start = time.perf_counter()
    bench = case.bench()
    if mode == "held" and HELD[case.name] == "w8a8":
        bench.set(op="Conv", precision="w8a8")
        bench.set(op="Gemm", precision="w8a8")
    elif mode == "held":
        bench.set("*", precision=HELD[case.name])
    tuning = bench.tune(**BUDGETS[case.name] if mode == "targets" else {})
    seconds = time.perf_counter() - start
    for trial in tuning.trials if verbose else ():
        print(f"    {trial.label}: {trial.share_of_limit.value:.2f} of the budget, {trial.speedup:.2f}× float")

    # With a precision held the search has only a few recipes to pick from, and one point of top-1 needs every sample.
    evaluator, result = bench.session.evaluator, tuning.comparison
    if mode == "held":
        result = qbench.compare(case.path, bench.export(folder / "held.onnx"), case.validation)
    candidate = evaluator.candidate(bench.recipe, suite.Job())
    share = integer_share(candidate, evaluator.baseline.work(suite.Job()), evaluator.kernels(candidate))
    ours, *theirs = suite.speedups(case, [candidate.graph, *(peer_files(case, folder) if mode == "targets" else ())])
    suite.print_row(
        case.name,
        suite.error_text(result),
        metric_text(result),
        f"{result.size_bytes / 1e6:.1f} ({result.float_size_bytes / result.size_bytes:.1f}×)",
        f"{ours:.2f}×",
        f"{ours / max(theirs):.2f}×" if theirs else "",
        f"{share:.0%}",
        f"{seconds:.0f}",
        result.verdict.status,
        tuning.label + " (time limit)" * bool(tuning.stopped),
    )


def main() -> None:
    parser = suite.arguments(__doc__, ())
    modes = {"targets": BUDGETS, "default": suite.MODELS, "held": HELD}
    parser.add_argument("--mode", choices=modes, default="targets", help="tight budgets, none, or one precision held")
    parser.add_argument("--verbose", action="store_true", help="list every trial")
    options = parser.parse_args()
    warnings.simplefilter("ignore", qbench.QbenchWarning)  # a missed budget shows in the table
    suite.print_header(
        "Model",
        "KL or SQNR",
        "Metric",
        "MB",
        "Over float",
        "Over ORT",
        "Integer work",
        "Seconds",
        "Budget",
        "Recipe",
    )
    for name in options.only or modes[options.mode]:
        with tempfile.TemporaryDirectory() as folder:
            run(
                suite.load_case(name, options.models, options.data),
                options.mode,
                Path(folder),
                options.verbose,
            )


if __name__ == "__main__":
    main()
