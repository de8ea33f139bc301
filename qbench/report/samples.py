"""The examples that quantization hurt most, for a report that is asked to show them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from qbench.analysis.comparison import Comparison
from qbench.analysis.wording import decibel_text
from qbench.data.store import SampleStore
from qbench.plots.pictures import preview
from qbench.session.examples import class_name, worst_examples

_SHOWN = 12


class Card(NamedTuple):
    preview: Mapping[str, str]
    damage: str
    predicted: list[str]  # by the float and by the quantized model, where each predicts one class


def worst_cards(comparison: Comparison, samples: SampleStore) -> list[Card]:
    return [
        Card(
            preview(samples, example.feed, example.row),
            f"SQNR {decibel_text(example.sqnr_db)}" if math.isnan(example.kl) else f"KL {example.kl:.2g}",
            [class_name(samples, number) for number in example.predicted or ()],
        )
        for example in worst_examples(comparison)[:_SHOWN]
    ]
