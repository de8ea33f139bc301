"""Each method against the fault that it is for."""

import dataclasses

import numpy as np
import pytest

from qbench.graph.graph import Constant, expand
from qbench.graph.serialize import save
from qbench.plots.tensors import range_ends
from qbench.quantization.weights import folded
from qbench.support.progress import Job
from tests.helpers import file_sqnr_db, open_case, ops, small_cnn, small_transformer, unequal_cnn
from tests.models.awkward_models import Net

pytestmark = pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")


def gain_db(case, base, **settings):
    bench = open_case(case)
    bench.set("*", **base)
    before = bench.compare().sqnr_db
    bench.set("*", **settings)
    return bench.compare().sqnr_db - before


def correlated(op):
    """One layer whose inputs move together, as neighbouring pixels and features do."""
    net = Net(0)
    mixing = net.rng.normal(size=(4, 64))

    def draw(shape):
        rows = net.rng.normal(size=(np.prod(shape) // 64, 4)) @ mixing + 0.05 * net.rng.normal(
            size=(np.prod(shape) // 64, 64)
        )
        return np.moveaxis(rows.reshape(*shape[:1], *shape[2:], 64), -1, 1)

    if op in ("Gemm", "MatMul"):
        net.output(
            (net.gemm if op == "Gemm" else net.matmul)(net.input("x", [64, 64], draw=draw), 64, 32),
            "y",
            [64, 32],
        )
    else:
        x = net.input("x", [2, 64, 8, 8], draw=draw)
        net.output(
            net.conv(x, 64, 32, size=1 if op == "Conv" else 3, group=1 if op == "Conv" else 2),
            "y",
            [2, 32, 8, 8],
        )
    return net.case()


@pytest.mark.parametrize("precision", ["w8", "w4"])
@pytest.mark.parametrize("op", ["Conv", "grouped Conv", "Gemm", "MatMul"])
def test_compensated_rounding(op, precision):
    assert gain_db(correlated(op), {"precision": precision}, rounding="compensated") > 5


@pytest.mark.parametrize(
    "base",
    [
        {"precision": "w4", "block_size": 256},
        {"precision": "w4a8"},
        {"precision": "w4a8", "per_channel": False},
    ],
)
def test_mse_weight_ranges(base):
    net = Net(0)
    net.output(net.op("MatMul", net.input("x", [16, 256]), net.rng.laplace(size=(256, 32))), "y", [16, 32])
    assert gain_db(net.case(), base, weight_range="mse") > 0.5


def test_bias_correction():
    net = Net(0)
    net.output(net.gemm(net.input("x", [16, 64], draw=lambda shape: 3 + net.uniform(shape)), 64, 32), "y", [16, 32])
    assert gain_db(net.case(), {"precision": "w8", "bias_correction": False}, bias_correction=True) > 10


@pytest.mark.parametrize("per_channel", [True, False])
def test_equalization_between_layers_is_free(per_channel, out):
    assert gain_db(unequal_cnn(), {"per_channel": per_channel}, equalize=True) > 20
    bench = open_case(unequal_cnn())
    bench.export(out)
    plain = ops(out)
    bench.set("conv1", equalize=True)
    bench.export(out)
    assert ops(out) == plain
    assert bench.tensors().query("equalized").index.tolist() == ["relu1_out"]


@pytest.mark.parametrize("precision", ["w8a8", "dynamic"])
@pytest.mark.parametrize("strength", [True, 0.5])
def test_smooth_quant(precision, strength):
    case = small_transformer(gains=np.where(np.arange(64) % 20, 1, 60))
    assert gain_db(case, {"precision": precision}, equalize=strength) > 10


def gated_cnn():
    net, gains = Net(2), np.geomspace(4, 0.04, 16)
    x = net.op(
        "Conv",
        net.input("x", [4, 3, 8, 8]),
        net.weight(16, 3, 3, 3, fan_in=27) * gains[:, None, None, None],
        2 * gains,
    )
    x = net.op(
        "Conv",
        net.op("HardSwish", x),
        net.weight(16, 1, 3, 3, fan_in=9) / gains[:, None, None, None],
        group=16,
        pads=[1] * 4,
    )
    x = net.op(
        "Clip",
        net.op(
            "Conv",
            net.op("Mul", x, net.op("Sigmoid", x)),
            net.weight(16, 16, 1, 1, fan_in=16) * gains[:, None, None, None],
        ),
        0.0,
        6.0,
    )
    net.output(net.gemm(net.op("Flatten", net.op("GlobalAveragePool", x)), 16, 4), "y", [4, 4])
    return net.case()


@pytest.mark.parametrize("make", [unequal_cnn, gated_cnn, lambda: small_transformer(gains=np.geomspace(1, 50, 64))])
@pytest.mark.parametrize("share", [0.998, 1.1])  # values pile up at the top of a Clip, so more would be real clipping
def test_a_small_change_of_a_range_keeps_its_equalization(make, share):
    bench = open_case(make())
    bench.set("*", equalize=True)
    before, views = bench.compare().sqnr_db, bench.session.candidate(bench.recipe, Job()).tensors
    equalized = [name for name, view in views.items() if view.affine]
    assert equalized
    for tensor in equalized:
        ends = range_ends(views[tensor])
        bench.set_range(tensor, ends.min(), share * ends.max())
        assert bench.tensors().equalized[tensor]
        assert bench.compare().sqnr_db > before - 1.5
        bench.undo()


def test_a_range_on_an_equalized_tensor_clips_only_what_lies_outside_it():
    bench = open_case(unequal_cnn())
    bench.set("*", equalize=True)
    channels = bench.session.baseline.statistics.summary("relu1_out", Job()).channels
    bench.set_range("relu1_out", 0, high := float(channels.maximum.max()) / 10)
    tops = range_ends(bench.session.candidate(bench.recipe, Job()).tensors["relu1_out"])[1]
    assert tops.max() == pytest.approx(high) and tops.min() < high / 10
    assert (tops >= 0.999 * np.minimum(channels.maximum, high)).all()


@pytest.mark.parametrize(
    "make", [unequal_cnn, small_cnn, gated_cnn, lambda: small_transformer(gains=np.geomspace(1, 50, 64))]
)
def test_equalization_leaves_the_float_function_unchanged(make, out):
    """The graph that export would write, but with unrounded weights and no rounding of activations."""
    case = make()
    bench = open_case(case)
    bench.set("*", equalize=0.8, bias_correction=False)
    if "table" in bench.nodes().index:
        bench.set("table", precision="float")
    built = bench.session.evaluator.build(bench.recipe, Job())
    plan, graph = built.plan, built.graph
    assert len(plan.affines) >= 2

    constants, exact, bounds = dict(graph.constants), {}, {}
    for name, (weight,) in plan.weights.items():
        values, bias = folded(weight.layer, weight.plan)
        exact[graph.by_name[name].inputs[1]] = weight.layer.restore(values)
        if weight.bias is not None:
            add = plan.assignment.structure.bias_adds.get(name)
            exact[graph.by_name[add.name].inputs[1] if add else graph.by_name[name].inputs[2]] = bias
    for name, step in plan.configs.items():
        if step.fused_into and plan.graph.by_name[name].op in ("Relu", "Clip"):  # which the quantizer stood in for
            node = plan.graph.by_name[name]
            top = plan.qparams_of(node.outputs[0]).range[1] if node.op == "Clip" else np.inf
            bounds[node.outputs[0]] = (f"{name}/low", f"{name}/high")
            exact |= {f"{name}/low": 0, f"{name}/high": top}
    constants |= {name: Constant(np.array(array, np.float32, order="C")) for name, array in exact.items()}

    def unrounded(node):
        if node.outputs[0] in exact:
            return []
        if node.op.endswith("uantizeLinear"):
            clamp = bounds.get(node.inputs[0], ())
            return [node._replace(op="Clip" if clamp else "Identity", inputs=(node.inputs[0], *clamp), attributes=())]
        return [node]

    types = {name: graph.types[name] for name in (*graph.inputs, *graph.outputs)}
    save(
        dataclasses.replace(graph, nodes=expand(graph.nodes, unrounded), constants=constants, types=types).pruned(),
        out,
    )
    assert file_sqnr_db(case, out) > 100


def test_sparse_features_are_not_fitted_to_the_few_that_calibration_saw():
    net = Net(0)
    x = net.input("x", [4, 256], draw=lambda shape: net.rng.uniform(0, 1, shape) ** 150 + 0.01 * net.uniform(shape))
    net.output(net.gemm(x, 256, 16), "y", [4, 16])
    assert gain_db(net.case(), {"rounding": "nearest"}, equalize=True) > -1


def test_equalization_around_hard_swish():
    assert gain_db(gated_cnn(), {"rounding": "nearest"}, equalize=True) > 6
