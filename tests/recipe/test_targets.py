import itertools
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from PIL import Image

import qbench
from qbench import QbenchError
from qbench.backends import latency
from qbench.evaluation import stopwatch
from tests.helpers import (
    file_sqnr_db,
    flat,
    open_case,
    ops,
    run,
    small_cnn,
    small_transformer,
    sqnr_db,
    stored,
)
from tests.models.awkward_models import CASES, Net

pytestmark = pytest.mark.slow


def saturating_case():
    """Bright inputs and weights of one sign, whose neighbouring products pass 16 bits."""
    net = Net(0)
    x = net.input("x", [4, 6, 5, 5], draw=lambda shape: net.rng.uniform(0.7, 1, shape))
    x = net.op("Conv", x, net.rng.uniform(0.6, 1, (8, 6, 3, 3)) / 40)
    x = net.op("Conv", x, net.rng.uniform(0.6, 1, (8, 8, 1, 1)) / 8)
    net.output(net.op("MatMul", net.op("Flatten", x), net.rng.uniform(0.6, 1, (72, 8))), "y", [4, 8])
    return net.case()


@pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")
def test_no_saturation_without_vnni(valgrind, tmp_path):
    """valgrind's CPU has AVX2 but no VNNI, whatever this machine has."""
    case = saturating_case()
    recipes = {
        "avx2": {"target": "cpu-avx2"},
        "avx2-dynamic": {"target": "cpu-avx2", "defaults": {"precision": "dynamic"}},
        "default": {},
        "default-dynamic": {"defaults": {"precision": "dynamic"}},
        "unguarded": {"defaults": {"reduce_range": False}},
    }
    for name, fields in recipes.items():
        open_case(case, recipe=qbench.Recipe(**fields)).export(tmp_path / f"{name}.onnx")
    np.save(tmp_path / "x.npy", case.feeds[20]["x"])
    code = (
        "import sys, numpy as np, onnxruntime as ort\n"
        "for name in sys.argv[1:]:\n"
        "    np.save(name, ort.InferenceSession(name + '.onnx').run(None, {'x': np.load('x.npy')})[0])"
    )
    subprocess.run([valgrind, "-q", "--tool=none", sys.executable, "-c", code, *recipes], cwd=tmp_path, check=True)
    for name in recipes:
        exact = run(tmp_path / f"{name}.onnx", case.feeds[20:21], saturating=False)["y"]
        assert (sqnr_db(exact, [np.load(tmp_path / f"{name}.npy")]) > 100) == (name != "unguarded")
    assert max(np.abs(a).max() for a in stored(tmp_path / "avx2.onnx").values() if a.dtype == np.int8) <= 64


