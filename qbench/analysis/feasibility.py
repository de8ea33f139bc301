"""Refusing a recipe that cannot work with this model and these samples. It is quick, and safe on any thread."""

from qbench.analysis.evaluator import Evaluator
from qbench.analysis.verdict import check_budget
from qbench.data.tensors import fits
from qbench.model.graph import Graph
from qbench.quantization.recipe import Recipe
from qbench.runtime.latency import resized
from qbench.support.errors import QbenchError


def check_recipe(recipe: Recipe, evaluator: Evaluator) -> None:
    graph = evaluator.planner.outline(recipe).structure.graph
    check_measurable(recipe, evaluator, graph)
    if not recipe.shapes or not evaluator.has_data:
        return
    for samples in (evaluator.splits.live, evaluator.splits.confirm, evaluator.splits.calibration):
        for name, array in (item for index in samples.distinct_layouts() for item in samples[index].feed.items()):
            if not fits(array.shape, shape := graph.type_of(name).shape):
                raise QbenchError(
                    f"Input {name!r} cannot be fixed to {shape}: there are samples shaped {array.shape}. Open the "
                    f"model with recipe=qbench.Recipe(shapes={dict(recipe.shapes)}), which cuts arrays and pads "
                    "text to fit."
                )


def check_measurable(recipe: Recipe, evaluator: Evaluator, graph: Graph) -> None:
    """Refuse a budget or a way of timing that does not apply. `graph` has the recipe's shapes."""
    if not evaluator.has_data:
        return
    scorer, timing = evaluator.scorer, recipe.timing
    if recipe.budget:
        check_budget(recipe.budget, bool(scorer.metric), bool(scorer.task.predictions), bool(scorer.float_outputs))
    if timing.batch_size or timing.shapes:
        for name, array in resized(evaluator.splits.live[0].feed, timing.batch_size, timing.shapes).items():
            if not fits(array.shape, shape := graph.type_of(name).shape):
                raise QbenchError(f"Input {name!r} is shaped {shape}, so it cannot be timed at {array.shape}.")
