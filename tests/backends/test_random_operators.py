"""Both models get the same random draws while they are scored, and the exported file stays random."""

import numpy as np
import pytest
from onnx import TensorProto

import qbench
from qbench.backends.draws import seed_input, with_seeded_draws
from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.importers.load import load
from tests.helpers import open_case, preview, run
from tests.models.awkward_models import Net, tensor_info

pytestmark = pytest.mark.slow


def in_a_loop(net, x):
    body = net.inner()
    body.inputs += [tensor_info("step", [], np.int64), tensor_info("go", [], np.bool_), tensor_info("sum", [64, 32])]
    body.output(body.op("Identity", "go"), "go_on", [], np.bool_)
    body.output(body.op("Add", "sum", body.op("RandomNormalLike", "sum")), "next", [64, 32])
    return net.op("Sub", net.op("Loop", np.int64(4), True, x, body=body.subgraph("body")), x)


def multinomial(net, x):
    logits = net.op("Expand", np.log([[0.25, 0.75]]), [64, 2])
    return net.op("Cast", net.op("Multinomial", logits, sample_size=32), to=TensorProto.FLOAT)


# Each draws noise shaped like x, with the mean and the deviation that follow.
NOISES = {
    "normal": (lambda net, x: net.op("RandomNormal", shape=[64, 32], mean=1.0, scale=2.0), 1, 2),
    "normal like": (lambda net, x: net.op("RandomNormalLike", x, seed=3.0), 0, 1),
    "uniform": (lambda net, x: net.op("RandomUniform", shape=[64, 32], low=-1.0, high=3.0), 1, 4 / 12**0.5),
    "uniform like": (lambda net, x: net.op("RandomUniformLike", x), 0.5, 1 / 12**0.5),
    "two": (lambda net, x: net.op("Sub", *(net.op("RandomNormalLike", x) for _ in range(2))), 0, 2**0.5),
    "bernoulli": (lambda net, x: net.op("Bernoulli", np.full((64, 32), 0.2)), 0.2, 0.4),
    "dropout": (lambda net, x: net.op("Dropout", np.ones((64, 32)), 0.2, True), 1, 0.5),
    "multinomial": (multinomial, 0.75, 0.1875**0.5),
    "loop": (in_a_loop, 0, 2),
}


def noisy_net(name, opset=17):
    net = Net(0, opset)
    x = net.gemm(net.input("x", [64, 16]), 16, 32)
    noise = net.output(NOISES[name][0](net, x), "noise", [64, 32])
    net.output(net.gemm(net.relu(net.op("Add", x, noise)), 32, 8), "values", [64, 8])
    return net.case()


@pytest.mark.parametrize("name", NOISES)
def test_the_draws_follow_the_operator_s_distribution_and_the_sample(name):
    case, (_, mean, deviation) = noisy_net(name), NOISES[name]
    graph = with_seeded_draws(load(case.model).graph)
    runner = OnnxRuntime().load(graph)
    first, second, again = (runner.run(case.feeds[i] | seed_input(graph, case.feeds[i]))["noise"] for i in (0, 1, 0))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, second)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.07 * deviation)


@pytest.mark.parametrize(("name", "opset"), [*((name, 17) for name in NOISES), ("normal like", 9)])
def test_noise_is_not_blamed_on_rounding_and_the_file_stays_random(name, opset, out):
    case = noisy_net(name, opset)
    assert qbench.compare(case.model, case.model, case.feeds).sqnr_db == np.inf
    bench = open_case(case)
    exported = bench.export(out).comparison
    assert exported.verdict.status == "met"
    assert exported.sqnr_db == pytest.approx(preview(bench).sqnr_db, abs=0.01)
    assert qbench.compare(case.model, out, case.feeds).sqnr_db > 30
    assert bench.tensors().sqnr_db["values"] > 30
    assert bench.sensitivity().harm.max() < 1e-3
    assert not np.array_equal(*run(out, [case.feeds[0]] * 2)["values"])


@pytest.mark.parametrize("options", [{}, {"integer_io": True}])
def test_a_recipe_for_a_random_model_replays_to_the_same_bytes(options, tmp_path):
    first, second = (open_case(noisy_net("two")).export(tmp_path / f"{name}.onnx", **options) for name in "ab")
    assert first.comparison.sqnr_db > 25
    assert first.read_bytes() == second.read_bytes()
