"""Running in partitions: equal to the exported file, and no more work than an edit needs."""

import contextlib
from functools import partial
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qbench
from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.backends.partitions import incremental as chain
from qbench.backends.partitions.partitioner import Partitioner, PartitionMode
from qbench.data.read import read_samples
from qbench.data.splits import split
from qbench.evaluation.baseline import Baseline
from qbench.evaluation.evaluator import Evaluator
from qbench.graph.serialize import skeleton
from qbench.importers.load import load
from qbench.quantization.planner import Planner
from qbench.rewrite.build import build
from qbench.rewrite.emitters.static import write_static
from qbench.session.session import Session
from qbench.support import replay
from qbench.support import threads as parallel
from qbench.support.progress import Cancelled, Job
from tests.helpers import feeds_of, preview, run, sqnr_db
from tests.models.awkward_models import Net

pytestmark = pytest.mark.slow

WIDTH = 16


def image_layer(net, kind, x, earlier):
    if kind == "gate":
        return net.op("Mul", x, net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), WIDTH, WIDTH, size=1)))
    if kind == "split":
        return net.op("Concat", *net.multi("Split", 2, x, axis=1)[::-1], axis=1)
    return {
        "conv": lambda: net.conv(x, WIDTH, WIDTH),
        "conv_relu": lambda: net.relu(net.conv(x, WIDTH, WIDTH, size=1)),
        "depthwise": lambda: net.op("Clip", net.conv(x, WIDTH, WIDTH, group=WIDTH), 0.0, 1.5),
        "residual": lambda: net.relu(net.op("Add", net.conv(x, WIDTH, WIDTH), earlier)),
        "add": lambda: net.op("Add", x, earlier),
        "scale": lambda: net.op("Mul", x, 1 + net.bias(WIDTH, 1, 1)),
        "silu": lambda: net.op("Mul", x, net.op("Sigmoid", x)),
        "hard_swish": lambda: net.op("HardSwish", x),
        "leaky": lambda: net.op("LeakyRelu", x),
        "relu": lambda: net.relu(x),
        "max_pool": lambda: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
        "average_pool": lambda: net.op("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
        "concat": lambda: net.conv(net.op("Concat", x, earlier, axis=1), 2 * WIDTH, WIDTH, size=1),
        "transpose": lambda: net.op("Transpose", x, perm=[0, 1, 3, 2]),
    }[kind]()


def token_layer(net, kind, x, earlier):
    if kind == "attention":
        scores = net.op("MatMul", net.matmul(x, WIDTH, WIDTH), net.op("Transpose", x, perm=[0, 2, 1]))
        return net.op("MatMul", net.op("Softmax", net.op("Mul", scores, 0.1)), net.matmul(x, WIDTH, WIDTH))
    return {
        "matmul": lambda: net.matmul(x, WIDTH, WIDTH),
        "linear": lambda: net.op("Add", net.matmul(x, WIDTH, WIDTH), net.bias(WIDTH)),
        "linear_relu": lambda: net.relu(net.op("Add", net.bias(WIDTH), net.matmul(x, WIDTH, WIDTH))),
        "norm": lambda: net.op("LayerNormalization", net.op("Add", x, earlier), 1 + net.bias(WIDTH), net.bias(WIDTH)),
        "residual": lambda: net.op("Add", net.matmul(x, WIDTH, WIDTH), earlier),
        "tanh": lambda: net.op("Tanh", x),
    }[kind]()


IMAGE_KINDS = [
    "conv",
    "conv_relu",
    "depthwise",
    "residual",
    "gate",
    "split",
    "add",
    "scale",
    "silu",
    "hard_swish",
]
IMAGE_KINDS += ["leaky", "relu", "max_pool", "average_pool", "concat", "transpose"]
TOKEN_KINDS = ["attention", "matmul", "linear", "linear_relu", "norm", "residual", "tanh"]


@st.composite
def cases(draw):
    net, batch = Net(draw(st.integers(0, 999))), draw(st.sampled_from([2, "batch"]))

    def grow(x, layer, kinds, most):
        tensors = [x]
        for kind in draw(st.lists(st.sampled_from(kinds), max_size=most)):
            tensors.append(layer(net, kind, tensors[-1], draw(st.sampled_from(tensors[-3:]))))
        return tensors

    images = grow(net.conv(net.input("x", [batch, 3, 4, 4]), 3, WIDTH), image_layer, IMAGE_KINDS, 7)
    x = net.op("Transpose", net.op("Reshape", images[-1], [0, WIDTH, 16]), perm=[0, 2, 1])
    x = grow(x, token_layer, TOKEN_KINDS, 5)[-1]
    net.output(net.gemm(net.op("Flatten", x), 16 * WIDTH, 8), "y", [batch, 8])
    if draw(st.booleans()):
        net.output(draw(st.sampled_from(images)), "features", [batch, WIDTH, 4, 4])
    return net.case(batch=[1, 3])


def open_in_partitions(case, memory_mb=64):
    """A session that cuts wherever it may, which it would not bother to do for a model this small."""
    source = load(case.model)
    inputs = {name: source.graph.type_of(name) for name in source.graph.inputs}
    splits = split(read_samples(case.feeds[:12], inputs), read_samples(case.feeds[12:24], inputs))
    return Session(
        Evaluator(Baseline(source, splits, OnnxRuntime()), memory_mb=memory_mb, min_partition_cost=1), qbench.Recipe()
    )


def live_outputs(session, job=None):
    job = job or Job()
    candidate, evaluator = session.candidate(session.recipe, job), session.evaluator
    prepare = candidate.io.quantize, repr(candidate.io.inputs)
    return list(
        evaluator.preview.executor(job).run(
            candidate.graph,
            evaluator.baseline.splits.search,
            lambda _, outputs: outputs,
            job,
            evaluator.preview.mode,
            *prepare,
        )
    )


SETTINGS = st.one_of(
    st.just({"precision": "float"}),
    st.fixed_dictionaries(
        {"precision": st.sampled_from(["float", "w8a8", "auto", "dynamic", "w8", "fp16", "w8a16", "w4", "w4a8"])}
    ),
    st.sampled_from(
        [
            {"per_channel": False},
            {"symmetric": True},
            {"signed": True},
            {"range_method": "mse"},
            {"range_method": "entropy"},
            {"rounding": "compensated"},
            {"equalize": True},
            {"equalize": 0.5},
            {"reduce_range": True},
            {"weight_range": "mse"},
        ]
    ),
)
OPTIONS = [
    {"format": "qoperator"},
    {"contrib_ops": False},
    {"integer_io": True},
    {"target": "tensorrt"},
    {"target": "openvino"},
]


def random_edit(session, draw):
    graph = session.baseline.graph
    kind = draw(st.sampled_from(["node", "node", "node", "node", "all", "op", "range", "undo", "option"]))
    node = draw(st.sampled_from(graph.nodes))
    with contextlib.suppress(qbench.QbenchError):  # a refusal is a fine answer to a random edit
        if kind == "undo":
            session.move(-1)
        elif kind == "range":
            session.set_range(node.outputs[0], (-24, 24))
        elif kind == "option":
            session.configure(draw(st.sampled_from(OPTIONS)))
        else:
            session.set({"node": node.name, "all": "*"}.get(kind), node.op if kind == "op" else None, draw(SETTINGS))


@given(cases(), st.data())
def test_live_outputs_equal_the_exported_file_s(tmp_path_factory, case, data):
    session, path = open_in_partitions(case), tmp_path_factory.mktemp("random") / "out.onnx"
    for _ in range(data.draw(st.integers(1, 6))):
        random_edit(session, data.draw)
        live = live_outputs(session)
        export = session.export(session.recipe, path, Job())
        onnx.checker.check_model(path, full_check=True)
        candidate = session.candidate(session.recipe, Job())
        for name, expected in run(path, map(candidate.io.quantize, feeds_of(session, "search"))).items():
            for outputs, values in zip(live, expected, strict=True):
                # Float rounding, which is hundreds of times smaller than one step of a quantizer.
                np.testing.assert_allclose(outputs[name], values, rtol=0, atol=1e-5 * np.abs(values).max())
        is_coarse = session.recipe.ranges or {"w4", "w4a8"} & {view.precision for view in candidate.nodes.values()}
        assert export.comparison.sqnr_db > (-3 if is_coarse else 10)


@given(cases(), st.data())
def test_a_graph_that_is_rebuilt_in_part_equals_one_built_afresh(case, data):
    with mock.patch.object(replay, "RUN_LENGTH", data.draw(st.integers(1, 3))):
        session = open_in_partitions(case)
        baseline = session.baseline
        for _ in range(data.draw(st.integers(2, 8))):
            random_edit(session, data.draw)
            built = session.evaluator.build(session.recipe, Job())
            fresh = build(Planner(baseline.graph, baseline.statistics).plan(session.recipe, Job()), replay.Recordings())
            assert built.plan == fresh.plan
            assert skeleton(built.graph)[0] == skeleton(fresh.graph)[0] and built.graph.key == fresh.graph.key
            assert (built.integers, built.renamed, built.halves) == (fresh.integers, fresh.renamed, fresh.halves)


@pytest.mark.parametrize(
    "move", [("Transpose", [], {"perm": [0, 1, 3, 2]}), ("Reshape", [[2, WIDTH, 2, 8]], {})], ids=lambda move: move[0]
)
def test_a_later_quantizer_does_not_round_a_float_output(move, out):
    net, (op, operands, attributes) = Net(0), move
    features = net.conv(net.input("x", [2, 3, 4, 4]), 3, WIDTH)
    x = net.relu(net.conv(net.op(op, features, *operands, **attributes), WIDTH, WIDTH, size=1))
    net.output(net.gemm(net.op("Flatten", x), 16 * WIDTH, 8), "y", [2, 8])
    net.output(features, "features", [2, WIDTH, 4, 4])
    session = open_in_partitions(net.case())
    session.export(session.recipe, out, Job())
    assert len(np.unique(run(out, feeds_of(session, "search"))["features"][0])) > 256


def long_chain():
    net = Net(0)
    x = net.conv(net.input("x", [1, 3, 8, 8]), 3, WIDTH)
    for number in range(8):
        x = net.conv(net.relu(x), WIDTH, WIDTH)
        net.nodes[-1].name = f"conv{number}"
    net.output(net.gemm(net.op("Flatten", x), 64 * WIDTH, 8), "y", [1, 8])
    return net.case()


def partitions_run_by(session, edit):
    partitions = session.evaluator.preview.executor(Job())
    before = partitions.partitions_run
    edit()
    session.compare(session.recipe, Job())
    return (partitions.partitions_run - before) / len(session.baseline.splits.search)


def test_an_edit_reruns_only_what_follows_it_and_undo_nothing():
    session = open_in_partitions(long_chain())
    whole = partitions_run_by(session, lambda: None)
    late = partitions_run_by(session, lambda: session.set("conv7", None, {"precision": "float"}))
    assert partitions_run_by(session, lambda: session.move(-1)) == 0
    early = partitions_run_by(session, lambda: session.set("conv2", None, {"precision": "float"}))
    assert 1 <= late <= 3 < early < whole


def test_an_edit_rewrites_only_the_nodes_near_it(monkeypatch):
    monkeypatch.setattr(replay, "RUN_LENGTH", 2)
    session = open_in_partitions(long_chain())
    session.candidate(session.recipe, Job())
    session.set("conv3", None, {"precision": "float"})
    with mock.patch("qbench.rewrite.build.write_static", wraps=write_static) as written:
        session.candidate(session.recipe, Job())
    assert {"conv2"} <= {call.args[1].name for call in written.call_args_list} <= {"conv2", "conv4"}


def test_an_emitter_is_rerun_when_an_option_that_it_read_changes():
    session, seen = open_in_partitions(long_chain()), set()

    def reading(context, node):
        seen.add(context.plan.recipe.max_opset)
        write_static(context, node)

    with mock.patch("qbench.rewrite.build.write_static", reading):
        for max_opset in (19, 20):
            session.evaluator.build(session.recipe.replace(max_opset=max_opset), Job())
    assert seen == {19, 20}


def test_edits_that_are_undone_do_not_push_out_the_recipe_they_start_from():
    def last_of(names):
        session = open_in_partitions(long_chain())
        partitions_run_by(session, lambda: None)
        for name in names:
            count = partitions_run_by(session, partial(session.set, name, None, {"precision": "float"}))
            partitions_run_by(session, partial(session.move, -1))
        return count

    assert last_of(["conv0", "conv1", "conv2", "conv3", "conv7"]) == last_of(["conv7"])


def bytes_kept(session):
    kept = session.evaluator.preview.executor(Job())._values._values
    return sum(array.nbytes for values in kept.values() for array in values.values())


def test_many_edits_keep_no_more_values_than_a_few():
    session = open_in_partitions(long_chain())
    kept = []
    for number in range(8):
        partitions_run_by(session, partial(session.set_range, session.baseline.graph.inputs[0], (-3, 3 + number)))
        kept.append(bytes_kept(session))
    assert kept[0] < kept[1] == kept[-1]


@given(st.integers(1, 300), st.sampled_from([1, 2, 3, 8]), st.sampled_from([0, 3e10, 1e12]), st.booleans())
def test_chunks_hold_every_sample_in_order_and_stay_short_for_a_slow_model(count, cores, cost, start_short):
    with mock.patch.object(parallel, "CORES", cores):
        chunks = list(chain._chunks(count, cost, start_short))
    assert [index for chunk in chunks for index in chunk] == list(range(count))
    assert all(1 <= len(chunk) <= {0: 16, 3e10: 6, 1e12: 1}[cost] for chunk in chunks)
    assert len(chunks[0]) == 1 or not start_short


def test_lanes_get_equal_shares_of_the_last_round(monkeypatch):
    monkeypatch.setattr(parallel, "CORES", 2)
    assert list(map(len, chain._chunks(50, 0, start_short=False))) == [16, 16, 9, 9]


def test_results_are_bit_for_bit_under_any_memory_budget(out):
    case = long_chain()
    for memory_mb in (64, 0.03, 0.001):
        session = open_in_partitions(case, memory_mb)
        for name in ("conv6", "conv1", "conv4"):
            session.set(name, None, {"precision": "float"})
            live = [outputs["y"] for outputs in live_outputs(session)]
        assert bytes_kept(session) <= max(memory_mb * 2**20, 1024)
        session.export(session.recipe, out, Job())
        assert sqnr_db(run(out, feeds_of(session, "search"))["y"], live) == np.inf


@pytest.mark.parametrize("precision", ["w8a8", "w8"])
def test_an_output_may_be_declared_with_the_size_of_one_sample(precision, out):
    net = Net(0)
    features = net.relu(net.conv(net.input("x", ["batch", 3, 8, 8]), 3, WIDTH))
    x = net.conv(net.relu(net.conv(features, WIDTH, WIDTH)), WIDTH, WIDTH)
    net.output(net.conv(net.relu(x), WIDTH, WIDTH), "y", ["batch", WIDTH, 8, 8])
    net.output(features, "features", [1, WIDTH, 8, 8])
    session = open_in_partitions(net.case(batch=[3]))
    session.set("*", None, {"precision": precision})
    live = preview(session)
    assert session.evaluator.preview.executor(Job()).partitions_run > 2 * live.samples / 3
    assert live.sqnr_db == pytest.approx(session.export(session.recipe, out, Job()).comparison.sqnr_db, abs=0.01)


@pytest.mark.parametrize(
    ("size", "op", "inputs", "attributes"),
    [
        (9, "MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
        (10, "MaxPool", [], {"kernel_shape": [3, 3], "dilations": [2, 2], "auto_pad": "SAME_UPPER"}),
        (10, "Resize", ["", [1, 1, 0.7, 0.7]], {}),
    ],
)
def test_sizes_that_onnx_infers_wrongly_may_cross_cuts(size, op, inputs, attributes, out):
    net = Net(0)
    x = net.op(op, net.relu(net.conv(net.input("x", [1, 3, size, size]), 3, WIDTH)), *inputs, **attributes)
    for _ in range(20):
        x = net.relu(net.conv(x, WIDTH, WIDTH))
    net.output(net.gemm(net.op("Flatten", net.op("GlobalAveragePool", x)), WIDTH, 8), "y", [1, 8])
    session = open_in_partitions(net.case())
    live = preview(session)
    assert session.evaluator.preview.executor(Job()).partitions_run > 5 * live.samples
    assert live.sqnr_db == pytest.approx(session.export(session.recipe, out, Job()).comparison.sqnr_db, abs=0.01)


def test_a_cancelled_comparison_shows_partial_results_and_resumes():
    session, job, partials = open_in_partitions(long_chain()), Job(), []
    evaluator = session.evaluator
    candidate = session.candidate(session.recipe, job)

    def cancel(partial):
        partials.append(partial)
        job.cancel()

    with pytest.raises(Cancelled):
        evaluator.compare(candidate, evaluator.baseline.splits.search, job, cancel)
    assert [(partial.samples, partial.total) for partial in partials] == [(1, 6)]
    resumed = evaluator.compare(candidate, evaluator.baseline.splits.search, Job())
    assert resumed == evaluator.compare_whole(candidate, candidate.graph, evaluator.baseline.splits.search, Job())


def test_a_cut_that_changes_the_numbers_is_found_and_given_up(monkeypatch):
    session = open_in_partitions(long_chain())
    session.set(None, "Conv", {"signed": True, "reduce_range": False})
    session.set_range("y", (-1, 1))
    honest = Partitioner.split

    def faulty(self, graph, mode):
        partitions = honest(self, graph, mode)
        if mode < PartitionMode.AT_INTEGERS:
            last = partitions[-1]
            skewed = {
                name: type(c)(c.array * 2) if c.array.dtype == np.float32 else c for name, c in last.constants.items()
            }
            partitions[-1] = type(last)(last.nodes, last.inputs, last.outputs, skewed, last.types, last.opsets)
        return partitions

    monkeypatch.setattr(Partitioner, "split", faulty)
    evaluator, candidate = session.evaluator, session.candidate(session.recipe, Job())
    live = evaluator.compare(candidate, evaluator.baseline.splits.search, Job())
    assert evaluator.preview.mode == PartitionMode.AT_INTEGERS
    assert live == evaluator.compare_whole(candidate, candidate.graph, evaluator.baseline.splits.search, Job())
