"""Weights that no plain layer reads are stored as integers too, and a comparison says what is left in float."""

import html
import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import qbench
from tests.helpers import file_sqnr_db, named, open_case, optimized, run, stored
from tests.models.awkward_models import Net

pytestmark = pytest.mark.filterwarnings("ignore:.*also in the calibration data")  # small tables have few distinct ids

MS = {"domain": "com.microsoft"}
CASES = {}


def case(builder):
    CASES[builder.__name__] = builder
    return builder


def ids(net, name, shape, count, dtype=np.int64):
    return net.input(name, shape, dtype, lambda size: net.rng.integers(0, count, size))


def finished(net, x, shape=(8, 64), **sizes):
    net.output(x, "y", shape)
    return net.case(**sizes)


def stack(net, count=4):
    return net.weight(count, 64, 64, fan_in=64)


def constant_node(net, array):
    return net.op("Constant", value=onnx.numpy_helper.from_array(array.astype(np.float32)))


def loop_body(net):
    body = net.inner()
    step = body.input("step", [], np.int64)
    body.output(body.op("Identity", body.input("going", [], np.bool_)), "still_going", [], np.bool_)
    return body, step


def branches(net, compute, shape):
    bodies = {name: net.inner() for name in ("then_branch", "else_branch")}
    for name, body in bodies.items():
        body.output(compute(body), f"{name}_y", shape)
    return {name: body.subgraph(name) for name, body in bodies.items()}


@case
def gathered_experts():
    net = Net(1)
    experts = stack(net) * np.geomspace(0.03, 3, 4)[:, None, None]
    chosen = named(net, "pick", net.op("Gather", experts, ids(net, "expert", [], 4)))
    return finished(net, net.op("MatMul", net.matmul(net.input("x", [8, 64]), 64, 64), chosen))


@case
def fused_embedding_and_attention():
    net = Net(2)
    tokens, kinds = ids(net, "ids", [1, "length"], 300, np.int32), ids(net, "kinds", [1, "length"], 2, np.int32)
    tables = [net.uniform((rows, 64)) for rows in (300, 32, 2)]
    x, _ = net.multi("EmbedLayerNormalization", 2, tokens, kinds, *tables, 1 + net.bias(64), net.bias(64), **MS)
    x = net.op("Attention", x, net.weight(64, 192, fan_in=64), net.bias(192), num_heads=2, **MS)
    return finished(net, net.matmul(x, 64, 64), [1, "length", 64], length=[6, 9])


@case
def fused_product_of_a_transposed_input():
    net = Net(3)
    return finished(
        net, net.op("FusedMatMul", net.input("x", [128, 8]), net.weight(128, 64, fan_in=128), transA=1, **MS)
    )


@case
def modulated_kernel():
    net = Net(4)
    kernel = net.op("Mul", net.weight(32, 32, 3, 3, fan_in=288), net.input("style", [1, 32, 1, 1]))
    return finished(net, net.op("Conv", net.input("x", [1, 32, 6, 6]), kernel), [1, 32, 4, 4])


@case
def weights_carried_through_a_loop():
    net = Net(5)
    x, (body, step) = net.input("x", [8, 64]), loop_body(net)
    state, weights = body.input("state", [8, 64]), body.input("weights", [4, 64, 64])
    body.output(body.op("Tanh", body.op("MatMul", state, body.op("Gather", weights, step))), "next", [8, 64])
    body.output(body.op("Identity", weights), "same_weights", [4, 64, 64])
    return finished(net, net.multi("Loop", 2, 4, True, x, stack(net), body=body.subgraph("body"))[0])


@case
def layers_scanned_over():
    net = Net(6)
    x, body = net.input("x", [8, 64]), net.inner()
    body.output(body.op("MatMul", body.input("state", [8, 64]), body.input("layer", [64, 64])), "next", [8, 64])
    return finished(net, net.op("Scan", x, stack(net), body=body.subgraph("body"), num_scan_inputs=1))


