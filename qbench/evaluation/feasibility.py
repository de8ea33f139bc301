"""Refusing a recipe that cannot work with this model and these samples. It is quick, and safe on any thread."""

from qbench.backends.latency import resized
from qbench.data.tensors import fits
from qbench.evaluation.baseline import Baseline
from qbench.evaluation.scoring import Scorer
from qbench.graph.graph import Graph
from qbench.recipe.recipe import Budget, Recipe
from qbench.recipe.selection import ignored_outputs
from qbench.support.errors import QbenchError


def check_recipe(recipe: Recipe, baseline: Baseline) -> None:
    """Raise a `QbenchError` if a recipe cannot be planned or measured, or if its shapes do not fit the samples."""
    graph = baseline.planner.outline(recipe).structure.graph
    check_measurable(recipe, baseline, graph)
    if not recipe.shapes or not baseline.has_data:
        return
    splits = baseline.splits
    for samples in (splits.search, splits.confirm, splits.calibration):
        for name, array in (item for index in samples.distinct_layouts() for item in samples[index].feed.items()):
            if not fits(array.shape, shape := graph.type_of(name).shape):
                raise QbenchError(
                    f"Input {name!r} cannot be fixed to {shape}: there are samples shaped {array.shape}. Open the "
                    f"model with recipe=qbench.Recipe(shapes={dict(recipe.shapes)}), which cuts arrays and pads "
                    "text to fit."
                )


def _check_budget(budget: Budget, scorer: Scorer, ignored: tuple[str, ...]) -> None:
    judged = [output for name, output in scorer.outputs.items() if name not in ignored]
    apart = ", apart from those left out of the verdict" * bool(ignored)
    if budget.max_drop is not None and not scorer.metric:
        raise QbenchError("max_drop needs labelled samples or a metric. Add labels, or use max_kl or min_sqnr_db.")
    if budget.max_drop is not None and set(scorer.metric_outputs) <= set(ignored):
        raise QbenchError(
            f"max_drop measures {', '.join(scorer.metric_outputs)}, which is left out of the verdict. "
            "Judge that output, or take the limit away."
        )
    if budget.max_kl is not None and not any(output.predictions for output in judged):
        raise QbenchError(
            f"max_kl needs an output with class scores, and this model shows none{apart}. Use min_sqnr_db."
        )
    if budget.min_sqnr_db is not None and not any(output.columns for output in judged):
        raise QbenchError(f"min_sqnr_db needs a float output, and this model has none{apart}. Use max_drop.")


def check_measurable(recipe: Recipe, baseline: Baseline, graph: Graph) -> None:
    """Raise a `QbenchError` if a recipe's budget or timing options do not apply to the model and its samples.

    `graph` is the float graph with the recipe's shapes.
    """
    ignored = ignored_outputs(recipe, graph.outputs)
    if not baseline.has_data:
        return
    scorer, timing = baseline.scorer, recipe.timing
    if recipe.budget:
        _check_budget(recipe.budget, scorer, ignored)
    if timing.batch_size or timing.shapes:
        for name, array in resized(baseline.splits.search[0].feed, timing.batch_size, timing.shapes).items():
            if not fits(array.shape, shape := graph.type_of(name).shape):
                raise QbenchError(f"Input {name!r} is shaped {shape}, so it cannot be timed at {array.shape}.")
