"""Confirming a guessed scaling of images by the float model's accuracy on their labels.

A wrong scaling does not show in a comparison, since both models get the same wrong inputs. It shows in use,
where the real inputs lie outside the calibrated ranges.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qbench.data.images.scalings import CommonScaling, common_scalings, guessed_scaling, rescaled
from qbench.data.preprocessing import ImagePreprocessing
from qbench.data.splits import SEED, Splits
from qbench.data.store import Sample, SampleStore
from qbench.evaluation.reference import Reference
from qbench.evaluation.scoring import Scorer
from qbench.metrics.tasks.base import Metric
from qbench.support.cache import Array
from qbench.support.errors import QbenchError
from qbench.support.threads import ordered_map

MIN_IMAGES = 16
MAX_IMAGES = 48


class ScalingCheck(NamedTuple):
    """What is known of the images' scaling. It is empty where nothing had to be guessed."""

    is_guessed: bool = False
    notes: tuple[str, ...] = ()

    def refuse_guess(self) -> None:
        """Raise a `QbenchError` if the scaling is an unconfirmed guess."""
        if self.is_guessed:
            raise QbenchError(f"Nothing was written. {' '.join(self.notes)}")


def check_scaling(splits: Splits, reference: Reference, scorer_for: Callable[[SampleStore], Scorer]) -> ScalingCheck:
    """Try to confirm the default image scaling by the labels. Nothing is run if no samples use that default."""
    parts = splits.search, splits.calibration, splits.confirm
    guessed = [(part, settings) for part in parts if (settings := guessed_scaling(part.preprocessing))]
    if not guessed:
        return ScalingCheck()
    labelled = [(part, settings) for part, settings in guessed if part.labelled]
    settings = (labelled or guessed)[0][1]
    picks = _pick([part for part, own in labelled if own == settings])
    count = sum(part.batch_sizes[index] for part, index in picks)
    if not picks:
        warning = "There are no labels to confirm it by."
    elif count < MIN_IMAGES:
        warning = f"It takes {MIN_IMAGES} labelled images to confirm it, and there are {count}."
    elif (metric := scorer_for(labelled[0][0]).metric) is None or metric.against_float:
        warning = "The metric does not use the labels, so they cannot confirm it."
    else:
        warning = _ScalingProbe(picks, settings, metric, reference).warning()
    if not warning:
        return ScalingCheck(
            notes=(f"The float model's score on {count} labelled images confirms the assumed scaling.",)
        )
    common = common_scalings(settings.channels)
    choices = "; ".join(f"{scaling.code} for {scaling.name}" for scaling in common)
    fix = (
        "Pass the scaling that the model takes to qbench.images, or as --mean and --std: "
        f"{choices}, as when the model divides by 255 itself."
    )
    return ScalingCheck(True, (f"The images' scaling ({common[0].name}) is only a guess. {warning} {fix}",))


def _pick(parts: list[SampleStore]) -> list[tuple[SampleStore, int]]:
    """Choose distinct feeds in a seeded order, since folders are sorted by class."""
    distinct = list({key: (part, index) for part in parts for index, key in enumerate(part.sample_keys)}.values())
    shuffled = [distinct[position] for position in np.random.RandomState(SEED).permutation(len(distinct))]
    examples = np.cumsum([part.batch_sizes[index] for part, index in shuffled])
    return shuffled[: int(np.searchsorted(examples, MAX_IMAGES)) + 1]


