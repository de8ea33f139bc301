"""How much quantization changed each scored example."""

import math
from typing import NamedTuple

from qbench.data.store import SampleStore
from qbench.evaluation.comparison import Comparison
from qbench.evaluation.scoring import decibels


class Example(NamedTuple):
    """How much quantization changed one example, which is row `row` of the batch numbered `feed`."""

    feed: int
    row: int
    kl: float  # NaN without predictions
    sqnr_db: float  # of the worst output, over the example's whole batch
    changed: int  # the number of its predictions that changed
    predicted: tuple[int | str, ...] | None  # the float and the quantized model's class


def worst_examples(comparison: Comparison) -> list[Example]:
    """Return the scored examples, worst first: by KL where the model predicts classes, and otherwise by SQNR."""
    examples = []
    is_judged = [
        part.rpartition("[")[0] not in comparison.ignored and part not in comparison.ignored
        for part in comparison.outputs
    ]
    for feed, score in enumerate(comparison.scores):
        sqnr = min(decibels(*score.power[is_judged].T).tolist(), default=math.nan)
        rows = [(0, 0, 0)] if score.divergence is None else score.divergence.tolist()
        for row, (divergence, equal, count) in enumerate(rows):
            kl = divergence / count if count and comparison.kl_interval else math.nan
            predicted = None if score.predicted is None else tuple(score.predicted[row].tolist())
            examples.append(Example(feed, row, kl, sqnr, int(count - equal), predicted))
    if comparison.judged_by_kl:
        return sorted(examples, key=lambda example: -example.kl)
    return sorted(examples, key=lambda example: example.sqnr_db)


def class_name(samples: SampleStore, number: int | str) -> str:
    """Return the name of a class, or "class N" if the samples have no name for it."""
    if isinstance(number, str):
        return number
    names = samples.class_names or ()
    return names[number] if 0 <= number < len(names) else f"class {number}"


def label_text(samples: SampleStore, feed: int, row: int) -> str:
    """Return an example's label as text, or "" unless the label is a single value."""
    labels = samples.label(feed)
    if labels is None or labels.size != samples.batch_sizes[feed] or row >= labels.size:
        return ""
    label = labels.reshape(-1).tolist()[row]
    return class_name(samples, label) if isinstance(label, int) else str(label)
