"""Opening a model again for a saved recipe that has other preprocessing or another metric."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from qbench.data.images.source import ImageSource
from qbench.data.images.steps import ImageOptions
from qbench.data.preprocessing import ImagePreprocessing, Preprocessing, TextPreprocessing
from qbench.data.store import SampleStore
from qbench.data.text.source import TextSource
from qbench.importers.hub import is_hub_name
from qbench.metrics.tasks import MetricChoice
from qbench.recipe.recipe import Recipe
from qbench.session.binding import is_scored_by
from qbench.session.script import Opening
from qbench.session.session import Session
from qbench.support.progress import Job

Reopen = Callable[[Recipe, Job], tuple[Session, Opening]]


def reopener(
    open_inputs: Callable[..., tuple[Session, Opening]], session: Session, given: Sequence[Any], metric: MetricChoice
) -> Reopen:
    """Return a function that opens a session's model and data again, with a recipe's preprocessing and metric.

    `given` and `metric` are the arguments that `open_inputs` made the session from.
    """
    baseline = session.baseline
    model = _without_content(given[0])
    sources = given[1:3] if _is_from_files(session) else list(map(_without_content, given[1:3]))

    def reopen(recipe: Recipe, job: Job) -> tuple[Session, Opening]:
        stated, read = sources, [baseline.splits if baseline.has_data else None, None]
        if _needs_other_samples(recipe, session):
            stated = read = [_left_to_recipe(source, recipe.preprocessing) for source in sources]
        chosen = None if _needs_other_metric(recipe, session) else metric
        return open_inputs((baseline.source, *read, None), (model, *stated, None), job, chosen, recipe)

    return reopen


def needs_reopening(recipe: Recipe, session: Session) -> bool:
    """Return whether a recipe has other preprocessing or another metric than the session was opened with."""
    return _needs_other_samples(recipe, session) or _needs_other_metric(recipe, session)


def _is_from_files(session: Session) -> bool:
    return session.baseline.has_data and session.baseline.splits.calibration.preprocessing is not None


def _needs_other_samples(recipe: Recipe, session: Session) -> bool:
    return _is_from_files(session) and recipe.preprocessing not in (None, session.recipe.preprocessing)


def _needs_other_metric(recipe: Recipe, session: Session) -> bool:
    if recipe.metric == session.recipe.metric:
        return False
    return recipe.metric is None or not is_scored_by(recipe.metric, session.baseline)


def _without_content(argument: object) -> object:
    """Return an argument of `Workbench` if it only says where something is, or else a stand-in that takes no memory."""
    if isinstance(argument, tuple):
        return tuple(map(_without_content, argument))
    is_kept = isinstance(argument, str | os.PathLike | SampleStore | None)
    return argument if is_kept else object()


def _left_to_recipe(data: Any, steps: Preprocessing | None) -> Any:
    """Return a source of images or text without its own options, where a recipe's steps can take their place."""
    if isinstance(data, ImageSource) and isinstance(steps, ImagePreprocessing):
        stated = ImageOptions(mean=data.options.mean, std=data.options.std)
        return replace(data, options=stated if steps.scaling_is_guessed else ImageOptions())
    if isinstance(data, TextSource) and isinstance(steps, TextPreprocessing):
        has_labels = not steps.windows
        labels = data.labels if has_labels and not (steps.label_column and isinstance(data.labels, str)) else None
        return replace(
            data,
            tokenizer=_tokenizer(data.tokenizer, steps.tokenizer),
            columns=() if steps.columns else data.columns,
            labels=labels,
            classes=data.classes if has_labels else None,
            max_tokens=None,
            window=None,
        )
    return data


def _tokenizer(given: Any, recorded: str) -> Any:
    """Find a recipe's tokenizer. A file is recorded without its folder, so look beside the one that was given."""
    if is_hub_name(recorded):
        return recorded
    folder = Path(given).expanduser().parent if isinstance(given, str | os.PathLike) else Path()
    return folder / recorded if (folder / recorded).exists() else given