class _ScalingProbe:
    """Compares the float model's score under the default scaling with that under other common scalings."""

    def __init__(
        self, picks: list[tuple[SampleStore, int]], settings: ImagePreprocessing, metric: Metric, reference: Reference
    ) -> None:
        self._steps, self._metric, self._reference = settings, metric, reference
        self._samples = [part[index] for part, index in picks]
        self._outputs = list(ordered_map(lambda pick: reference.of(*pick), picks))
        self._rows = list(map(metric.measure, self._outputs, self._samples, self._outputs))

    def warning(self) -> str:
        """Say why the labels do not confirm the default scaling. The result is empty if they do."""
        guess, *rivals = common_scalings(self._steps.channels)
        with np.errstate(all="ignore"):
            better = {rival.name: scores for rival in rivals if (scores := self._scores_if_better(rival))}
            if better:
                name, (before, after) = max(better.items(), key=lambda item: abs(item[1][1] - item[1][0]))
                return f"On the labels, the float model scores {before:.3g} with it, but {after:.3g} with {name}."
            if not self._is_above_chance():
                return "With it, the float model is not surely above chance on the labels, which may be wrong too."
            # A model that normalizes its input does as well on larger values, which calibration would then clip.
            for rival in rivals:
                if rival.scaling.exceeds(guess.scaling) and not self._is_clearly_worse(rival):
                    return f"On the labels, the float model does about as well with {rival.name}."
        return ""

    def _rows_with(self, rival: CommonScaling, indices: Sequence[int]) -> list[Array]:
        feeds = (rescaled(self._samples[index].feed, self._steps, rival.scaling) for index in indices)
        results = zip(indices, ordered_map(self._reference.run, feeds), strict=True)
        return [self._metric.measure(outputs, self._samples[index], outputs) for index, outputs in results]

    def _is_clearly_worse(self, rival: CommonScaling) -> bool:
        try:
            rows = self._rows_with(rival, range(len(self._samples)))
            is_broken = math.isnan(self._metric.compare(np.concatenate(self._rows), np.concatenate(rows)).after)
            return is_broken or self._is_clearly_better(self._rows, rows)
        except QbenchError:  # the model or the metric fails on it
            return True

    def _is_clearly_better(self, rows: list[Array], than: list[Array]) -> bool:
        change = self._metric.compare(np.concatenate(than), np.concatenate(rows)).change
        return change.low > 0 if self._metric.higher_is_better else change.high < 0

    def _is_above_chance(self) -> bool:
        """Return whether the model scores clearly better on the right labels than on other images' labels.

        That measure of chance holds for any metric and any mix of classes.
        """
        random, by_chance = np.random.RandomState(SEED), []
        others = [*self._samples[1:], self._samples[0]]
        for outputs, own, other in zip(self._outputs, self._samples, others, strict=True):
            assert other.label is not None
            mismatched = Sample(own.feed, other.label[random.permutation(len(other.label))])
            try:
                by_chance.append(self._metric.measure(outputs, mismatched, outputs))
            except QbenchError:  # a label may fit only its own image, as a mask of that image's size does
                return False
        return self._is_clearly_better(self._rows, by_chance) and not self._metric.warning(np.concatenate(self._rows))

    def _scores_if_better(self, rival: CommonScaling) -> tuple[float, float] | None:
        """Return the scores with the default and with another scaling, if that is clearly better and not at chance.

        The rival is first given the feeds that it could gain on. If it fails even so, the others are not run.
        """
        rows = list(self._rows)
        for is_perfect in (False, True):
            indices = [index for index, own in enumerate(self._rows) if self._is_perfect(own) == is_perfect]
            try:
                for index, row in zip(indices, self._rows_with(rival, indices), strict=True):
                    rows[index] = row
                if not self._is_clearly_better(rows, self._rows):
                    return None
            except QbenchError:  # a scaling that the model or the metric fails on is not the better one
                return None
        paired = self._metric.compare(np.concatenate(self._rows), np.concatenate(rows))
        return None if self._metric.warning(np.concatenate(rows)) else (paired.before, paired.after)

    def _is_perfect(self, rows: Array) -> bool:
        is_summed = rows.dtype != object  # a metric of the whole set keeps outputs as its rows
        return is_summed and self._metric.higher_is_better and bool(self._metric.total(rows.sum(0)) == 1)
