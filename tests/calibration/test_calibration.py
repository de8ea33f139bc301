import itertools

import numpy as np
import pytest

from qbench.calibration.hessian import HessianObserver, Patches
from qbench.calibration.histogram import PatternCounts
from qbench.calibration.summary import Observer
from qbench.importers.load import load
from qbench.quantization.qtensor import QParams
from qbench.quantization.ranges import METHODS, RangeRequest, choose_range
from tests.helpers import run
from tests.models.awkward_models import Net

RNG = np.random.default_rng(0)
HEAVY = RNG.standard_t(5, 200_000).astype(np.float32)


def summarize(*arrays, axis=1):
    observer = Observer(axis)
    for array in arrays:
        observer.add(np.asarray(array, np.float32))
    return observer.result().summary(axis)


PARTS = [
    RNG.normal(size=(2, 3, 5)),
    np.maximum(RNG.normal(size=(1, 3, 3000)), 0),
    RNG.normal(size=(1, 4, 5)),
    np.array([[[np.nan, 1], [-np.inf, -7], [0, -0.0]]]),
    np.full((1, 3, 2), np.inf),
    np.zeros((0, 3, 5)),
]


@pytest.mark.parametrize("pair", list(itertools.product(PARTS, repeat=2)))
def test_merged_totals_equal_those_of_one_observer(pair):
    observers = [Observer(1), Observer(1)]
    for observer, array in zip(observers, pair, strict=True):
        observer.add(array.astype(np.float32))
    merged = observers[0].result().merged(observers[1].result()).summary(1)
    np.testing.assert_equal(vars(merged), vars(summarize(*pair)))
    values = np.concatenate([array.ravel() for array in pair]).astype(np.float32)
    finite = values[np.isfinite(values)]
    assert (merged.histogram.total, merged.non_finite) == (finite.size, values.size - finite.size)
    assert (merged.minimum, merged.maximum) == ((finite.min(), finite.max()) if finite.size else (0, 0))


def chosen(values, method, levels=256, symmetric=False):
    return choose_range(summarize(values).histogram, method, RangeRequest(levels, symmetric, 99.9))


def test_streaming_equals_all_at_once_in_any_order():
    x = RNG.normal(size=(6, 4, 5, 5)).astype(np.float32)
    summary = summarize(x[4:], x[:1], np.zeros((0, 4, 5, 5)), x[1:4])
    assert (summary.minimum, summary.maximum, summary.histogram.total) == (x.min(), x.max(), x.size)
    np.testing.assert_array_equal(summary.histogram.counts, summarize(x).histogram.counts)
    np.testing.assert_array_equal(summary.channels.maximum, x.max((0, 2, 3)))
    np.testing.assert_allclose(summary.channels.mean, x.mean((0, 2, 3)), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 5), (3, 5), (2, 2, 9), (5, 33), (6, 1), (2, 7, 3, 11)])
@pytest.mark.parametrize("axis", [1, -1])
def test_every_value_counts_once_whatever_the_shape(shape, axis):
    x = RNG.normal(size=shape).astype(np.float32)
    summary, others = summarize(x, axis=axis), tuple(np.delete(np.arange(x.ndim), axis))
    patterns, counts = np.unique(x.view(np.uint32) >> 16, return_counts=True)
    order = np.argsort((patterns << 16).view(np.float32))
    np.testing.assert_array_equal(summary.histogram.counts, counts[order])
    np.testing.assert_array_equal(summary.channels.minimum, x.min(others))
    np.testing.assert_array_equal(summary.channels.maximum, x.max(others))
    np.testing.assert_allclose(summary.channels.mean, x.mean(others), atol=1e-6)


def test_an_attention_mask_has_a_finite_mean():
    lowest = np.finfo(np.float32).min
    np.testing.assert_array_equal(summarize(np.full((9, 3), lowest), axis=-1).channels.mean, [lowest] * 3)


