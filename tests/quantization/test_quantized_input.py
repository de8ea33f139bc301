"""Files that are quantized already, given as the model to work on or on the wrong side of a comparison."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantType

import qbench
from qbench import QbenchError
from tests.evaluation.test_quantized_files import Reader, by_ort
from tests.helpers import (
    named,
    needs_runtime,
    open_case,
    ops,
    optimized,
    run,
    small_cnn,
    small_transformer,
    sqnr_db,
    stored,
)
from tests.models.awkward_models import CASES, Net

pytestmark = pytest.mark.slow


def fake_quantize(net, x, scale, zero_point, bounds=(), **axis):
    qparams = net.const(scale), net.const(zero_point)
    integers = net.op("QuantizeLinear", x, *qparams, **axis)
    return net.op("DequantizeLinear", net.op("Clip", integers, *bounds) if bounds else integers, *qparams, **axis)


def trained_weight(net, *shape, fan_in):
    """Its scales saturate the largest values, as learned ones do."""
    weight = net.weight(*shape, fan_in=fan_in)
    scales = np.abs(weight).reshape(len(weight), -1).max(1) / 130
    return fake_quantize(net, weight, scales, np.zeros(len(weight), np.int8), axis=0)


def qat_model():
    """Only layers' inputs are rounded. There are a batch norm, a raw skip, two grids on one tensor and a Linear."""
    net = Net(11)

    def conv(name, x, reach):
        x = fake_quantize(net, x, reach / 127, np.int8(0))
        kernel = trained_weight(net, 32, 32, 3, 3, fan_in=288)
        return named(net, name, net.op("Conv", x, kernel, net.bias(32), pads=[1] * 4))

    skip = named(net, "relu1", net.relu(conv("conv1", net.input("x", [1, 32, 4, 4]), 1.0)))
    x = net.op(
        "BatchNormalization", conv("conv2", skip, 2.5), 1 + net.bias(32), net.bias(32), net.bias(32), np.ones(32)
    )
    x = net.op("Flatten", net.op("Add", net.op("Add", x, conv("conv3", skip, 3.0)), skip))
    x = fake_quantize(net, x, 0.08, np.uint8(64), bounds=(np.uint8(0), np.uint8(127)))
    # Without perm, ONNX Runtime 1.23 aborts on loading this.
    weight = net.op("Transpose", trained_weight(net, 24, 512, fan_in=512), perm=[1, 0])
    x = named(net, "linear", net.op("MatMul", x, weight))
    net.output(net.op("Add", x, net.bias(24)), "y", [1, 24])
    return net.case()


def agreement_db(first, second, feeds):
    expected, actual = run(first, feeds), run(second, feeds)
    return min(sqnr_db(expected[name], actual[name]) for name in expected)


def test_a_trained_file_gets_integer_weights_and_keeps_its_results(out):
    case = qat_model()
    export = qbench.quantize(case.model, case.feeds, out)
    assert out.stat().st_size < 0.35 * case.model.ByteSize()
    assert agreement_db(case.model, out, case.feeds) > 100
    assert export.comparison.float_weights.share == 0
    assert 25 < export.comparison.sqnr_db < 50  # against the float model, and not against itself
    assert export.recipe.ranges["x"] == pytest.approx((-128 / 127, 1))
    assert qbench.quantize(case.model, case.feeds, out.with_name("2.onnx"), recipe=out).read_bytes() == out.read_bytes()


def test_a_relu_before_a_signed_quantizer_gets_no_kernel_that_the_file_lacks(out):
    """On a CPU without VNNI, QLinearConv would overflow on these weights."""
    net = Net(0)
    x = net.input("x", [1, 32, 8, 8])
    for reach in (1.0, 2.5):
        kernel = trained_weight(net, 32, 32, 3, 3, fan_in=288)
        x = net.relu(net.op("Conv", fake_quantize(net, x, reach / 127, np.int8(0)), kernel, net.bias(32)))
    net.output(x, "y", [1, 32, 4, 4])
    case = net.case()
    assert ops(open_case(case).export(out)).count("QuantizeLinear") == 2
    assert agreement_db(case.model, out, case.feeds) > 100


