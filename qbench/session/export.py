"""Writing a candidate, and scoring the file that was written."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from qbench.analysis.candidate import Candidate
from qbench.analysis.comparison import Comparison
from qbench.analysis.evaluator import Evaluator
from qbench.data.store import SampleStore
from qbench.model.serialize import saving
from qbench.runtime.runner import Runner
from qbench.support.errors import QbenchError, QbenchWarning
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
    evaluator: Evaluator,
    candidate: Candidate,
    path: Path,
    samples: SampleStore | None,
    job: Job,
    refuse_clear_miss: bool,
) -> Comparison:
    """The file takes its name only once ONNX Runtime has run it, so a failure leaves what was there."""
    with saving(candidate.graph, path) as draft:
        if samples is None:
            Runner(draft, evaluator.runtime)
            comparison = evaluator.compare(candidate, None, job)
        else:
            comparison = evaluator.compare_whole(candidate, draft, samples, job)
        if comparison.verdict.is_clear_miss and refuse_clear_miss:
            raise QbenchError(
                f"Nothing was written: on the confirming samples, the best recipe found {comparison.verdict.text}. "
                "Give more samples or a longer time_limit_s, or set a budget that you accept."
            )
    return comparison


def warn_if_missed(export: Export) -> None:
    comparison = export.comparison
    if comparison.verdict.missed:
        budget = "its budget" if comparison.budget else "the default budget"
        message = f"{export.path} was written, but against {budget} it {comparison.verdict.text}."
        warnings.warn(message, QbenchWarning, stacklevel=3)
