"""Writing a candidate, and scoring the file that was written."""

from dataclasses import dataclass
from pathlib import Path

from qbench.analysis.candidate import Candidate
from qbench.analysis.comparison import Comparison
from qbench.analysis.evaluator import Evaluator
from qbench.data.store import SampleStore
from qbench.model.serialize import saving
from qbench.runtime.runner import Runner
from qbench.support.progress import Job


@dataclass(frozen=True)
class Export:
    """A written model, usable wherever a path is, with the figures of that very file."""

    path: Path
    comparison: Comparison

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"Wrote {self.path}\n{self.comparison}"


def write(
    evaluator: Evaluator, candidate: Candidate, path: Path, samples: SampleStore | None, job: Job
) -> Comparison:
    """The file takes its name only once ONNX Runtime has run it, so a failure leaves what was there."""
    with saving(candidate.graph, path) as draft:
        if samples is None:
            Runner(draft, evaluator.runtime)
            comparison = evaluator.compare(candidate, None, job)
        else:
            comparison = evaluator.compare_whole(candidate, draft, samples, job)
    return comparison
