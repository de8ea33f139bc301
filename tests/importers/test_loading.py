"""Opening a model keeps its function, finds all of its files, and says plainly what is wrong with them."""

import mmap
import os
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import qbench
from qbench.graph import protobuf as wire
from qbench.graph import serialize
from qbench.graph.deserialize import MAX_NESTING
from qbench.importers import load as loading
from qbench.importers.load import load
from tests.helpers import flat, needs_runtime, open_case, run, small_cnn, sqnr_db
from tests.models.awkward_models import Net, tensor_info
from tests.models.other_guises import FUSED, as_constant_nodes


def normalized_ops(case, path):
    """The operators that are left, once they are seen to compute the same."""
    graph = load(case.model).normalized
    serialize.save(graph, path)
    expected, actual = (run(model, case.feeds[:1])["y"][0] for model in (case.model, path))
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
    return [node.op for node in graph.nodes]


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Softmax", [], {}),
        ("LogSoftmax", [], {"axis": 1}),
        ("Hardmax", [], {"axis": 1}),
        ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ("BatchNormalization", [np.ones(3)] * 4, {"momentum": 0.9}),
        ("Unsqueeze", [], {"axes": [3, 0]}),
        ("RoiAlign", [[[0.0, 0, 3, 3]], [0]], {"output_height": 2, "output_width": 2}),
    ],
)
def test_an_operator_on_constants_gives_what_the_runtime_gives(op, operands, attributes, out):
    net = Net(0, opset=11)
    constant = net.op(op, net.uniform((2, 3, 4, 4)), *operands, **attributes)
    net.output(net.op("Add", net.input("x", [1]), constant), "y", None)
    normalized_ops(net.case(), out)


def test_a_batch_norm_with_its_gain_and_shift_apart_goes_into_its_conv(out):
    net = Net(0)
    x = net.conv(net.input("x", [1, 3, 4, 4]), 3, 8)
    x = net.op("BatchNormalization", x, np.ones(8), np.zeros(8), net.bias(8), 1 + net.bias(8))
    net.output(net.op("Add", net.op("Mul", x, 1 + net.bias(8, 1, 1)), net.bias(8, 1, 1)), "y", [1, 8, 4, 4])
    assert normalized_ops(net.case(), out) == ["Conv"]


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("LeakyRelu", {"activation_alpha": 0.3}), ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4})],
)
def test_a_fused_gemm_is_taken_apart_with_its_parameters(activation, parameters, out):
    net = Net(0)
    x = net.op("FusedGemm", net.input("x", [2, 8]), net.uniform((8, 8)), activation=activation, **parameters, **FUSED)
    net.output(x, "y", [2, 8])
    assert normalized_ops(net.case(), out) == ["Gemm", activation]


def test_a_fused_conv_with_a_computed_kernel_is_taken_apart(out):
    net = Net(0)
    kernel = net.op("DequantizeLinear", np.ones((4, 3, 1, 1), np.int8), 0.5)
    x = net.op(
        "FusedConv", net.input("x", [1, 3, 4, 4]), kernel, activation="Clip", activation_params=[0.0, 1.0], **FUSED
    )
    net.output(x, "y", [1, 4, 4, 4])
    assert normalized_ops(net.case(), out) == ["DequantizeLinear", "Conv", "Clip"]


def test_a_file_of_text_is_refused_without_being_read_through(tmp_path):
    (path := tmp_path / "samples.csv").write_text("0.123,4.56,7.891\n" * 10_000)
    with (
        mock.patch.object(wire, "_varint", side_effect=wire._varint) as read,
        pytest.raises(qbench.QbenchError, match="is not an ONNX model"),
    ):
        load(path)
    assert read.call_count < 100


def test_a_proto_past_the_limit_is_told_to_come_as_a_file(monkeypatch):
    monkeypatch.setattr(loading, "PROTOBUF_LIMIT", 1000)
    with pytest.raises(qbench.QbenchError, match="Save it with external data"):
        load(small_cnn().model)


