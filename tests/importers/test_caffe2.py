"""Legacy Caffe2-style files: real ones against PyTorch's results, and built ones against numpy."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper

from qbench.importers import load as loading
from qbench.importers.caffe2 import is_caffe2, to_qdq
from qbench.support.errors import QbenchError, QbenchWarning

pytestmark = pytest.mark.filterwarnings("error::qbench.support.errors.QbenchWarning")

DATA = Path(__file__).parents[1] / "files" / "caffe2"
COMPLETE = sorted(path.stem for path in DATA.glob("*.onnx") if not path.stem.startswith("lossy_"))
CAFFE2 = "org.pytorch._caffe2"
NHWC, NCHW = [0, 2, 3, 1], [0, 3, 1, 2]
GRID = (0.03, 120)
FLOAT_KERNELS = {"Conv", "FusedConv", "Gemm", "MatMul", "Add", "Relu", "Sigmoid", "AveragePool"}


def load(name):
    return onnx.load(DATA / f"{name}.onnx")


def convert(model):
    converted = to_qdq(model)
    onnx.checker.check_model(converted, full_check=True)
    return converted


def convert_quietly(model):
    with warnings.catch_warnings(action="ignore", category=QbenchWarning):
        return convert(model)


def session(model, optimized_path=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.optimized_model_filepath = str(optimized_path)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run(model, x):
    return session(model).run(None, {"x": x})[0]


def ops(model):
    return [node.op_type for node in model.graph.node]


def kernels(model, folder):
    session(model, folder / "optimized.onnx")
    return ops(onnx.load(folder / "optimized.onnx"))


def steps_off(name, model):
    with np.load(DATA / "cases.npz") as cases:
        feed = {value.name: cases[f"{name}/{value.name}"] for value in model.graph.input}
        result, expected = session(model).run(None, feed)[0], cases[f"{name}/expected"]
        assert result.shape == expected.shape
        return np.abs(result - expected).max() / cases[f"{name}/output_scale"]


def first(model, op):
    return next(node for node in model.graph.node if node.op_type == op)


def with_attribute(name, op, attribute, value):
    """A real file with one attribute set, or removed if the value is None."""
    model = load(name)
    node = first(model, op)
    kept = [item for item in node.attribute if item.name != attribute]
    del node.attribute[:]
    node.attribute.extend(kept if value is None else [*kept, helper.make_attribute(attribute, value)])
    return model


def sample(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def snap(x, qparams=GRID):
    """The real values that `x` has once it is quantized."""
    scale, zero_point = np.float32(qparams[0]), qparams[1]
    return (np.clip(np.rint(x / scale) + zero_point, 0, 255) - zero_point) * scale


class Legacy:
    """Builds a file in the legacy format, whose input "x" is quantized to GRID as `self.x`."""

    def __init__(self, *shape):
        self.nodes, self.initializers = [], []
        self.input = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        self.x = self.int8("Quantize", "x")

    def node(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [str(len(self.nodes))], **attributes))
        return self.nodes[-1].output[0]

    def int8(self, op, *inputs, qparams=GRID, **attributes):
        parameters = {"Y_scale": qparams[0], "Y_zero_point": qparams[1]}
        return self.node(f"Int8{op}", *inputs, domain=CAFFE2, **parameters, **attributes)

    def dequantize(self, x):
        return self.node("Int8Dequantize", x, domain=CAFFE2)

    def constant(self, value):
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def layer(self, op, x, weight, bias, qparams=GRID, bias_scale=GRID[0] * 0.002):
        """The weight is signed integers in steps of 0.002."""
        values = (weight + 128).astype(np.uint8).tobytes()
        weight = self.int8("GivenTensorFill", qparams=(0.002, 128), shape=weight.shape, values=values)
        bias = self.int8("GivenIntTensorFill", qparams=(bias_scale, 0), shape=[len(bias)], values=bias)
        return self.int8(op, x, weight, bias, qparams=qparams)

    def in_nhwc(self, x, build):
        return self.int8("Transpose", build(self.int8("Transpose", x, axes=NHWC)), axes=NCHW)

    def model(self, output, shape, dtype=TensorProto.FLOAT):
        outputs = [helper.make_tensor_value_info(output, dtype, shape)]
        graph = helper.make_graph(self.nodes, "legacy", [self.input], outputs, self.initializers)
        opsets = [helper.make_opsetid("", 9), helper.make_opsetid(CAFFE2, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=6)

    def converted(self, quantized, shape):
        return convert(self.model(self.dequantize(quantized), shape))


def test_all_complete_files_are_present():
    assert len(COMPLETE) == 24


@pytest.mark.parametrize("name", COMPLETE)
def test_complete_file_matches_pytorch(name):
    model = load(name)
    # This one has the same form as a file whose count_include_pad was dropped, so it warns too.
    converted = convert_quietly(model) if name == "avg_pool_pad" else convert(model)
    assert steps_off(name, converted) <= 1.01
    assert model == load(name)
    assert is_caffe2(model)
    assert not is_caffe2(converted)
    assert [(entry.domain, entry.version) for entry in converted.opset_import] == [("", 13)]
    assert len({node.name for node in converted.graph.node} - {""}) == len(converted.graph.node)
    assert "Transpose" not in ops(converted)
    if name != "float_tail":
        assert converted.graph.input == model.graph.input
        assert converted.graph.output == model.graph.output


@pytest.mark.parametrize("name", COMPLETE)
def test_complete_file_stays_in_integers_from_input_to_output(name, tmp_path):
    converted = convert_quietly(load(name))
    found = kernels(converted, tmp_path)
    assert found.count("QuantizeLinear") == len(converted.graph.input)
    assert found.count("DequantizeLinear") == 1
    assert FLOAT_KERNELS & set(found) == ({"Gemm"} if name == "float_tail" else set())


def test_wrong_declarations_give_way_to_initializers_and_inferred_types():
    graph = convert(load("float_tail")).graph
    assert [value.name for value in graph.input] == ["input0"]
    assert list(graph.output) == [helper.make_tensor_value_info("output", TensorProto.FLOAT, [2, 5])]


def test_metadata_and_given_node_names_are_kept():
    model = load("global_pool_view")
    helper.set_model_props(model, {"labels": "cat,dog"})
    model.doc_string, model.model_version = "pets", 3
    first(model, "GlobalAveragePool").name = "pool"
    first(model, "Int8Quantize").name = "entry"
    converted = convert(model)
    assert converted.metadata_props == model.metadata_props
    assert (converted.doc_string, converted.model_version, converted.producer_name) == ("pets", 3, "pytorch")
    assert first(converted, "GlobalAveragePool").name == "pool"
    assert first(converted, "QuantizeLinear").name == "entry/QuantizeLinear"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lossy_max_pool_rect", r"\[2, 3, 7, 8\].*\[2, 3, 7, 9\].*'Int8MaxPool_2'.*not square"),
        ("lossy_max_pool_ceil", r"\[2, 3, 4, 5\].*\[2, 3, 3, 4\].*'Int8MaxPool_2'.*ceil_mode"),
        ("lossy_max_pool_dilation", r"\[2, 3, 6, 8\].*\[2, 3, 7, 9\].*'Int8MaxPool_2'.*dilation"),
        ("lossy_upsample_scale_factor", "'Int8ResizeNearest_2'.*output_size.*scale_factor"),
    ],
)
def test_visible_loss_is_refused(name, message):
    with pytest.raises(QbenchError, match=message):
        to_qdq(load(name))


@pytest.mark.parametrize(
    ("name", "message", "steps"),
    [
        ("lossy_avg_pool_exclude_pad", "'Int8AveragePool_2'.*count_include_pad", 19),
        ("lossy_cat_rescale", "'Int8Concat_2'.*differ in scale", 27),
    ],
)
def test_invisible_loss_warns(name, message, steps):
    with pytest.warns(QbenchWarning, match=message) as caught:
        converted = convert(load(name))
    assert len(caught) == 1
    assert round(steps_off(name, converted)) == steps


def test_loss_that_breaks_a_later_layer_is_traced_to_the_pool():
    with pytest.raises(QbenchError, match=r"'Int8Reshape_\d+'.*likely cause is in node 'Int8MaxPool_\d+'"):
        to_qdq(with_attribute("small_cnn", "Int8MaxPool", "kernel", 3))


@pytest.mark.parametrize(
    ("name", "op", "attribute", "value", "cause"),
    [
        ("conv", "Int8Conv", "Y_scale", None, "'Y_scale' is missing"),
        ("conv", "Int8Conv", "Y_scale", 0.0, "must be positive"),
        ("conv", "Int8Conv", "Y_scale", float("nan"), "must be positive"),
        ("conv", "Int8Conv", "Y_scale", "big", "STRING, not FLOAT"),
        ("conv", "Int8Conv", "Y_zero_point", 256, "at most 255"),
        ("conv", "Int8Conv", "order", "NCHW", "only 'NHWC'"),
        ("conv", "Int8Conv", "kernels", [7, 7], "its weight's kernel is"),
        ("conv", "Int8Conv", "pads", [1, 1], "must have 4 values"),
        ("conv", "Int8Conv", "strides", [0, 1], "at least 1"),
        ("conv", "Int8Conv", "dilations", [50, 50], "window spans"),
        ("conv", "Int8Conv", "legacy_pad", 3, "'legacy_pad' is not part of the format"),
        ("conv_dilation_groups", "Int8Conv", "group", 1, "channels, but its weight needs"),
        ("conv", "Int8GivenTensorFill", "values", b"abc", "holds 3 values"),
        ("conv", "Int8GivenIntTensorFill", "values", [2**31], "does not fit in int32"),
        ("conv", "Int8GivenIntTensorFill", "Y_zero_point", 1, "at most 0"),
        ("conv", "Int8Transpose", "axes", [0, 1, 1, 2], "not a permutation"),
        ("conv", "Int8Transpose", "axes", [1, 0], "4 axes, not 2"),
        ("max_pool_pad", "Int8MaxPool", "pads", [5, 5, 5, 5], "smaller than its kernel"),
        ("slice", "Int8Slice", "dim", 4, "no axis 4"),
        ("cat", "Int8Concat", "axis", None, "'axis' is missing"),
        ("reshape_dynamic", "Unsqueeze", "axes", None, "not a valid Unsqueeze"),
    ],
)
def test_bad_attribute_is_refused_with_node_and_cause(name, op, attribute, value, cause):
    with pytest.raises(QbenchError, match=rf"node '{op}_\d+'.*{cause}"):
        to_qdq(with_attribute(name, op, attribute, value))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda f: f.int8("Softmax", f.x), "'Int8Softmax_1'.*not a known operator.*Int8Sigmoid"),
        (lambda f: f.node("relu6", f.x, domain="org.pytorch.aten"), "'relu6_1'.*not a known operator"),
        (lambda f: f.node("ATen", f.x), "'ATen_1'.*not a known operator of ONNX"),
        (lambda f: f.node("Tanh", f.x), "'Tanh_1'.*no scale for its result"),
        (lambda f: f.int8("Add", f.x), "'Int8Add_1'.*needs 2 inputs, but has 1"),
        (lambda f: f.int8("Relu", "x"), "'Int8Relu_1'.*'x' is a tensor that is not quantized"),
        (lambda f: f.int8("Relu", "gone"), "'Int8Relu_1'.*produces its input 'gone'"),
        (lambda f: f.int8("FC", f.x, f.x, f.x), "'Int8FC_1'.*needs a quantized int32 bias"),
        (lambda f: f.layer("FC", f.x, np.zeros((2, 5)), [0, 0]), "'Int8FC_3'.*needs 5 features"),
        (lambda f: f.layer("FC", f.x, np.zeros((2, 4)), [0]), "'Int8FC_3'.*2 output channels"),
        (lambda f: f.int8("Reshape", f.x, f.constant([5, 5])), "'Int8Reshape_2'.*do not fit"),
        (lambda f: f.node("If", "x", then_branch=helper.make_graph([], "b", [], [])), "'If_1'.*control flow"),
    ],
)
def test_bad_node_is_refused_with_node_and_cause(build, message):
    file = Legacy(3, 4)
    with pytest.raises(QbenchError, match=message):
        file.converted(build(file), None)


def test_standard_model_is_refused():
    with pytest.raises(QbenchError, match="nothing to convert"):
        to_qdq(convert(load("relu")))


@pytest.mark.parametrize(("op", "leading"), [("Conv", (1, 1, 1)), ("FC", (1,))])
def test_largest_products_do_not_saturate(op, leading):
    file, qparams = Legacy(*leading, 64), (0.5, 0)
    y = file.layer(op, file.x, np.full((2, *leading[1:], 64), 127), [0, 0], qparams)
    result = run(file.converted(y, [*leading, 2]), np.full((*leading, 64), 9, np.float32))
    np.testing.assert_allclose(result, snap(64 * snap(9) * 127 * 0.002, qparams))


def test_bias_with_its_own_scale_keeps_its_value():
    file, weight = Legacy(2, 3), np.array([[100, -50, 20], [5, 60, -90]])
    model = file.converted(file.layer("FC", file.x, weight, [150, -100], bias_scale=0.01), [2, 2])
    x = sample(2, 3)
    np.testing.assert_allclose(run(model, x), snap(snap(x) @ weight.T * 0.002 + [1.5, -1]), atol=1e-6)


def test_free_batch_survives_resize_flatten_and_linear():
    file, weight = Legacy("batch", 2, 2, 3), np.arange(-36, 36).reshape(3, 24)
    y = file.in_nhwc(file.x, lambda x: file.int8("ResizeNearest", x, output_size=[4, 6]))
    y = file.node("flatten", y, file.constant(2), file.constant(-1), domain="org.pytorch.aten")
    model = file.converted(file.layer("FC", y, weight, [0, 0, 0]), ["batch", 2, 3])
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    for batch in (1, 5):
        x = sample(batch, 2, 2, 3)
        rows = snap(x).repeat(2, axis=2).repeat(2, axis=3).reshape(batch, 2, 24)
        np.testing.assert_allclose(run(model, x), rows @ weight.T * 0.002, atol=GRID[0] * 0.51)


@pytest.mark.parametrize("batch", [2, "batch"])
@pytest.mark.parametrize(
    ("start", "end", "shape"), [(0, 1, (6, 4, 5)), (1, -2, (2, 12, 5)), (-2, 3, (2, 3, 20)), (0, -1, (120,))]
)
def test_flatten_merges_any_run_of_axes(batch, start, end, shape):
    file, x = Legacy(batch, 3, 4, 5), sample(2, 3, 4, 5)
    y = file.node("flatten", file.x, file.constant(start), file.constant(end), domain="org.pytorch.aten")
    np.testing.assert_array_equal(run(file.converted(y, [None] * len(shape)), x), snap(x).reshape(shape))


def test_reshape_by_a_computed_shape_feeds_a_plain_gemm():
    file, x, weight = Legacy("batch", 2, 3), sample(4, 2, 3), np.arange(12).reshape(2, 6)
    batch = file.node("Unsqueeze", file.node("Gather", file.node("Shape", file.x), file.constant(0)), axes=[0])
    rows = file.int8("Reshape", file.x, file.node("Concat", batch, file.constant([-1]), axis=0))
    model = file.converted(file.layer("FC", rows, weight, [0, 0]), ["batch", 2])
    assert ops(model).count("Reshape") == 1
    np.testing.assert_allclose(run(model, x), snap(x).reshape(4, 6) @ weight.T * 0.002, atol=GRID[0] * 0.51)


@pytest.mark.parametrize("has_linear", [False, True])
def test_loss_is_seen_through_a_computed_shape(has_linear):
    file = Legacy(1, 1, 5, 5)
    y = file.in_nhwc(file.x, lambda x: file.int8("MaxPool", x, kernel=2))  # 3x3 with ceil_mode, not 2x2
    batch = file.node("Unsqueeze", file.node("Gather", file.node("Shape", y), file.constant(0)), axes=[0])
    y = file.int8("Reshape", y, file.node("Concat", batch, file.constant([-1]), axis=0))
    if has_linear:
        y = file.layer("FC", y, np.zeros((9, 9)), [0] * 9)
    with pytest.raises(QbenchError, match="likely cause is in node 'Int8MaxPool_2'"):
        file.converted(y, [1, 9])


def test_operators_between_the_transposes_need_none():
    def in_nhwc(x):
        both = file.int8("Concat", x, file.int8("Relu", x), axis=-1)
        part = file.int8("Slice", both, dim=1, start_idx=1, end_idx=2**63 - 1)
        return file.int8("AveragePool", file.int8("Add", part, part), kernel=2)

    file, x = Legacy(1, 2, 5, 4), sample(1, 2, 5, 4)
    model = file.converted(file.in_nhwc(file.x, in_nhwc), [1, 4, 2, 2])
    assert "Transpose" not in ops(model)
    doubled = snap(2 * np.concatenate([snap(x), np.maximum(snap(x), 0)], axis=1)[:, :, 1:])
    expected = doubled.reshape(1, 4, 2, 2, 2, 2).mean(axis=(3, 5))
    np.testing.assert_allclose(run(model, x), expected, atol=GRID[0] * 0.51)


def test_channels_last_model_keeps_its_transposes():
    file, x = Legacy(1, 4, 6, 3), sample(1, 4, 6, 3)
    model = file.converted(file.int8("MaxPool", file.x, kernel=2, strides=[1, 1]), [1, 3, 5, 3])
    expected = sliding_window_view(snap(x), (2, 2), axis=(1, 2)).max(axis=(4, 5))
    np.testing.assert_array_equal(run(model, x), expected)


def test_tensors_in_different_layouts_are_aligned():
    file, x = Legacy(3, 3), sample(3, 3)
    model = file.converted(file.int8("Add", file.x, file.int8("Transpose", file.x, axes=[1, 0])), [3, 3])
    np.testing.assert_allclose(run(model, x), snap(snap(x) + snap(x).T), atol=1e-6)


def test_stacked_residual_blocks_run_without_transposes_between_them(tmp_path):
    file, weight = Legacy(1, 4, 6, 6), np.arange(16).reshape(4, 1, 1, 4)

    def conv(x):
        return file.in_nhwc(x, lambda x: file.layer("ConvRelu", x, weight, [0] * 4))

    y = conv(file.x)
    for _ in range(3):
        y = file.int8("Relu", file.int8("Add", conv(y), y))
    found = kernels(file.converted(y, [1, 4, 6, 6]), tmp_path)
    assert (found.count("QLinearConv"), found.count("QLinearAdd")) == (4, 3)
    assert found.count("Transpose") <= 3  # the runtime's own: into NHWC, and out for each side of the last Add


def test_requantization_is_not_merged_by_the_runtime():
    file, x, coarse = Legacy(4, 50), sample(4, 50), (0.5, 4)
    model = file.converted(file.int8("Quantize", file.dequantize(file.x), qparams=coarse), [4, 50])
    np.testing.assert_array_equal(run(model, x), snap(snap(x), coarse))


def test_float_layer_between_quantized_parts_stays_float(tmp_path):
    file, x, weight = Legacy(1, 3, 4, 4), sample(1, 3, 4, 4), sample(2, 3, 1, 1)
    file.initializers.append(numpy_helper.from_array(weight, "weight"))
    model = file.converted(file.int8("Quantize", file.node("Conv", file.dequantize(file.x), "weight")), [None] * 4)
    assert "QLinearConv" not in kernels(model, tmp_path)
    expected = snap(np.einsum("nchw,oc->nohw", snap(x), weight[:, :, 0, 0]))
    np.testing.assert_allclose(run(model, x), expected, atol=1e-6)


def test_standard_operators_keep_their_opset_9_meaning():
    file, x = Legacy(1, 2, 2, 2), sample(1, 2, 2, 2)
    y = file.node("Pad", file.x, pads=[0, 0, 1, 0, 0, 0, 0, 0])
    y = file.node("Upsample", y, file.constant(np.float32([1, 1, 1, 3])), mode="nearest")
    y = file.node("Clip", file.dequantize(y), min=-0.5, max=0.5)
    model = convert(file.model(file.node("Softmax", y, axis=1), [1, 2, 3, 6]))
    powers = np.exp(np.pad(snap(x), [(0, 0), (0, 0), (1, 0), (0, 0)]).repeat(3, axis=3).clip(-0.5, 0.5))
    np.testing.assert_allclose(run(model, x), powers / powers.sum(), rtol=1e-5)


def test_every_part_of_a_split_stays_quantized():
    file, x = Legacy(2, 4), sample(2, 4)
    file.nodes.append(helper.make_node("Split", [file.x], ["left", "right"], axis=1, split=[2, 2]))
    model = file.converted(file.int8("Add", "left", "right"), [2, 2])
    np.testing.assert_allclose(run(model, x), snap(snap(x)[:, :2] + snap(x)[:, 2:]), atol=1e-6)


@pytest.mark.parametrize("dtype", [TensorProto.UINT8, TensorProto.FLOAT])
def test_output_left_quantized_has_its_declared_type(dtype):
    file, x = Legacy(2, 3), sample(2, 3)
    result = run(convert(file.model(file.int8("Transpose", file.x, axes=[1, 0]), [3, 2], dtype)), x)
    expected = snap(x) if dtype == TensorProto.FLOAT else np.rint(snap(x) / GRID[0]) + GRID[1]
    assert result.dtype == helper.tensor_dtype_to_np_dtype(dtype)
    np.testing.assert_array_equal(result, expected.T)


@pytest.mark.parametrize("name", ["float_tail", "reshape_dynamic"])
def test_a_file_with_external_data_opens_as_the_whole_one_does(name, tmp_path):
    options = {"location": "weights.data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(load(name), tmp_path / "model.onnx", save_as_external_data=True, **options)
    source = loading.load(tmp_path / "model.onnx")
    assert [file.name for file in source.files] == ["model.onnx", "weights.data"]
    assert source.graph.key == loading.load(DATA / f"{name}.onnx").graph.key
    assert steps_off(name, onnx.ModelProto.FromString(source.copy())) <= 1.01


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scale", [1.5, 2, 0.6])
def test_a_resize_keeps_its_opset_10_meaning(mode, scale):
    file, x = Legacy(1, 2, 10, 10), sample(1, 2, 10, 10)
    y = file.node("Resize", file.dequantize(file.x), file.constant(np.float32([1, 1, scale, scale])), mode=mode)
    model = file.model(y, [None] * 4)
    model.opset_import[0].version = 10
    converted = convert(model)
    del model.graph.node[:2]
    model.graph.node[-1].input[0] = "x"
    np.testing.assert_allclose(run(converted, x), run(model, snap(x)), atol=1e-6)