def test_seven_bit_activations_keep_their_kernels_and_results(out, tmp_path):
    """PyTorch trains with these by default on x86, and exports a Clip within each pair."""
    net = Net(0)

    def rounded(x):
        return fake_quantize(net, x, 0.03, np.uint8(64), bounds=(np.uint8(0), np.uint8(127)))

    x = rounded(net.input("x", [1, 32, 8, 8]))
    for _ in range(2):
        x = rounded(net.op("Conv", x, trained_weight(net, 32, 32, 3, 3, fan_in=288), net.bias(32)))
    net.output(x, "y", [1, 32, 4, 4])
    case = net.case()
    open_case(case).export(out)
    assert [ops(optimized(model, tmp_path)).count("QLinearConv") for model in (case.model, out)] == [2, 2]
    assert agreement_db(case.model, out, case.feeds) > 100


def flat_buffer(net):
    return net.op("Reshape", fake_quantize(net, net.weight(4096, fan_in=64), 0.002, np.int8(0)), [64, 64])


def scaled_before_rounding(net):
    return fake_quantize(net, net.op("Mul", net.weight(64, 64, fan_in=64), 1 + net.bias(64)), 0.003, np.int8(0))


def joined_halves(net):
    halves = (fake_quantize(net, net.weight(64, 32, fan_in=64), scale, np.int8(0)) for scale in (0.002, 0.003))
    return net.op("Concat", *halves, axis=1)


def one_layer(make_weight):
    net = Net(0, opset=21)
    x = fake_quantize(net, net.input("x", [8, 64]), 1 / 127, np.int8(0))
    net.output(net.op("MatMul", x, make_weight(net)), "y", [8, 64])
    return net.case()


@pytest.mark.parametrize("make_weight", [flat_buffer, scaled_before_rounding, joined_halves])
def test_a_trained_weight_in_another_guise_becomes_integers(make_weight, out):
    case = one_layer(make_weight)
    qbench.quantize(case.model, case.feeds, out)
    assert out.stat().st_size < 0.4 * case.model.ByteSize()
    assert agreement_db(case.model, out, case.feeds) > 100


def test_weights_in_16_bits_are_not_turned_into_float():
    case = one_layer(lambda net: fake_quantize(net, net.weight(64, 64, fan_in=64), 1e-5, np.int16(0)))
    with pytest.raises(QbenchError, match="already quantized"):
        open_case(case)


def test_a_file_that_rounds_only_activations_says_so():
    with pytest.warns(qbench.QbenchWarning, match="partly quantized"):
        open_case(one_layer(lambda net: net.weight(64, 64, fan_in=64)))


def test_a_layer_after_a_pool_reads_the_pools_grid():
    net = Net(0)
    x = net.op("MaxPool", fake_quantize(net, net.input("x", [1, 32, 4, 4]), 1 / 127, np.int8(0)), kernel_shape=[2, 2])
    x = net.op("Gemm", net.op("Flatten", x), trained_weight(net, 8, 288, fan_in=288), transB=1)
    net.output(named(net, "fc", x), "y", [1, 8])
    assert open_case(net.case()).nodes().precision["fc"] == "w8a8"


def test_exporting_a_file_as_it_is_needs_no_data(out):
    case = qat_model()
    bench = qbench.Workbench(case.model)
    assert agreement_db(case.model, bench.export(out), case.feeds) > 100
    with pytest.raises(QbenchError, match="'x' has no range, and no data"):
        bench.set_range("x")


# TensorRT has no zero points, so the one asymmetric grid changes there.
@pytest.mark.parametrize(("options", "least_db"), [({"format": "qoperator"}, 30), ({"target": "tensorrt"}, 20)])
def test_other_formats_and_targets_keep_the_ranges(out, options, least_db):
    case = qat_model()
    bench = open_case(case)
    bench.export(out, **options)
    assert bench.tensors().scale["x"] == np.float32(1 / 127)
    assert agreement_db(case.model, out, case.feeds) > least_db


