"""`sensitivity()` on 64 samples, against an exhaustive run and against AIMET's per-layer analysis."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import suite


def aimet_seconds(python: Path, case: suite.Case, validation: suite.SampleStore) -> float:
    def images(samples: suite.SampleStore) -> np.ndarray:
        return np.concatenate([array for sample in samples for array in sample.feed.values()])

    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, "samples.npz")
        np.savez(samples, calibration=images(case.calibration), validation=images(validation))
        command = [python, Path(__file__).with_name("aimet_peer.py"), case.path, samples]
        return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])


def main() -> None:
    parser = suite.arguments(__doc__, ("resnet18", "mobilenetv3-small", "minilm"))
    parser.add_argument("--aimet", type=Path, help="a Python with aimet-onnx, which is then timed on ResNet-18")
    options = parser.parse_args()
    suite.print_header("Model", "Seconds", "Exhaustive", "Of its top five, found", "AIMET", "Faster by")
    for name in options.only:
        case = suite.load_case(name, options.models, options.data, validation=128)  # half of which guide searches
        bench = case.bench()
        evaluator = bench.session.evaluator
        evaluator.candidate(bench.recipe, suite.Job())  # calibration is not timed, for either tool
        tops, seconds = [], []
        for exhaustive in (False, True):
            start = time.perf_counter()
            tops.append(set(bench.sensitivity(exhaustive).index[:5]))
            seconds.append(time.perf_counter() - start)
        peer = (
            aimet_seconds(options.aimet, case, evaluator.splits.search) if options.aimet and name == "resnet18" else 0
        )
        against = (f"{peer:.0f}", f"{peer / seconds[0]:.1f}×") if peer else ("", "")
        suite.print_row(name, f"{seconds[0]:.1f}", f"{seconds[1]:.0f}", len(tops[0] & tops[1]), *against)


if __name__ == "__main__":
    main()