@case
def weights_returned_by_branches():
    net = Net(7)
    choices = branches(net, lambda body: body.op("Identity", body.weight(64, 64, fan_in=64)), [64, 64])
    weight = net.op("If", ids(net, "flag", [], 2, np.bool_), **choices)
    return finished(net, net.op("MatMul", net.input("x", [8, 64]), weight))


@case
def layers_in_branches_in_a_scan():
    net = Net(8)
    x, flag, body = net.input("x", [3, 8, 64]), ids(net, "flag", [], 2, np.bool_), net.inner()
    row = body.input("row", [8, 64])
    choices = branches(body, lambda inner: inner.matmul(row, 64, 64), [8, 64])
    body.output(body.op("If", flag, **choices), "result", [8, 64])
    return finished(net, net.op("Scan", x, body=body.subgraph("body"), num_scan_inputs=1), [3, 8, 64])


@case
def branch_that_no_sample_takes():
    net = Net(9)
    x = net.input("x", [8, 64])
    choices = branches(net, lambda body: body.matmul(body.op("Tanh", x), 64, 64), [8, 64])
    return finished(net, net.op("If", ids(net, "flag", [], 1, np.bool_), **choices))


@case
def plain_recurrence():
    net = Net(10)
    weights = (net.weight(1, 64, 64, fan_in=128) for _ in range(2))
    return finished(net, net.op("RNN", net.input("x", [5, 1, 64]), *weights, hidden_size=64), [5, 1, 1, 64])


@case
def added_positions():
    net = Net(11)
    x = net.op("Add", net.input("x", [1, 200, 32]), net.uniform((1, 200, 32)))
    return finished(net, net.matmul(x, 32, 32), [1, 200, 32])


@case
def hashed_features():
    net = Net(12)
    weights = net.op("Gather", net.uniform((8000,)), ids(net, "features", [8, 20], 8000))
    return finished(net, net.op("ReduceSum", weights, [1]), [8, 1])


@case
def float64_table():
    net = Net(13, dtype=np.float64)
    return finished(net, net.op("Gather", net.uniform((100, 64)), ids(net, "ids", [8], 100)))


@case
def bfloat16_layers():
    net = Net(14)
    x = net.input("x", [8, 64])
    for weight in stack(net, 2).astype(ml_dtypes.bfloat16):
        x = net.op("Tanh", net.op("MatMul", x, net.op("Cast", weight, to=TensorProto.FLOAT)))
    return finished(net, x)


@case
def bfloat16_table():
    net = Net(15)
    rows = net.op("Gather", net.uniform((200, 64)).astype(ml_dtypes.bfloat16), ids(net, "ids", [8], 200))
    return finished(net, net.op("Cast", rows, to=TensorProto.FLOAT))


@case
def constant_nodes_returned_by_branches():
    net = Net(16)
    choices = branches(net, lambda body: constant_node(body, body.weight(64, 64, fan_in=64)), [64, 64])
    weight = net.op("If", ids(net, "flag", [], 2, np.bool_), **choices)
    return finished(net, net.op("MatMul", net.input("x", [8, 64]), weight))


@case
def function_called_three_times():
    net = Net(17)
    body = net.inner()
    result = body.op("Tanh", body.op("MatMul", "a", constant_node(body, net.weight(64, 64, fan_in=64))))
    net.functions.append(onnx.helper.make_function("local", "Layer", ["a"], [result], body.nodes, net.opset_ids()))
    x = net.input("x", [8, 64])
    for _ in range(3):
        x = net.op("Layer", x, domain="local")
    return finished(net, x)


@case
def flat_buffer_shaped_at_run_time():
    net = Net(18)
    x = net.input("x", [8, "width"])
    shape = net.op("Concat", net.op("Shape", x, start=1), [-1], axis=0)
    return finished(net, net.op("MatMul", x, net.op("Reshape", net.weight(4096, fan_in=64), shape)), width=[64])


@case
def long_vector():
    net = Net(19)
    return finished(net, net.op("MatMul", net.input("x", [8, 8192]), net.weight(8192, fan_in=8192)), [8])