def test_sparse_weights_are_named_as_the_cause():
    net = Net(0)
    net.output(net.op("MatMul", net.input("x", [1, 2]), "w"), "y", [1, 2])
    model = net.case().model
    values, places = numpy_helper.from_array(np.float32([1, 2]), "w"), numpy_helper.from_array(np.int64([0, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    with pytest.raises(qbench.QbenchError, match="has sparse weights"):
        load(model)


# External data


def save_apart(model, path):
    options = {"location": "weights.data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(onnx.ModelProto.FromString(model.SerializeToString()), path, save_as_external_data=True, **options)
    return path


def test_external_data_of_attributes_is_counted_and_exported(tmp_path):
    net = Net(0)
    x = net.gemm(net.input("x", [2, 16]), 16, 16)
    ones = net.op(
        "ConstantOfShape", net.op("Shape", net.input("z", ["n", 16])), value=numpy_helper.from_array(np.float32([1]))
    )
    net.output(net.op("Add", x, ones), "y", [2, 16])
    as_constant_nodes(net)
    case, path = net.case(n=[2]), tmp_path / "models" / "model.onnx"
    path.parent.mkdir()
    source = load(save_apart(case.model, path))
    assert source.files == (path, path.with_name("weights.data"))
    serialize.save(source.graph, tmp_path / "out.onnx")
    np.testing.assert_array_equal(*(flat(run(model, case.feeds)["y"]) for model in (case.model, tmp_path / "out.onnx")))


@pytest.mark.parametrize("kind", ["FLOAT16", "BFLOAT16", "INT64", "BOOL", "INT4"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 3)])
def test_external_data_of_any_type_reads_as_it_does_inline(kind, shape, tmp_path):
    net, dtype = Net(0, opset=21), helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    values = net.rng.integers(0, 7, shape).astype(dtype)
    net.output(net.op("Add", net.input("x", [1]), net.op("Cast", values, to=1)), "y", shape)
    model = net.case().model
    assert load(save_apart(model, tmp_path / "model.onnx")).graph.key == load(model).graph.key


def test_a_data_file_is_mapped_once_since_each_map_holds_it_open(tmp_path):
    path = save_apart(small_cnn().model, tmp_path / "model.onnx")
    with mock.patch.object(mmap, "mmap", side_effect=mmap.mmap) as mapped:
        load(path)
    assert mapped.call_count == 2  # the model, and its data


def test_the_missing_data_of_an_unused_weight_is_named(tmp_path):
    model = small_cnn().model
    unused = model.graph.initializer.add(name="unused", dims=[1], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    unused.external_data.add(key="location", value="gone.data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(qbench.QbenchError, match=r"gone\.data.* is missing"):
        load(tmp_path / "model.onnx")


def test_a_sound_model_is_not_blamed_for_where_its_data_is(tmp_path):
    path = save_apart(small_cnn().model, tmp_path / "model.onnx")
    with pytest.raises(qbench.QbenchError, match=r"not loaded\. Give the model's path instead\.$"):
        load(onnx.load(path, load_external_data=False))
    os.link(tmp_path / "weights.data", tmp_path / "twin.data")
    with pytest.raises(qbench.QbenchError, match=r"is a hard link\. Put a whole copy"):
        load(path)


def test_external_data_in_a_functions_default_is_read_from_the_models_folder(tmp_path):
    default = onnx.TensorProto(dims=[1], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    default.external_data.add(key="location", value="gain.data")
    (tmp_path / "gain.data").write_bytes(np.float32(3).tobytes())
    constant = helper.make_node("Constant", [], ["g"])
    constant.attribute.add(name="value", ref_attr_name="gain", type=onnx.AttributeProto.TENSOR)
    net, nodes = Net(0), [constant, helper.make_node("Mul", ["a", "g"], ["r"])]
    opsets, defaults = [helper.make_opsetid("", 17)], [helper.make_attribute("gain", default)]
    net.functions.append(helper.make_function("local", "Scale", ["a"], ["r"], nodes, opsets, None, defaults))
    net.output(net.op("Scale", net.input("x", [1]), domain="local"), "y", [1])
    (tmp_path / "model.onnx").write_bytes(net.case().model.SerializeToString())
    assert [value.array.tolist() for value in load(tmp_path / "model.onnx").graph.constants.values()] == [[3]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_an_input_with_no_declared_shape_keeps_its_type(dtype, out):
    net = Net(0, opset=11, dtype=dtype)
    x = net.op("Softmax", net.input("x", [2, 16]), axis=-1)
    net.output(net.matmul(x, 16, 8), "y", [2, 8])
    case = net.case()
    for port in (*case.model.graph.input, *case.model.graph.output):
        port.type.tensor_type.ClearField("shape")
    expected, actual = (flat(run(model, case.feeds)["y"]) for model in (case.model, open_case(case).export(out)))
    np.testing.assert_allclose(actual, expected, atol=0.01)


def nested_ifs(depth):
    net = Net(0)
    x = net.input("x", [1, 16])
    net.output(net.matmul(x, 16, 16), f"y{depth}", [1, 16])
    case = net.case()
    graph, (layer,) = case.model.graph, net.nodes
    graph.ClearField("node")
    graph.output[0].name = "y0"
    graph.node.append(helper.make_node("ReduceMax", ["x"], ["peak"]))
    graph.node.append(helper.make_node("Cast", ["peak"], ["flag"], to=onnx.TensorProto.BOOL))
    for level in range(depth):  # in place, since protobuf cannot copy what it cannot parse
        node = graph.node.add(op_type="If", input=["flag"], output=[f"y{level}"])
        negation = helper.make_node("Neg", ["x"], [f"else{level}"])
        other = helper.make_graph([negation], "else", [], [tensor_info(f"else{level}", [1, 16])])
        node.attribute.append(helper.make_attribute("else_branch", other))
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = "then"
        graph.output.append(tensor_info(f"y{level + 1}", [1, 16]))
    graph.node.append(layer)
    return case


@needs_runtime("1.29", "takes twice as long to load with each level")
def test_control_flow_is_quantized_to_the_stated_depth(out):
    case = nested_ifs(MAX_NESTING)
    out.write_bytes(case.model.SerializeToString())
    export = qbench.Workbench(out, case.feeds).export(out.with_stem("quantized"))
    assert 30 < sqnr_db(run(out, case.feeds)["y0"], run(export, case.feeds)["y0"]) < 60


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 60])
def test_deeper_control_flow_is_refused_as_such(depth, out):
    model = nested_ifs(depth).model
    out.write_bytes(model.SerializeToString())
    with pytest.raises(Exception, match="Protobuf parsing failed"):
        run(out, [])
    for given in (model, out):
        with pytest.raises(qbench.QbenchError, match="nested deeper than the limit of 31 levels"):
            qbench.Workbench(given)
