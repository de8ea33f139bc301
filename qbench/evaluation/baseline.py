"""The float model and its samples, with all that follows from those alone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property

from qbench.backends.onnxruntime.session import versions
from qbench.backends.protocol import Backend
from qbench.calibration.statistics import Statistics
from qbench.data.splits import Splits
from qbench.data.store import SampleStore
from qbench.evaluation.costs import multiply_adds, observed_shapes
from qbench.evaluation.image_scaling import ScalingCheck, check_scaling
from qbench.evaluation.reference import Reference
from qbench.evaluation.scoring import Scorer
from qbench.importers.load import Source
from qbench.metrics.tasks import MetricChoice
from qbench.parallel.dispatch import Cluster
from qbench.parallel.executors import Connection
from qbench.parallel.workers import Workers
from qbench.quantization.planner import Planner
from qbench.support.errors import QbenchError
from qbench.support.progress import Job


@contextmanager
def _first_run(source: Source, reference: Reference | None, splits: Splits | None) -> Iterator[None]:
    """Hash the file and run it on one sample in the background, while the block runs. Both release the GIL."""
    with ThreadPoolExecutor(2) as pool:
        run = pool.submit(reference.of, splits.search, 0) if reference and splits else None
        pool.submit(lambda: source.sha256)
        try:
            yield
        finally:
            if run:  # ONNX Runtime is best at naming what is wrong with a broken file
                run.result()


def _run_largest(reference: Reference, splits: Splits) -> None:
    """Run the largest sample if their sizes differ, so that a model's size limit shows when it is opened."""
    parts = splits.calibration, splits.search, splits.confirm
    sizes = {
        (part, index): sum(array.size for array in samples[index].feed.values())
        for part, samples in enumerate(parts)
        for index in samples.distinct_layouts()
    }
    if len(set(sizes.values())) > 1:
        part, index = max(sizes, key=sizes.__getitem__)
        reference.of(parts[part], index)


class Baseline:
    """The float model, samples and statistics that every quantized model is planned from and measured against."""

    def __init__(
        self,
        source: Source,
        splits: Splits | None,
        backend: Backend,
        metric: MetricChoice = None,
        channel: Connection | None = None,
    ) -> None:
        self.source, self._splits, self.backend = source, splits, backend
        self.workers = Workers() if channel is None else Cluster(channel, source, versions)
        # Samples run side by side, so each run gets only its share of the cores.
        self.sample_backend = backend.with_threads(self.workers.threads(len(splits.search)) if splits else 0)
        reference = self.reference = Reference(source, self.sample_backend) if splits else None
        with _first_run(source, reference, splits):
            self.graph = backend.complete_types(source.normalized)
            statistics = None
            if splits:
                statistics = Statistics(self.graph, splits.calibration, backend, self.workers, source.check_weights)
                if channel is None:
                    statistics.warm_up()
        if reference and splits:
            _run_largest(reference, splits)
        self._metric_choice = metric
        self._scorer = Scorer.fitted(reference, source.graph, splits.search, metric) if reference and splits else None
        self.planner = Planner(self.graph, statistics)

    @property
    def has_data(self) -> bool:
        return self._splits is not None

    @property
    def splits(self) -> Splits:
        if self._splits is None:
            raise QbenchError("This needs samples to run the model on. Open the model with data.")
        return self._splits

    @property
    def statistics(self) -> Statistics:
        assert self.splits and self.planner.statistics
        return self.planner.statistics

    @property
    def scorer(self) -> Scorer:
        assert self.splits and self._scorer
        return self._scorer

    @cached_property
    def scaling(self) -> ScalingCheck:
        """What is known about the scaling of the input images. The first reading may run the float model."""
        if not (reference := self.reference):
            return ScalingCheck()

        def scorer_for(labelled: SampleStore) -> Scorer:
            if labelled is self.splits.search:
                return self.scorer
            return Scorer.fitted(reference, self.source.graph, labelled, self._metric_choice)

        return check_scaling(self.splits, reference, scorer_for)

    def work(self, job: Job) -> dict[str, int]:
        """Return the multiply-adds of each layer, for the largest calibration sample."""
        if not self.has_data:
            return {}
        shapes = observed_shapes(self.statistics, job)
        return {name: count for name, node in self.graph.by_name.items() if (count := multiply_adds(node, shapes))}
