"""Fitting a recipe to the model and data that are open."""

from pathlib import PurePath

from qbench.backends.onnxruntime.session import versions
from qbench.data.images.scalings import guessed_scaling
from qbench.data.preprocessing import Preprocessing, TextPreprocessing
from qbench.evaluation.baseline import Baseline
from qbench.evaluation.feasibility import check_recipe
from qbench.graph.graph import Graph
from qbench.importers.hub import is_hub_name
from qbench.metrics.tasks.choice import choose_metric
from qbench.metrics.tasks.options import as_scoring
from qbench.quantization.checks import check_rules
from qbench.recipe.recipe import Provenance, Recipe
from qbench.recipe.selection import selected, unmatched
from qbench.support.cache import digest
from qbench.support.errors import QbenchError, warn

_MAX_LISTED = 5


def provenance(baseline: Baseline) -> Provenance:
    """Return the hashes of the open model and its calibration samples, and the versions of the libraries."""
    data = digest(baseline.splits.calibration.sample_keys) if baseline.has_data else None
    return Provenance(model=baseline.source.sha256, data=data, versions=versions())


def bind(recipe: Recipe, baseline: Baseline) -> Recipe:
    """Fit a recipe to the open model and data, and warn of how they differ from those that it was made on."""
    here, there = provenance(baseline), recipe.made_on
    graph = baseline.graph
    problems = [problem for rule in recipe.rules for problem in unmatched(rule, graph)]
    problems += [f"No float tensor is named {name!r}." for name in recipe.ranges if name not in graph.activations]
    differences = []
    if there and there.model != here.model:
        differences.append("It was made for another model, and is applied by name.")
        differences += problems[:_MAX_LISTED]
        if len(problems) > _MAX_LISTED:
            differences.append(f"{len(problems) - _MAX_LISTED} more names match nothing.")
        recipe = _matching_part(recipe, graph)
    elif problems:
        raise QbenchError(f"The recipe does not fit this model. {problems[0]}")
    if there and there.data not in (None, here.data):
        differences.append("It was calibrated on other samples.")
    for name, was in there.versions.items() if there else ():
        if here.versions.get(name, was) != was:
            differences.append(f"It was made with {name} {was}, not {here.versions[name]}.")
    if differences:
        warn(f"The recipe may give another result here. {' '.join(differences)}", stacklevel=2)

    recipe = recipe.replace(made_on=here, preprocessing=_preprocessing_to_record(recipe, baseline))
    if not there:  # written by hand, so it has never been checked
        check_rules(recipe.rules, baseline.planner.structure(recipe), recipe)
    check_recipe(recipe, baseline)
    return recipe


def _preprocessing_to_record(recipe: Recipe, baseline: Baseline) -> Preprocessing | None:
    steps = baseline.splits.calibration.preprocessing if baseline.has_data else None
    if steps is None:  # a guess says nothing of how arrays were made, and must not be folded into an integer input
        return None if guessed_scaling(recipe.preprocessing) else recipe.preprocessing
    if isinstance(steps, TextPreprocessing) and not is_hub_name(steps.tokenizer):
        # Recipes travel inside exported models, which must not show where the user keeps their files.
        return steps.model_copy(update={"tokenizer": PurePath(steps.tokenizer).name})
    if guessed_scaling(steps) and not baseline.scaling.is_guessed:
        return steps.model_copy(update={"scaling_is_guessed": None})
    return steps


def is_scored_by(metric: str, baseline: Baseline) -> bool:
    """Return whether a metric's name means the metric that is in use, however that was spelt or inferred."""
    scoring = as_scoring(metric)
    if not baseline.has_data or scoring.kind not in (None, baseline.scorer.task.kind):
        return False
    scorer, samples = baseline.scorer, baseline.splits.search
    named = choose_metric(scoring, scorer.task, samples[0], scorer.reference(samples, 0))
    return (named and named.traits) == (scorer.metric and scorer.metric.traits)


def _matching_part(recipe: Recipe, graph: Graph) -> Recipe:
    """Return the recipe without the rules and ranges that match nothing in the graph."""
    rules = [
        rule.model_copy(update={"nodes": rule.nodes and tuple(names)})
        for rule in recipe.rules
        if (names := selected(rule, graph))
    ]
    ranges = {name: limits for name, limits in recipe.ranges.items() if name in graph.activations}
    return recipe.replace(rules=rules, ranges=ranges)