STYLES = {
    "signed": {},
    "unsigned": {"activation_type": QuantType.QUInt8, "per_channel": True, "reduce_range": True},
    "asymmetric weights": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "symmetric": {"extra_options": {"ActivationSymmetric": True, "DedicatedQDQPair": True}},
    "float weights": {"extra_options": {"AddQDQPairToWeight": True, "QuantizeBias": False}},
    "some layers": {"op_types_to_quantize": ["Conv", "MatMul"], "nodes_to_exclude": ["conv1"]},
    "16 bits": {"activation_type": QuantType.QUInt16},
}


def qdq_file(case, folder, **options):
    onnx.save(case.model, folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "qdq.onnx", Reader(case.feeds[:16]), **options)
    return folder / "qdq.onnx"


@pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")  # some of these files miss the default budget
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("build", [small_cnn, small_transformer])
def test_a_file_from_onnx_runtime_keeps_its_results_and_holds_its_float_model(build, style, tmp_path, out):
    case = build()
    if build is small_cnn and style == "some layers":
        style = {"nodes_to_exclude": ["conv1"]}
    path = qdq_file(case, tmp_path, **STYLES[style] if isinstance(style, str) else style)
    bench = qbench.Workbench(path, case.feeds[:16], case.feeds[16:])
    assert agreement_db(path, bench.export(out), case.feeds) > 60
    assert bench.nodes().precision["conv2" if build is small_cnn else "up"] in ("w8a8", "w8a16")
    bench.set("*", precision="float")
    assert not any("QuantizeLinear" in op or "quantize" in op for op in ops(bench.export(out)))
    assert agreement_db(case.model, out, case.feeds) > 30  # which needs the Relus that the quantizer dropped


@pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("gemm_alpha_beta", marks=needs_runtime("1.32", "may fuse a QDQ Gemm with alpha and beta wrongly")),
        "gemm_transposed_2d_bias",
        "mask_float_min",
        "tied_embedding",
    ],
)
def test_files_of_awkward_models_keep_their_results(name, tmp_path, out):
    case = CASES[name]()
    path = qdq_file(case, tmp_path, reduce_range=True)
    assert agreement_db(path, qbench.Workbench(path).export(out), case.feeds) > 40


def test_a_dropped_relu6_comes_back(tmp_path, out):
    net = Net(0)
    x = net.op("Clip", net.gemm(net.op("Mul", net.input("x", [8, 32]), 20.0), 32, 32), 0.0, 6.0)
    net.output(net.gemm(x, 32, 8), "y", [8, 8])
    case = net.case()
    bench = qbench.Workbench(qdq_file(case, tmp_path))
    bench.set("*", precision="float")
    assert agreement_db(case.model, bench.export(out), case.feeds) > 30


def test_edits_take_effect(out):
    case = qat_model()
    bench = open_case(case)
    start = bench.compare().sqnr_db
    assert bench.sensitivity().harm["linear"] > 0
    bench.set("linear", precision="float")
    assert bench.compare().sqnr_db > start + 1
    assert [array.dtype for array in stored(bench.export(out)).values() if array.size == 24 * 512] == [np.float32]
    bench.undo()
    bench.set_range("x", -0.5, 0.5)
    assert bench.compare().sqnr_db < start - 10
    bench.set_range("x")
    assert bench.tensors().scale["x"] == pytest.approx(2 / 255, rel=0.01)
    bench.set("conv1", per_channel=False)
    assert sum(array.shape == (32,) and array.dtype == np.int8 for array in stored(bench.export(out)).values()) == 2


def test_a_range_method_replaces_the_files_ranges_but_not_one_set_by_hand():
    bench = open_case(qat_model())
    before = bench.tensors().scale
    bench.set("conv1", range_method="minmax")
    after = bench.tensors().scale
    assert after["x"] != before["x"]
    assert after.drop("x").equals(before.drop("x"))
    bench.set_range("x", -0.5, 0.5)
    assert bench.tensors().scale["x"] == pytest.approx(1 / 255)


def test_a_search_may_change_the_files_precisions(out):
    case = qat_model()
    assert open_case(case).compare().sqnr_db < 30
    export = qbench.quantize(case.model, case.feeds, out, min_sqnr_db=35)
    assert export.comparison.sqnr_db >= 35
    assert out.stat().st_size < 0.5 * case.model.ByteSize()