@pytest.mark.parametrize("precision", ["w8a8", "w8", "w4", "fp16"])
@pytest.mark.parametrize("make", [small_cnn, small_transformer])
@pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")
def test_the_openvino_export_runs_in_openvino(make, precision, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # it would report the import to an outside host
    import openvino

    case = make()
    bench = open_case(case)
    bench.set("*", precision=precision)
    comparison = bench.export(out, target="openvino").comparison
    assert comparison.contrib_ops == ()
    assert "Simulated" in str(comparison.notes)

    compiled = openvino.Core().compile_model(out, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    actual = [compiled(feed)[0].copy() for feed in case.feeds[16:]]
    (expected,) = run(case.model, case.feeds[16:]).values()
    assert sqnr_db(expected, actual) > min(comparison.sqnr_db - 3, 35)
    if precision == "w8a8":
        layers = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
        products = [info for info in layers if info["layerType"].astype(str) in ("Convolution", "FullyConnected")]
        assert {info["runtimePrecision"].astype(str) for info in products} <= {"u8", "i8"}
        assert len(products) >= 3


def test_tensorrt_is_symmetric_int8_on_inputs_only(cnn, bench, out):
    bench.set("conv1", signed=False, symmetric=False)
    bench.export(out, target="tensorrt")
    graph, arrays = onnx.load(out).graph, stored(out)
    writers = {name: node for node in graph.node for name in node.output}
    nodes = {node.name: node for node in graph.node}
    for node in graph.node:
        if node.op_type.endswith("uantizeLinear"):
            assert arrays[node.input[2]].dtype == np.int8
            assert not arrays[node.input[2]].any()
    for name in ("conv1", "conv2", "conv3", "fc"):
        assert [writers[tensor].op_type for tensor in nodes[name].input[:2]] == ["DequantizeLinear"] * 2
        assert arrays[nodes[name].input[2]].dtype == np.float32
    assert [writers[tensor].op_type for tensor in nodes["add"].input] == ["Conv", "DequantizeLinear"]
    assert writers[nodes["relu2"].input[0]].op_type == "Conv"
    assert file_sqnr_db(cnn, out) > 28


@pytest.mark.parametrize("target", ["cpu", "cpu-avx2", "openvino", "tensorrt", "qnn"])
@pytest.mark.parametrize("op", ["Mul", "LeakyRelu"])
def test_a_relu_after_a_weightless_node_is_kept(op, target, out):
    net = Net(0)
    x = net.conv(net.input("x", [1, 3, 8, 8]), 3, 16)
    x = net.op("Mul", x, net.op("Sigmoid", x)) if op == "Mul" else net.op("LeakyRelu", x, alpha=0.5)
    net.output(net.gemm(net.op("Flatten", net.conv(net.relu(x), 16, 16)), 64 * 16, 8), "y", [1, 8])
    case = net.case()
    qbench.Workbench(case.model, case.feeds).export(out, target=target)
    assert file_sqnr_db(case, out) > 25


def test_qnn_has_16_bit_activations_around_every_operator(out):
    case = small_transformer()
    case.feeds[:] = [feed for feed in case.feeds if feed["input_ids"].shape == (2, 24)]
    bench = qbench.Workbench(case.model, case.feeds[:3], case.feeds[3:])
    with pytest.raises(QbenchError, match="needs fixed shapes, but input 'input_ids'"):
        bench.configure(target="qnn")
    assert bench.export(out, target="qnn", shapes={"batch": 2, "tokens": 24}).comparison.sqnr_db > 30
    graph, arrays = onnx.load(out).graph, stored(out)
    assert [dim.dim_value for dim in graph.output[0].type.tensor_type.shape.dim] == [2, 24, 32]
    assert {arrays[n.input[2]].dtype.name for n in graph.node if n.op_type == "QuantizeLinear"} == {"uint16"}
    quantized = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    assert all(node.output[0] in quantized for node in graph.node if "uantize" not in node.op_type)


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (
            {"target": "tensorrt"},
            {"precision": "dynamic"},
            "Node 'fc' cannot be dynamic: the tensorrt target has only",
        ),
        ({"target": "tensorrt"}, {"signed": False}, "Node 'fc' cannot have signed=False"),
        (
            {"max_opset": 17},
            {"precision": "w8a16"},
            "Node 'fc', as w8a16, needs opset 21, but max_opset is 17",
        ),
        ({"max_opset": 17, "contrib_ops": False}, {"precision": "w4"}, "Node 'fc', as w4, needs opset 21"),
        ({"max_opset": 13}, {}, "The model itself needs opset 17"),
        ({"target": "openvino", "format": "qoperator"}, {}, "does not read the qoperator format"),
        ({"shapes": {"btch": 1}}, {}, "Did you mean 'batch'"),
        ({"shapes": {"image": (1, 3, 9, 9)}}, {}, "cannot be fixed"),
        ({"shapes": {"batch": 5}}, {}, "samples"),
    ],
)
def test_what_cannot_work_is_refused(bench, options, settings, message):
    with pytest.raises(QbenchError, match=message):  # noqa: PT012
        bench.configure(**options)
        bench.set("fc", **settings)


@pytest.mark.parametrize(
    ("precision", "opset"),
    [("float", 11), ("w8", 11), ("dynamic", 11), ("fp16", 11), ("w8a8", 13), ("w8a16", 21)],
)
def test_the_opset_is_raised_only_as_far_as_needed(precision, opset, out):
    bench = open_case(CASES["opset_11"](), recipe=qbench.Recipe(defaults={"precision": precision}))
    assert bench.export(out).comparison.sqnr_db > 35
    assert onnx.load(out).opset_import[0].version == opset


def test_arrays_are_cut_to_a_fixed_batch(files, out):
    qbench.quantize("model.onnx", "samples.npy", out, precision="w8a8", shapes={"batch": 4})
    assert onnx.load(out).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 4


@pytest.mark.parametrize(("integer_io", "shape"), [(False, [4, 3, 8, 8]), (True, [4, 8, 8, 3])])
def test_a_file_with_a_fixed_batch_is_compared_on_samples_cut_to_it(cnn, tmp_path, out, integer_io, shape):
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (32, 8, 8, 3), np.uint8)):
        (folder := tmp_path / f"part{index % 2}").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    data, validation = (qbench.images(tmp_path / part, mean=0.5, std=0.25) for part in ("part0", "part1"))
    recipe = qbench.Recipe(shapes={"batch": 4}, integer_io=integer_io)
    bench = qbench.Workbench(cnn.model, data, validation, recipe=recipe)
    halves = bench.compare(), bench.export(out).comparison
    assert [dim.dim_value for dim in onnx.load(out).graph.input[0].type.tensor_type.shape.dim] == shape
    found = qbench.compare(cnn.model, out, validation)
    signal, noise = sum(score.power[0] for half in halves for score in half.scores)
    assert (found.samples, found.sqnr_db) == (16, pytest.approx(10 * np.log10(signal / noise)))


