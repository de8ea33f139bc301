"""`sensitivity()` on 64 samples, against an exhaustive run."""

import time

import suite


def main() -> None:
    options = suite.arguments(__doc__, ("resnet18", "mobilenetv3-small", "minilm")).parse_args()
    suite.print_header("Model", "Seconds", "Exhaustive", "Of its top five, found")
    for name in options.only:
        case = suite.load_case(name, options.models, options.data, validation=128)  # half of which guide searches
        bench = case.bench()
        evaluator = bench.session.evaluator
        evaluator.candidate(bench.recipe, suite.Job())  # calibration is not timed
        tops, seconds = [], []
        for exhaustive in (False, True):
            start = time.perf_counter()
            tops.append(set(bench.sensitivity(exhaustive).index[:5]))
            seconds.append(time.perf_counter() - start)
        suite.print_row(name, f"{seconds[0]:.1f}", f"{seconds[1]:.0f}", len(tops[0] & tops[1]))


if __name__ == "__main__":
    main()