@case
def table_of_one_column():
    net = Net(20)
    rows = net.op("Gather", net.uniform((8000, 1)), ids(net, "features", [8, 20], 8000))
    return finished(net, net.op("ReduceSum", rows, [1], keepdims=0), [8, 1])


@case
def stack_added_to_the_output():
    net = Net(21)
    offsets = net.op("Gather", net.uniform((50, 8, 64)), ids(net, "speaker", [], 50))
    return finished(net, net.op("Add", offsets, net.matmul(net.input("x", [8, 64]), 64, 64)))


@case
def experts_in_large_units():
    net = Net(22)
    chosen = net.op("Gather", 1e5 * stack(net), ids(net, "expert", [], 4))
    return finished(net, net.op("MatMul", net.input("x", [8, 64]), chosen))


@pytest.mark.parametrize(
    "options", [{}, {"precision": "w8"}, {"precision": "dynamic"}, {"target": "openvino"}], ids=str
)
@pytest.mark.parametrize("name", CASES)
def test_the_file_shrinks_and_stays_accurate(name, options, out):
    case, settings = CASES[name](), {key: value for key, value in options.items() if key == "precision"}
    bench = open_case(case, recipe=qbench.Recipe(defaults=settings, target=options.get("target", "cpu")))
    comparison = bench.export(out).comparison
    onnx.checker.check_model(out, full_check=True)
    assert out.stat().st_size <= case.model.ByteSize() * (0.75 if "bfloat16" in name else 0.5)
    assert file_sqnr_db(case, out) >= 30 if name != "float64_table" else comparison.sqnr_db >= 30
    assert comparison.float_weights.share < 0.02


def test_a_search_keeps_them_small_and_the_runtime_restores_them_once(out, tmp_path):
    case = gathered_experts()
    qbench.quantize(case.model, case.feeds, out)
    assert out.stat().st_size < case.model.ByteSize() / 2
    graph = optimized(out, tmp_path)
    (gather,) = (node for node in graph.node if node.op_type == "Gather")
    assert gather.input[0] in {tensor.name for tensor in graph.initializer}


def test_each_expert_keeps_its_own_precision(out):
    case = gathered_experts()
    open_case(case, recipe=qbench.Recipe(defaults={"precision": "w8"})).export(out)
    expected, actual = (run(model, case.feeds)["y"] for model in (case.model, out))
    assert all(np.linalg.norm(a - e) < 0.02 * np.linalg.norm(e) for a, e in zip(actual, expected, strict=True))


def test_a_comparison_names_the_largest_weight_left_in_float(out):
    case = gathered_experts()
    bench = open_case(case)
    assert "No weights are left in float." in bench.compare().notes
    bench.set("pick", precision="float")
    name, size = next(node.input[0] for node in case.model.graph.node if node.name == "pick"), 4 * 64 * 64 * 4
    for comparison in (bench.export(out).comparison, qbench.compare(case.model, out, case.feeds)):
        assert comparison.float_weights == (pytest.approx(size / (size + 64 * 64)), name, size, "pick")
        assert f"94.1% of the file's weight bytes are left in float. The largest is {name!r}" in repr(comparison)
    assert comparison.to_dict()["float_weights"]["largest"] == name
    page = html.unescape(bench.report(out.with_suffix(".html")).read_text(encoding="utf-8"))
    assert f"94.1% of the file's weight bytes are left in float. The largest is {name!r}" in page


def test_a_search_takes_back_a_weight_that_rounding_ruins(out):
    net = Net(0)
    means = 200 * net.uniform((8, 64))
    x = net.input("x", [8, 64], draw=lambda shape: means + net.uniform(shape))
    case = finished(net, net.matmul(named(net, "centre", net.op("Sub", x, means)), 64, 64))
    assert open_case(case).compare().verdict.missed
    assert qbench.quantize(case.model, case.feeds, out).comparison.float_weights.reader == "centre"
    assert file_sqnr_db(case, out) > 30
    assert out.stat().st_size < case.model.ByteSize() / 2


