"""What a recipe brings with it when a model is opened on it."""

import pytest

import qbench
from qbench import QbenchError, Recipe
from tests.helpers import open_case

pytestmark = pytest.mark.filterwarnings("error::qbench.QbenchWarning")


@pytest.mark.parametrize("metric", ["embedding", "Cosine", "regression", "rmse", "MAE", qbench.Scoring("mae")])
def test_a_metric_that_needs_no_labels_comes_back_with_its_recipe(cnn, metric):
    first = open_case(cnn, metric=metric)
    first.configure(budget={"max_drop": 0.1})
    assert open_case(cnn, recipe=first.recipe).compare() == first.compare()


def test_a_metric_that_needs_labels_is_left_out_without_them(cnn):
    assert open_case(cnn, recipe=Recipe(metric="Top-5")).compare().metric is None


@pytest.mark.parametrize("ours", [None, "top-1", "classification"])
def test_a_recipe_is_assigned_whatever_the_same_metric_is_called(ours):
    bench = qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:16], metric=ours)
    bench.recipe = Recipe(metric="top1", format="qoperator")
    assert bench.recipe.format == "qoperator"
    for other in ("top5", "none", "rmse"):
        with pytest.raises(QbenchError, match=f"scored by {other}"):
            bench.recipe = Recipe(metric=other)