def test_shapes_that_the_calibration_samples_do_not_fit_are_refused_since_no_replay_could_read_them(cnn):
    single = [{name: array[:1] for name, array in feed.items()} for feed in cnn.feeds[16:]]
    double = [
        {name: np.concatenate([array[:1], -array[:1]]) for name, array in feed.items()} for feed in cnn.feeds[:16]
    ]
    with pytest.raises(QbenchError, match=r"there are samples shaped \(2, "):
        qbench.Workbench(cnn.model, double, single).configure(shapes={"batch": 1})


def test_contrib_operators_are_listed_and_can_be_forbidden(cnn, bench, out):
    assert bench.export(out, format="qoperator").comparison.contrib_ops == ("QGemm", "QLinearAdd")
    before = flat(run(out, cnn.feeds)["logits"])
    assert bench.export(out, contrib_ops=False).comparison.contrib_ops == ()
    assert {node.domain for node in onnx.load(out).graph.node} == {""}
    assert {"QLinearConv", "MatMulInteger"} <= set(ops(out))
    np.testing.assert_allclose(flat(run(out, cnn.feeds)["logits"]), before, atol=1e-5)


def test_latency_is_measured_as_configured(bench, monkeypatch):
    seen, honest = [], stopwatch.time_interleaved

    def spy(contenders, *rest):
        seen.extend(
            (r._session.get_session_options().intra_op_num_threads, feeds[0]["image"].shape) for r, feeds in contenders
        )
        return honest(contenders, *rest)

    monkeypatch.setattr(stopwatch, "time_interleaved", spy)
    bench.configure(timing={"threads": 1, "batch_size": 7})
    assert bench.compare().latency.speedup > 0
    bench.configure(timing={"shapes": {"image": (3, 3, 8, 8)}})
    assert bench.compare().latency.speedup > 0
    assert seen == [(1, (7, 3, 8, 8))] * 2 + [(0, (3, 3, 8, 8))] * 2


def test_each_model_is_timed_as_often_after_each_other_one():
    turns = [index for number in range(12) for index in latency._order(3, number)]
    pairs = Counter(itertools.pairwise([*turns, turns[0]]))
    assert {pairs[index, index] for index in range(3)} == {2}
    assert {pairs[pair] for pair in itertools.permutations(range(3), 2)} == {5}


def test_a_missing_provider_is_an_error(cnn):
    with pytest.raises(QbenchError, match=r"has no 'CUDAExecutionProvider'.*`pip uninstall onnxruntime`.*-gpu"):
        open_case(cnn, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    with pytest.raises(QbenchError, match=r"Did you mean 'CUDAExecutionProvider'\?$"):
        open_case(cnn, providers="CudaExecutionProvider")
    assert open_case(cnn, providers=["CPUExecutionProvider"]).compare().sqnr_db > 30


@pytest.mark.parametrize("per_channel", [True, False])
def test_qnn_takes_a_grouped_conv_transpose(per_channel, out):
    bench = open_case(CASES["grouped_conv_transpose"]())
    bench.set(op="ConvTranspose", per_channel=per_channel)
    assert bench.export(out, target="qnn").comparison.sqnr_db > 30


def test_a_target_tried_earlier_leaves_no_trace_in_the_ranges(tmp_path):
    net = Net(0)
    x = net.op("Conv", net.input("x", [1, 3, 8, 8]), 8 * net.weight(16, 3, 3, 3, fan_in=27))
    net.output(net.gemm(net.op("Flatten", net.op("HardSwish", x)), 36 * 16, 8), "y", [1, 8])
    case = net.case()
    bench = open_case(case)
    bench.set("*", precision="w8a8")
    bench.compare()
    first = bench.export(tmp_path / "first.onnx", target="qnn").path
    again = open_case(case, recipe=bench.recipe).export(tmp_path / "again.onnx").path
    assert again.read_bytes() == first.read_bytes()


def test_a_symmetric_target_has_symmetric_integer_ports_beside_float_nodes_too(bench, out):
    bench.set(["conv1", "fc"], precision="float")
    bench.export(out, target="tensorrt", integer_io=True, input_type="int8", output_type="int8")
    io = qbench.IntegerIO.load(out)
    assert io.inputs["image"].zero_point == io.outputs["logits"].zero_point == (0,)


def test_a_conv_transpose_gives_no_int32(out):
    net = Net(0)
    x = net.op("ConvTranspose", net.input("x", [1, 4, 3, 3]), net.weight(4, 2, 2, 2, fan_in=4))
    net.output(x, "y", [1, 2, 4, 4])
    bench = open_case(net.case())
    bench.configure(target="qnn")
    bench.set("*", precision="w8a8")
    with pytest.raises(QbenchError, match="'y' cannot be int32"):
        bench.export(out, integer_io=True, output_type="int32")