def test_weights_in_attributes_count_as_left_in_float():
    net = Net(0)
    x = net.matmul(net.input("x", [8, 64]), 64, 64)
    x = net.op("LinearRegressor", x, coefficients=net.uniform((4096,)).tolist(), targets=64, domain="ai.onnx.ml")
    left = open_case(finished(net, named(net, "linear", x))).compare().float_weights
    assert left == (pytest.approx(0.8), "linear.coefficients", 4 * 4096, "linear")


def test_a_long_vector_can_still_be_multiplied_as_integers(out):
    case = long_vector()
    bench = open_case(case)
    bench.set(op="MatMul", precision="w8a8")
    assert bench.nodes().precision.tolist() == ["w8a8"]
    assert file_sqnr_db(case, bench.export(out)) > 30


def joined_anchors(net, x):
    joined = named(net, "reader", net.op("Concat", x, np.arange(512.0).reshape(8, 64), axis=0))
    return net.op("Slice", joined, [4], [12])


def anchors(net, x):
    return named(net, "reader", net.op("Add", x, np.arange(512.0).reshape(8, 64)))


def thresholds(net, x):
    passed = named(net, "reader", net.op("Greater", x, net.uniform((8, 64))))
    return net.matmul(net.op("Cast", passed, to=TensorProto.FLOAT), 64, 64)


def phases(net, x):
    return net.matmul(net.op("Sin", named(net, "reader", net.op("Add", x, 500 * net.uniform((8, 64))))), 64, 64)


def masked_bias(net, x):
    bias = net.uniform((8, 64)) - 1e4 * (net.uniform((8, 64)) > 0.5)
    return net.matmul(net.relu(named(net, "reader", net.op("Add", x, bias))), 64, 64)


def small_part(net, x):
    return net.matmul(net.matmul(named(net, "reader", net.op("Sub", x, net.uniform((8, 64)))), 64, 1024), 1024, 64)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (anchors, "anchor boxes"),
        (joined_anchors, "anchor boxes"),
        (thresholds, "Greater"),
        (phases, "Sin"),
        (masked_bias, "as a mask"),
        (small_part, "too small"),
    ],
)
def test_other_constants_stay_exact_unless_they_are_named(build, reason, out):
    net = Net(0)
    case = finished(net, build(net, net.input("x", [8, 64])))
    bench = open_case(case)
    assert reason in bench.nodes().reason["reader"]

    def stored_type():
        return next(array.dtype for array in stored(bench.export(out)).values() if array.shape == (8, 64))

    assert stored_type() == np.float32
    bench.set("reader", precision="w8")
    bench.configure(budget={"min_sqnr_db": -100})
    assert stored_type() == np.int8


def test_a_weight_that_a_layer_reads_too_is_stored_once(out):
    net = Net(0)
    table = net.const(net.uniform((200, 64)))
    x = net.op("GatherND", table, ids(net, "ids", [8, 1], 200))
    case = finished(net, net.op("MatMul", x, net.op("Transpose", table)), [8, 200])
    open_case(case).export(out)
    assert [array.dtype for array in stored(out).values() if array.size == 200 * 64] == [np.int8]
    assert file_sqnr_db(case, out) > 30


@pytest.mark.parametrize("build", [gathered_experts, branch_that_no_sample_takes])
def test_a_recipe_from_before_the_option_keeps_its_meaning(build, out):
    case = build()
    fields = json.loads(open_case(case).recipe.to_json())
    assert qbench.Recipe.from_json(json.dumps(fields)).all_weights
    assert qbench.Recipe.from_json('{"format_version": 1}').all_weights
    del fields["all_weights"]
    bench = open_case(case, recipe=qbench.Recipe.from_json(json.dumps(fields)))
    assert bench.export(out).comparison.float_weights.share > 0.75
    assert bench.export(out, all_weights=True).comparison.float_weights.share == 0
