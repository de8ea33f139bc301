"""The examples that quantization hurt most, for a report that is asked to show them."""

from collections.abc import Mapping
from typing import NamedTuple

from qbench.data.store import SampleStore
from qbench.evaluation.comparison import Comparison
from qbench.plots.pictures import damage_text, preview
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
            damage_text(example),
            [class_name(samples, number) for number in example.predicted or ()],
        )
        for example in worst_examples(comparison)[:_SHOWN]
    ]