def test_workers_get_the_float_model_and_not_the_file(tmp_path):
    case = qat_model()
    onnx.save(case.model, path := tmp_path / "qat.onnx")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        remote = qbench.Workbench(path, case.feeds, executor=pool).compare()
    assert remote.sqnr_db == pytest.approx(qbench.Workbench(path, case.feeds).compare().sqnr_db, abs=0.01)


@pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")
@pytest.mark.parametrize("form", ["QOperator", "dynamic", "w8", "w4"])
def test_any_other_quantized_file_is_sent_to_compare(form, tmp_path, out):
    case = small_cnn() if form == "QOperator" else small_transformer()
    is_ours = form.startswith("w")
    path = qbench.quantize(case.model, output=out, precision=form) if is_ours else by_ort(case, tmp_path, form)
    with pytest.raises(QbenchError, match=r"already quantized.*compare\("):
        qbench.Workbench(path, case.feeds)
    with pytest.raises(QbenchError, match="swapped"):
        qbench.compare(path, case.model, case.feeds)
    assert qbench.compare(case.model, path, case.feeds).sqnr_db > 10
    assert qbench.compare(path, path, case.feeds).sqnr_db == np.inf


def test_a_file_with_integer_inputs_is_sent_to_compare(out):
    case = small_cnn()
    open_case(case).export(out, integer_io=True)
    with pytest.raises(QbenchError, match=r"integer inputs.*compare\("):
        qbench.Workbench(out)


def test_a_partly_quantized_file_says_so_and_its_other_layers_are_quantized(out):
    case = small_cnn()
    bench = open_case(case, recipe=qbench.Recipe(defaults={"precision": "float"}))
    bench.set("fc", precision="dynamic")
    bench.export(out)
    with pytest.warns(qbench.QbenchWarning, match=r"partly quantized already, with 1 of its 4 weights.*compare\("):
        assert qbench.Workbench(out, case.feeds).nodes().precision["conv2"] == "w8a8"
    with pytest.raises(QbenchError, match="swapped"):
        qbench.compare(out, case.model, case.feeds)


@pytest.mark.filterwarnings("error::qbench.QbenchWarning")
def test_a_mask_of_bytes_is_no_quantized_weight():
    net = Net(0)
    mask = net.op("Cast", np.tri(256, dtype=np.uint8), to=onnx.TensorProto.FLOAT)
    x = net.op("Mul", net.matmul(net.input("x", [256, 16]), 16, 256), mask)
    net.output(x, "y", [256, 256])
    assert open_case(net.case()).compare().float_weights.share == 0


def test_a_swapped_fp16_file_is_refused(out):
    case = small_cnn()
    qbench.quantize(case.model, output=out, precision="fp16")
    with pytest.raises(QbenchError, match=r"16-bit weights.*swapped"):
        qbench.compare(out, case.model, case.feeds)


@pytest.mark.parametrize("precision", ["w8", "w4", "fp16", "float"])
@pytest.mark.parametrize("build", [small_cnn, small_transformer])
def test_a_file_of_another_model_is_refused(build, precision, out):
    case = build()
    qbench.quantize(build(seed=1).model, output=out, precision=precision)
    with pytest.raises(QbenchError, match="another model"):
        qbench.compare(case.model, out, case.feeds)


@pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")
@pytest.mark.parametrize("precision", ["w8a8", "w4"])
@pytest.mark.parametrize("build", [small_cnn, small_transformer])
def test_a_collapsed_file_of_the_same_model_is_a_miss(build, precision, out):
    case = build()
    bench = open_case(case, recipe=qbench.Recipe(defaults={"precision": precision}))
    layer = "conv2" if build is small_cnn else "up"
    bench.set(layer, precision="w8a8")
    bench.set_range("relu1_out" if build is small_cnn else "embed_norm_out", -1e4, 1e4)
    comparison = qbench.compare(case.model, bench.export(out), case.feeds)
    assert comparison.verdict.missed
    assert comparison.sqnr_db < 20  # so only its weights show that it is of this model