def test_counts_go_past_32_bits():
    counts = PatternCounts()
    for _ in range(5):
        counts.table_for(2**31)[7, 0] += 2**31
    np.testing.assert_array_equal(counts.result(), [[7], [5 * 2**31]])


def test_nan_and_infinity_are_counted_apart():
    summary = summarize([[1, np.nan, -np.inf], [np.inf, -2, 0]])
    assert (summary.minimum, summary.maximum, summary.non_finite, summary.histogram.total) == (-2, 1, 3, 3)


def test_minmax_and_percentile():
    assert chosen(HEAVY, "minmax") == (HEAVY.min(), HEAVY.max())
    np.testing.assert_allclose(chosen(HEAVY, "percentile"), np.percentile(HEAVY, [0.1, 99.9]), rtol=0.01)


@pytest.mark.parametrize("symmetric", [False, True])
def test_mse_is_near_the_best_range_found_by_trying(symmetric):
    def error(low, high):
        qparams = QParams.covering(low, high, "uint8", symmetric)
        return ((qparams.dequantize(qparams.quantize(HEAVY)) - HEAVY) ** 2).mean()

    shares = np.linspace(0.3, 1, 8)
    best = min(error(HEAVY.min() * a, HEAVY.max() * b) for a in shares for b in shares)
    assert error(*chosen(HEAVY, "mse", symmetric=symmetric)) < 1.03 * best < error(HEAVY.min(), HEAVY.max())


def test_entropy_drops_an_outlier_and_keeps_the_bulk():
    values = np.append(np.maximum(RNG.normal(size=200_000), 0), 40)
    low, high = chosen(values, "entropy")
    assert low == 0
    assert 2.5 < high < 12


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("values", [[0, 0], [5, 5], [-3], [0] * 100_000 + [7]])
def test_degenerate_tensors_keep_their_values(method, values):
    qparams = QParams.covering(*chosen(values, method), "uint8", False)
    np.testing.assert_allclose(qparams.dequantize(qparams.quantize(values[-1])), values[-1], rtol=0.07)


@pytest.mark.parametrize("options", [{}, {"pads": [1, 0, 2, 1], "strides": [2, 1]}, {"dilations": [2, 1], "group": 2}])
def test_patches_are_what_a_conv_multiplies(options):
    net, groups = Net(0), options.get("group", 1)
    weight = net.weight(6, 4 // groups, 3, 2, fan_in=9)
    net.output(net.op("Conv", net.input("x", [2, 4, 7, 6]), weight, **options), "y", [2, 6, "h", "w"])
    case = net.case()
    graph = load(case.model).normalized
    patches = Patches.of(graph.nodes[0], graph)
    rows = patches.sample(case.feeds[0]["x"], feeds=1, seed=0)
    products = np.einsum("grk,gok->rgo", rows, weight.reshape(groups, 6 // groups, -1)).reshape(-1, 6)
    expected = run(case.model, case.feeds[:1])["y"][0].transpose(0, 2, 3, 1).reshape(-1, 6)
    np.testing.assert_allclose(products, expected, atol=1e-5)

    observer = HessianObserver(patches)
    observer.add(rows + 100)
    hessian = observer.result()
    np.testing.assert_allclose(hessian.matrix(centred=True)[0], np.cov(rows[0].T, bias=True), atol=1e-4)


@pytest.mark.parametrize("size", [0, 1e-35, 1e-9, 1, 1e30, 3e38])
@pytest.mark.parametrize("low", [-1, 0, 1])
def test_channel_means_are_right_at_any_magnitude(size, low):
    values = (np.random.default_rng(0).uniform(low, 1, (2, 5, 33, 3)) * size).astype(np.float32)
    values[:, 0] = -np.abs(values[:, 0])
    observer = Observer(1)
    observer.add(values)
    channels = observer.result().summary(1).channels
    np.testing.assert_allclose(channels.mean, values.mean((0, 2, 3), float), rtol=0, atol=2e-7 * size + 1e-38)
    assert np.array_equal([channels.minimum, channels.maximum], [values.min((0, 2, 3)), values.max((0, 2, 3))])
