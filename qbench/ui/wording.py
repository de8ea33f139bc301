"""Sentences that several parts of the page share."""

from qbench.analysis.comparison import Comparison


def verdict_text(comparison: Comparison) -> str:
    if comparison.verdict.status == "unmeasured":
        return "Accuracy is not measured" + " without data" * (not comparison.samples)
    return f"{'Budget' if comparison.budget else 'Default budget'} {comparison.verdict.text}"
