"""Files that are quantized already: comparing and converting them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import qbench
from qbench import QbenchError
from qbench.evaluation.quantized_files.weights import rescaled_sqnr_db
from qbench.evaluation.scoring import decibels, power
from qbench.quantization import operators
from qbench.support.progress import Job
from tests.helpers import feeds_of, file_sqnr_db, flat, named, needs_runtime, ops, run, small_transformer
from tests.models.awkward_models import Net

pytestmark = pytest.mark.slow

CAFFE2 = Path(__file__).parents[1] / "files" / "caffe2"


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def by_ort(case, folder, format, **options):
    onnx.save(case.model, folder / "float.onnx")
    paths, options = (
        (folder / "float.onnx", folder / f"{format}.onnx"),
        {"per_channel": True, "reduce_range": True, **options},
    )
    if format == "dynamic":
        quantization.quantize_dynamic(*paths, **options)
    else:
        kind = quantization.QuantFormat[format]
        quantization.quantize_static(
            *paths, Reader(case.feeds[:16]), kind, activation_type=quantization.QuantType.QUInt8, **options
        )
    return paths[1]


def without_names(path):
    model = onnx.load(path)
    names = {
        name: f"t{number}"
        for number, name in enumerate(n for node in model.graph.node for n in node.output)
        if name != "logits"
    }
    for node in model.graph.node:
        node.name = ""
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    del model.graph.value_info[:]
    onnx.save(model, path)


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("format", ["QDQ", "QOperator"])
def test_static_files_from_onnx_runtime(cnn, tmp_path, format, is_named):
    path = by_ort(cnn, tmp_path, format)
    if not is_named:
        without_names(path)
    comparison = qbench.compare(cnn.model, path, cnn.feeds[16:])
    assert comparison.sqnr_db == pytest.approx(file_sqnr_db(cnn, path), abs=1e-3)
    assert comparison.size_bytes == path.stat().st_size
    nodes, tensors = comparison.nodes(), comparison.tensors()
    assert set(nodes.precision) == {"w8a8"}
    assert nodes.kernel[["conv2", "relu2", "add", "fc"]].tolist() == [
        "QLinearConv",
        "(in QLinearConv)",
        "QLinearAdd",
        "QGemm",
    ]
    matched = tensors.loc[["image", "relu1_out", "relu2_out", "conv3_out", "relu3_out", "flatten_out", "logits"]]
    assert set(matched.dtype) == {"uint8"}
    assert matched.sqnr_db.between(28, 55).all()
    assert matched.local_sqnr_db.between(28, 55).all()
    assert not (tensors.sqnr_db < 25).any()  # as a tensor taken for its Relu would be


def test_dynamic_and_partly_float_files(tmp_path):
    case = small_transformer()
    nodes = qbench.compare(case.model, by_ort(case, tmp_path, "dynamic", nodes_to_exclude=["down"]), case.feeds).nodes()
    assert nodes.precision[["table", "up", "down", "norm"]].tolist() == ["w8", "dynamic", "float", "float"]
    assert nodes.kernel["up"] == "DynamicQuantizeMatMul"
    assert nodes.sqnr_db[["up_bias", "head"]].between(25, 55).all()


@pytest.mark.parametrize("options", [{}, {"format": "qoperator"}, {"integer_io": True}])
def test_our_own_files_read_back_as_they_were_shown(cnn, bench, out, options):
    bench.set("conv2", precision="w8")
    bench.export(out, **options)
    comparison = qbench.compare(cnn.model, out, feeds_of(bench, "search"))
    assert comparison.sqnr_db == pytest.approx(bench.compare().sqnr_db)
    layers = ["conv1", "conv2", "conv3", "add", "fc"]
    assert (
        comparison.nodes()
        .loc[layers, ["precision", "kernel"]]
        .equals(bench.nodes().loc[layers, ["precision", "kernel"]])
    )


def weights_of(case, path):
    """Return the float and the dequantized weights of each node that has them in a file."""
    with qbench.Workbench(case.model, case.feeds[:2], quantized=path) as bench:
        return {name: view.weights() for name, view in bench.session.fixed.nodes.items() if view.weights}


@pytest.mark.parametrize("format", ["QDQ", "QOperator", "dynamic"])
def test_a_files_weights_are_within_half_a_step(cnn, tmp_path, format):
    options = {"weight_type": quantization.QuantType.QUInt8} if format == "dynamic" else {}
    pairs = weights_of(cnn, by_ort(cnn, tmp_path, format, per_channel=False, reduce_range=False, **options))
    assert set(pairs) == {"conv1", "conv2", "conv3", "fc"}
    for exact, rounded in pairs.values():
        assert 0.3 < np.abs(rounded - exact).max() / (np.abs(exact).max() / 127) < 0.51
        assert rescaled_sqnr_db(exact, rounded) is None


def test_a_files_table_and_matrices_are_dequantized(tmp_path):
    case = small_transformer()
    pairs = weights_of(case, by_ort(case, tmp_path, "dynamic", nodes_to_exclude=["down"], reduce_range=False))
    assert {"table", "up"} <= set(pairs) and "down" not in pairs
    assert all(35 < decibels(*power(*pair)) < 55 for pair in pairs.values())


@pytest.mark.parametrize(
    ("precision", "format"), [("w8a8", "qoperator"), ("dynamic", "qdq"), ("w8", "qdq"), ("w4", "qdq"), ("w4a8", "qdq")]
)
@pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")
def test_the_weights_of_our_own_files_read_back_as_they_were_shown(out, precision, format):
    case = small_transformer()
    with qbench.Workbench(case.model, case.feeds, recipe=qbench.Recipe(defaults={"precision": precision})) as bench:
        bench.export(out, format=format)
        views = bench.session.evaluator.candidate(bench.recipe, Job()).nodes
        shown = {name: view.weights() for name, view in views.items() if view.weights}
    read = weights_of(case, out)
    assert read.keys() == shown.keys()
    for name, pair in shown.items():
        np.testing.assert_allclose(read[name], pair, atol=1e-6)


def test_equalized_weights_are_told_from_damaged_ones():
    rng = np.random.default_rng(0)
    exact = rng.normal(size=(32, 64)).astype(np.float32)
    equalized = exact * rng.uniform(0.2, 5, (32, 1)) * rng.uniform(0.2, 5, 64)
    assert rescaled_sqnr_db(exact, equalized.round(1)) == pytest.approx(
        decibels(*power(equalized, equalized.round(1))), abs=1
    )
    assert rescaled_sqnr_db(exact, exact.round()) is None


def test_two_files_of_one_name_are_told_apart(cnn, tmp_path):
    (tmp_path / "int8").mkdir()
    path = by_ort(cnn, tmp_path, "QDQ").rename(tmp_path / "int8/float.onnx")
    with qbench.Workbench(tmp_path / "float.onnx", cnn.feeds, quantized=path) as bench:
        assert "<h1>int8/float.onnx against float.onnx</h1>" in bench.report(tmp_path / "r.html").read_text("utf-8")


def test_it_is_a_gate_and_read_only(cnn, tmp_path):
    path = by_ort(cnn, tmp_path, "QDQ")
    assert qbench.compare(cnn.model, path, cnn.feeds, max_kl=0.01).verdict.status == "met"
    strict = qbench.compare(cnn.model, path, cnn.feeds, max_kl=1e-7)
    assert strict.verdict.missed
    with pytest.raises(QbenchError, match="read-only"):
        strict.workbench.set("conv1", precision="float")
    with pytest.raises(QbenchError, match="max_drop needs labelled samples"):
        qbench.compare(cnn.model, path, cnn.feeds, max_drop=0.01)
    with pytest.raises(QbenchError, match="two forms of the same model"):
        qbench.compare(cnn.model, small_transformer().model, cnn.feeds)


@pytest.mark.parametrize("extra", [{}, {"AddQDQPairToWeight": True, "QuantizeBias": False}])
def test_any_qdq_file_can_be_lowered(cnn, tmp_path, out, extra):
    path = by_ort(cnn, tmp_path, "QDQ", extra_options=extra)
    qbench.convert(path, out, format="qoperator")
    onnx.checker.check_model(out, full_check=True)
    assert ops(out) == [
        "QuantizeLinear",
        *["QLinearConv"] * 3,
        "QLinearAdd",
        "MaxPool",
        "Flatten",
        "QGemm",
        "DequantizeLinear",
    ]
    step = qbench.compare(cnn.model, path, cnn.feeds).tensors().scale["logits"]
    assert np.abs(flat(run(out, cnn.feeds)["logits"]) - flat(run(path, cnn.feeds)["logits"])).max() <= 1.01 * step


def on_grid(net, x):
    qparams = 0.02, np.uint8(128)
    return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *qparams), *qparams)


def stored_matrices(net, shape, axis):
    scales = np.linspace(0.002, 0.008, shape[axis])
    integers = net.rng.integers(-63, 64, shape, np.int8)
    return net.op("DequantizeLinear", integers, scales, np.zeros(len(scales), np.int8), axis=axis)


def assert_lowered_alike(net, result, out):
    net.output(on_grid(net, result), "y", [None] * 4)
    case = net.case()
    qbench.convert(case.model, out, format="qoperator")
    assert np.abs(flat(run(out, case.feeds)["y"]) - flat(run(case.model, case.feeds)["y"])).max() <= 0.0201


@pytest.mark.parametrize(("op", "attributes"), [("MaxPool", {"kernel_shape": [2, 2]}), ("Relu", {})])
def test_an_old_opset_gets_no_integer_form_that_it_lacks(out, op, attributes):
    net = Net(0, opset=11)
    assert_lowered_alike(net, net.op(op, on_grid(net, net.input("x", [1, 2, 4, 4])), **attributes), out)


@needs_runtime("1.32", "fuses the QDQ form into a QLinearMatMul that fails")
@pytest.mark.parametrize("axis", [1, -1])
def test_a_stack_of_matrices_with_many_scales_is_not_lowered(out, axis):
    net = Net(0)
    x = on_grid(net, net.input("x", [1, 2, 4, 4]))
    assert_lowered_alike(net, net.op("MatMul", x, stored_matrices(net, (2, 4, 4), axis)), out)


@pytest.mark.parametrize("op", ["Conv", "Gemm"])
def test_a_layer_registered_without_a_lowering_stays(cnn, tmp_path, out, monkeypatch, op):
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    qbench.register_op(op, lowering=None)
    qbench.convert(by_ort(cnn, tmp_path, "QDQ"), out, format="qoperator")
    assert op in ops(out)
    assert file_sqnr_db(cnn, out) > 25


@pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")
@pytest.mark.parametrize("format", ["qdq", "qoperator"])
@pytest.mark.parametrize(
    "path", sorted(set(CAFFE2.glob("*.onnx")) - set(CAFFE2.glob("lossy*"))), ids=lambda path: path.stem
)
def test_convert_matches_pytorch(path, format, out):
    assert qbench.convert(path, out, format=format) == out
    onnx.checker.check_model(out, full_check=True)
    with np.load(CAFFE2 / "cases.npz") as cases:
        feed = {value.name: cases[f"{path.stem}/input{i}"] for i, value in enumerate(onnx.load(out).graph.input)}
        ((actual,),) = run(out, [feed]).values()
        assert np.abs(actual - cases[f"{path.stem}/expected"]).max() <= 1.01 * cases[f"{path.stem}/output_scale"]


def test_convert_refusals(cnn, out):
    with pytest.raises(QbenchError, match="neither a QDQ nor a Caffe2"):
        qbench.convert(cnn.model, out)
    with pytest.raises(QbenchError, match="Int8MaxPool"):
        qbench.convert(CAFFE2 / "lossy_max_pool_ceil.onnx", out)
    assert not out.exists()


def test_a_product_with_a_constant_is_not_taken_for_a_weight(tmp_path):
    net = Net(0)
    x = net.op("Mul", np.full((1, 3, 1, 1), 0.5), net.input("image", [1, 3, 8, 8]))
    net.output(named(net, "conv", net.conv(x, 3, 8)), "y", [1, 8, 8, 8])
    case = net.case()
    path = by_ort(case, tmp_path, "QDQ", op_types_to_quantize=["Conv"])
    assert qbench.compare(case.model, path, case.feeds).nodes().precision["conv"] == "w8a8"


def test_a_quantizer_may_name_its_type_in_place_of_a_zero_point():
    def model(is_quantized):
        net = Net(0, opset=21)
        x = net.input("x", [4, 8])
        if is_quantized:
            x = net.op("QuantizeLinear", x, np.float32(1 / 127), output_dtype=onnx.TensorProto.INT8)
            x = net.op("DequantizeLinear", x, np.float32(1 / 127))
        net.output(net.op("Tanh", x), "y", [4, 8])
        return net.case()

    row = qbench.compare(model(False).model, model(True).model, model(False).feeds).tensors().loc["x"]
    assert (row["dtype"], row.clipped) == ("int8", 0)
