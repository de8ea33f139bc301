"""How the work divides over the single-threaded workers of a local Dask cluster, against this machine's cores."""

import suite
from distributed import Client, LocalCluster
from timing import seconds

from qbench.support.threads import CORES


def measure(case: suite.Case, executor: Client | None) -> tuple[list[float], tuple]:
    bench = case.bench(executor=executor)
    evaluator = bench.session.evaluator

    def score_all() -> object:
        return evaluator.compare(evaluator.candidate(bench.recipe, suite.Job()), case.validation, suite.Job())

    calibration = seconds(lambda: evaluator.candidate(bench.recipe, suite.Job()))
    validation, sensitivity = seconds(score_all), seconds(bench.sensitivity)
    return [calibration, validation, sensitivity], (score_all(), bench.session.harms)


def main() -> None:
    options = suite.arguments(__doc__, ("resnet18", "distilbert-sst2")).parse_args()
    suite.print_header("Model", "Run on", "Calibration", "Validation", "Sensitivity", "Results")
    for name in options.only:
        case = suite.load_case(name, options.models, options.data, validation=250, calibration=250)
        times, expected = measure(case, None)
        suite.print_row(name, f"{CORES} cores, no executor", *(f"{time:.1f} s" for time in times), "")
        for count in sorted({1, CORES}):
            shape = {"n_workers": count, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
            with LocalCluster(**shape) as cluster, Client(cluster) as client:
                times, found = measure(case, client)
            cells = (f"{time:.1f} s" for time in times)
            suite.print_row(
                name, f"{count} worker{'s' * (count > 1)}", *cells, "equal" if found == expected else "DIFFER"
            )


if __name__ == "__main__":
    main()
