"""What Trade-off lists and ranks, and what restoring one of its points changes."""

from types import SimpleNamespace

import numpy as np
import pytest

import qbench
from qbench.evaluation.formatting import factor_text, share_text
from qbench.plots.tradeoff import tradeoff
from qbench.ui.panels.tradeoff import Tradeoff
from tests.browser.lab import eventually

NODE = "/block1/depthwise/conv/Conv"


@pytest.fixture
def bench():
    with qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:40]) as opened:
        yield opened


def panel_of(bench, notes=None):
    session = bench.session
    event_loop = SimpleNamespace(tell=lambda _, text: notes.append(text))
    view_state = SimpleNamespace(
        event_loop=event_loop,
        session=session,
        state=session.live.state,
        graph=session.baseline.graph,
        restore=session.restore,
    )
    return Tradeoff(view_state)


def test_a_search_is_ranked_only_once_it_is_scored_on_all_samples():
    samples = qbench.demo.samples()
    with qbench.Workbench(qbench.demo.MODEL, samples[:16], samples[16:256]) as bench:
        live = bench.session.live
        bench.tune(max_kl=1, time_limit_s=1e-3)
        assert {trial.comparison.samples for trial in live.state.tried} == {48}
        assert np.isnan(tradeoff(live.state.tried, figure="top-1").hover.y).all()
        assert [series.label for series in tradeoff(live.state.tried).series] == ["partly scored"]

        unsubscribe = live.subscribe(lambda _: None)
        assert all(row[1].startswith("≈") for row in panel_of(bench).draw()["rows"][1:])
        eventually(lambda: all(trial.comparison.samples == 120 for trial in live.state.tried))
        unsubscribe()
        tried = live.state.tried
        chart = tradeoff(tried, figure="top-1")
        for trial, shown in zip(tried, chart.hover.y, strict=True):
            bench.recipe = trial.recipe
            assert shown == pytest.approx(100 * bench.compare().metric)
        (line,) = (series for series in chart.series if series.label == "float model")
        assert line.y == pytest.approx(100 * bench.compare().float_metric)


def test_new_terms_repeat_no_recipe(bench):
    for options in ({}, {"budget": {"max_kl": 0.5}}, {"timing": {"threads": 1}}, {"budget": None}):
        bench.configure(**options)
        for precision in ("float", "w8"):
            bench.set(NODE, precision=precision)
            bench.compare()
    assert [row[0] for row in panel_of(bench).draw()["rows"]] == [f"{NODE}: precision {p}" for p in ("float", "w8")]
    assert panel_of(bench).draw()["current"] == 1


def test_restoring_keeps_the_budget_and_the_export_options(bench):
    bench.compare()
    bench.set(NODE, precision="float")
    bench.configure(budget={"max_kl": 0.5}, format="qoperator", integer_io=True)
    edited, notes = bench.recipe, []
    panel_of(bench, notes).on_restore(0)
    assert bench.recipe == edited.replace(rules=())
    assert notes == [
        "Recipe 1 was measured with other export options. Yours were kept: format: qoperator; integer_io: True."
    ]


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [(0.417, 0.0014, "÷298"), (0.0014, 0.417, "×298"), (0.4, 0.3, "-25%"), (0.4, 0, "0.4 → 0"), (0, 0.4, "0 → 0.4")],
)
def test_a_change_never_reads_as_all_of_it(before, after, text):
    assert factor_text(before, after) == text


@pytest.mark.parametrize(("share", "text"), [(1, "100.0%"), (0.9996, "99.96%"), (0.0002, "0.02%"), (0, "0.0%")])
def test_only_all_reads_as_all(share, text):
    assert share_text(share) == text
