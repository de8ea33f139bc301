"""A plan is plain data: it compares by value, prints, and keeps no statistics alive."""

import gc
import weakref

import pytest

from qbench.quantization.planner import Planner
from qbench.support.progress import Job
from tests.helpers import open_case, small_cnn


def plan_of(bench, **changes):
    return bench.session.evaluator.build(bench.recipe.replace(**changes), Job()).plan


@pytest.mark.parametrize("changes", [{}, {"integer_io": True}, {"defaults": {"equalize": True}}])
def test_two_workbenches_give_equal_plans(cnn, bench, changes):
    assert plan_of(bench, **changes) == plan_of(open_case(cnn), **changes)


def test_plans_differ_with_their_recipes_and_their_models(bench):
    assert plan_of(bench) != plan_of(bench, defaults={"precision": "w8"})
    other = open_case(small_cnn(seed=1))
    assert plan_of(bench, made_on=None) != plan_of(other, made_on=None)


def test_a_plan_prints_its_decisions(bench):
    text = repr(plan_of(bench))
    assert "'conv1': NodeConfig(precision='w8a8'" in text and "QParams(scale=" in text
    assert " at 0x" not in text and "array(" not in text


def test_a_plan_does_not_hold_its_planner(bench):
    baseline = bench.session.baseline
    planner = Planner(baseline.graph, baseline.statistics)
    plan, reference = planner.plan(bench.recipe, Job()), weakref.ref(planner)
    del planner
    gc.collect()
    assert reference() is None and plan.weights
