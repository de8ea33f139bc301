import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import qbench
from qbench.plots import tensors
from qbench.plots.chart import Chart, Series, axis
from qbench.plots.drawing import figure
from qbench.plots.tradeoff import tradeoff
from qbench.tuning.trials import Trial

NODE, TENSOR = "/block1/depthwise/conv/Conv", "/block1/act_1/Relu_output_0"


@pytest.fixture(scope="module")
def bench():
    return qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:64])


def lines_of(axes):
    return {line.get_label(): line for line in axes.lines}


def test_the_value_histogram_counts_every_value_and_marks_the_clip_range(bench):
    bench.set_range(TENSOR, 0, 2)
    (axes,) = bench.plot.values(TENSOR).axes
    bench.undo()
    assert axes.patches[0].get_data().values.sum() == pytest.approx(32 * 48 * 14 * 14, abs=100)
    assert [line.get_xdata()[0] for line in axes.lines] == pytest.approx([0, 2])


def test_ranges_show_the_tensor_table(bench):
    errors, _ = bench.plot.ranges().axes
    table = bench.tensors()
    places, values = lines_of(errors)["accumulated"].get_data()
    assert len(places) > 30
    assert values == pytest.approx(table.sqnr_db.to_numpy()[places])


def test_local_errors_stay_within_half_a_step_inside_the_range(bench):
    row = bench.tensors().loc[TENSOR]
    exact, rounded = lines_of(bench.plot.scatter(TENSOR).axes[0])["this quantizer"].get_data()
    assert np.abs(rounded - exact)[exact <= row.range_max].max() == pytest.approx(row.scale / 2, rel=0.05)


@pytest.mark.parametrize(
    ("name", "arguments", "count"),
    [("errors", [TENSOR], 1), ("channels", [TENSOR], 2), ("weights", [NODE], 5), ("sensitivity", [], 1)],
)
def test_every_axis_is_labelled(bench, name, arguments, count):
    drawn = getattr(bench.plot, name)(*arguments)
    assert len(drawn.axes) == count
    assert all(axes.get_xlabel() and axes.get_ylabel() and axes.has_data() for axes in drawn.axes)
    assert drawn._repr_png_().startswith(b"\x89PNG")


def test_unknown_names_suggest_the_nearest(bench):
    with pytest.raises(qbench.QbenchError, match=f"Did you mean '{TENSOR}'"):
        bench.plot.values(TENSOR[:-1])
    with pytest.raises(qbench.QbenchError, match="has no integer weights"):
        bench.plot.weights("/block1/Add")


def test_the_frontier_joins_only_unbeaten_recipes(bench):
    base = bench.compare()
    points = [(1, 0.5), (2, 0.6), (3, 0.1), (4, 0.1), (5, 0.01)]
    comparisons = [
        replace(base, size_bytes=mb * 10**6, kl_interval=base.kl_interval._replace(value=kl)) for mb, kl in points
    ]
    frontier = tradeoff([Trial(bench.recipe, "", comparison) for comparison in comparisons]).series[0]
    assert list(zip(frontier.x, frontier.y, strict=True)) == [(1, 0.5), (3, 0.1), (5, 0.01)]
    assert lines_of(bench.plot.tradeoff().axes[0])["current"].get_ydata() == pytest.approx([base.kl])


def test_an_outlier_survives_the_pooling_of_many_channels():
    weights = np.random.default_rng(0).normal(size=(5000, 4)).astype(np.float32)
    weights[4321, 0] = 99
    spans = tensors.weight_charts(weights, weights.round(1))[3].series[0]
    assert len(spans.x) <= 512
    assert (spans.x[spans.top.argmax()], spans.top.max()) == (4320, 99)


@pytest.mark.parametrize("scale", ["linear", "log", "asinh"])
@pytest.mark.parametrize("values", [[], [0], [5, 5], [np.nan, np.inf], [-3.4e38, 1], [1e-30, 2e-30], [1, 1e9]])
def test_an_axis_has_room_for_any_values(values, scale):
    made = axis("x", values, scale=scale)
    assert -np.inf < made.low < made.high < np.inf
    assert 1 <= len(made.ticks) <= 15
    assert all(made.low <= value <= made.high for value in values if 0 < value < np.inf)


def test_a_dollar_in_a_name_is_not_a_formula():
    name, values = r"$\broken{$", np.arange(3.0)
    chart = Chart(name, "", axis(name, values), axis(name, values), [Series("dots", name, "blue", values, values)])
    figure(chart).savefig(io.BytesIO())  # matplotlib refuses this name as a formula


def test_scripted_use_loads_no_front_end():
    code = """import sys, qbench
qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:8]).compare()
print(sorted({"matplotlib", "ipywidgets", "IPython"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
