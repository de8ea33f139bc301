"""Every row of the table, at every precision and in both formats."""

import warnings

import numpy as np
import onnx
import pytest

import qbench
from qbench.quantization import operators
from qbench.recipe.precisions import PRECISIONS, STATIC
from tests.helpers import file_sqnr_db, flat, named, open_case, ops, optimized, preview, run
from tests.models.awkward_models import Net

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")]

IMAGE, MATRIX, STEPS = [2, 16, 6, 6], [6, 64], [5, 2, 16]


def recurrent(op, gates):
    def build(net, x):
        weights = (
            net.weight(2, gates * 8, 16, fan_in=16),
            net.weight(2, gates * 8, 8, fan_in=8),
            net.bias(2, gates * 16),
        )
        return net.op(op, x, *weights, hidden_size=8, direction="bidirectional")

    return STEPS, build


def plain(op, *constants, **attributes):
    return IMAGE, lambda net, x: net.op(op, x, *constants, **attributes)


EXAMPLES = {
    "Conv": (IMAGE, lambda net, x: net.conv(x, 16, 8, group=2)),
    "Gemm": (MATRIX, lambda net, x: net.gemm(x, 64, 16)),
    "Gemm transposed": (
        MATRIX,
        lambda net, x: net.op("Gemm", x, net.weight(6, 16, fan_in=6), net.bias(1, 16), transA=1, alpha=2.0, beta=0.5),
    ),
    "MatMul": ([2, 3, 40], lambda net, x: net.matmul(x, 40, 16)),
    "MatMul of activations": (IMAGE, lambda net, x: net.op("MatMul", x, net.input("other", IMAGE))),
    "ConvTranspose": (
        IMAGE,
        lambda net, x: net.op("ConvTranspose", x, net.weight(16, 4, 2, 2, fan_in=16), strides=[2, 2]),
    ),
    "LSTM": recurrent("LSTM", 4),
    "GRU": recurrent("GRU", 3),
    "Einsum": (MATRIX, lambda net, x: net.op("Einsum", x, net.weight(16, 64, fan_in=64), equation="bi,oi->bo")),
    "Add": (IMAGE, lambda net, x: net.op("Add", x, net.input("other", [2, 16, 1, 1]))),
    "Add to a constant": (IMAGE, lambda net, x: net.op("Add", net.bias(16, 1, 1), x)),
    "Mul": (IMAGE, lambda net, x: net.op("Mul", x, net.input("other", IMAGE))),
    "Mul by a constant": plain("Mul", -2.5),
    "Concat": (IMAGE, lambda net, x: net.op("Concat", x, net.input("other", IMAGE), axis=1)),
    "AveragePool": plain("AveragePool", kernel_shape=[3, 3], pads=[1] * 4),
    "MaxPool": plain("MaxPool", kernel_shape=[2, 2]),
    "Clip": plain("Clip", -0.5, 0.7),
    "Resize": plain("Resize", "", [1.0, 1.0, 2.0, 2.0]),
    "Gather": plain("Gather", [3, 1], axis=1),
    "Gather from a table": (
        [],
        lambda net, _: net.op(
            "Gather",
            net.uniform((50, 40)),
            net.input("ids", [2, 7], np.int64, lambda shape: net.rng.integers(-50, 50, shape)),
        ),
    ),
    "Reshape": plain("Reshape", [2, -1]),
    "Slice": plain("Slice", [1], [5], [2]),
    "Squeeze": ([2, 1, 16], lambda net, x: net.op("Squeeze", x, [1])),
    "Unsqueeze": plain("Unsqueeze", [1]),
    "Split": (IMAGE, lambda net, x: net.multi("Split", 2, x, [6, 10], axis=1)[1]),
    "PRelu": plain("PRelu", [0.2]),
    **{
        op: plain(op) for op in ("GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax", "Relu", "Flatten", "Transpose")
    },
    **{op: plain(op) for op in ("HardSwish", "HardSigmoid", "Tanh", "Erf", "Gelu")},
}
FLOOR_DB = {"float": 120, "fp16": 55, "w8a8": 28, "dynamic": 33, "w8": 38, "w4": 18, "w8a16": 35, "w4a8": 17}


def example(name, tail=False):
    net, (shape, build) = Net(3, opset=20), EXAMPLES[name]
    y = build(net, net.input("x", shape) if shape else None)
    net.nodes[-1].name = "it"
    net.output(net.op("Neg", y) if tail else y, "y", None)
    case = net.case()
    case.model.CopyFrom(onnx.shape_inference.infer_shapes(case.model))
    return case


def test_every_row_has_an_example():
    assert {name.split()[0] for name in EXAMPLES} == set(operators.OPS)


def can_be(name, precision):
    spec = operators.OPS[name.split()[0]]
    if precision == "float" or name == "Gather from a table":
        return True
    has_weights = spec.kind in ("product", "stored") and name != "MatMul of activations"
    return precision in spec.precisions and (has_weights or precision in STATIC or precision == "fp16")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_both_formats_are_valid_accurate_and_agree(name, precision, tmp_path):
    case = example(name)
    bench = open_case(case)
    if not can_be(name, precision):
        with pytest.raises(qbench.QbenchError, match=f"Node 'it' .* cannot be {precision}: "):
            bench.set("it", precision=precision)
        return
    bench.set("it", precision=precision)
    results = []
    for format in ("qdq", "qoperator"):
        path = bench.export(tmp_path / f"{format}.onnx", format=format).path
        onnx.checker.check_model(path, full_check=True)
        sqnr_db = file_sqnr_db(case, path)
        assert sqnr_db > FLOOR_DB[precision]
        assert (sqnr_db < 120) == (precision != "float") or precision == "fp16"
        is_half = any(
            info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for info in onnx.load(path).graph.value_info
        )
        assert is_half == (precision == "fp16")
        results.append(flat(run(path, case.feeds[16:])["y"]))
    step = bench.tensors().scale["y"]
    assert np.abs(results[0] - results[1]).max() <= (1e-5 if np.isnan(step) else 1.001 * step)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if can_be(name, "w8a8") and "table" not in name])
def test_lowering_leaves_no_float_operator(name, out, tmp_path):
    op, bench = name.split()[0], open_case(example(name, tail=True))
    bench.set("it", precision="w8a8")
    tensor = bench.nodes().output["it"]
    bench.set_range(tensor, *bench.tensors().loc[tensor, ["min", "max"]])
    bench.export(out, format="qoperator")
    spec = operators.OPS[op]
    expected = spec.lowering.op if spec.lowering else "Clip" if spec.clamps else op
    conversions = ("QuantizeLinear", "DequantizeLinear", "Sum", "Neg")
    assert [found for found in ops(out) if found not in conversions] == [expected]
    assert ops(out).count("DequantizeLinear") == 1
    if spec.lowering:  # and ONNX Runtime makes the same of the QDQ form
        bench.export(out, format="qdq")
        assert expected in ops(optimized(out, tmp_path))


@pytest.mark.parametrize(
    ("name", "precision", "kernel"),
    [
        ("MatMul", "dynamic", "DynamicQuantizeMatMul"),
        ("Gemm", "dynamic", "DynamicQuantizeMatMul"),
        ("LSTM", "dynamic", "DynamicQuantizeLSTM"),
        ("MatMul", "w4", "MatMulNBits"),
        ("Gather from a table", "w4", "GatherBlockQuantized"),
        ("MatMul", "w8", "MatMul"),
        ("Conv", "w8", "Conv"),
    ],
)
def test_precisions_that_need_no_data(name, precision, kernel, out, tmp_path):
    case = example(name)
    assert qbench.quantize(case.model, output=out, precision=precision) == out
    assert file_sqnr_db(case, out) > FLOOR_DB[precision]
    running = ops(optimized(out, tmp_path))
    assert kernel in running
    assert not {"DequantizeLinear", "Cast"} & set(running)  # nothing is unpacked on each call


def test_dynamic_reduce_range_and_per_tensor(out):
    case = example("MatMul")
    qbench.quantize(case.model, output=out, precision="dynamic", reduce_range=True, per_channel=False)
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(out).graph.initializer]
    assert sorted((array.shape, int(np.abs(array).max())) for array in arrays) == [((), 0), ((40, 16), 63)]


@pytest.mark.parametrize("precision", ["float", "fp16", "w8a8", "dynamic", "w8", "w4"])
@pytest.mark.parametrize("copied", [False, True])
def test_tied_weights_are_stored_once(precision, copied, out):
    net = Net(0)
    table = net.uniform((512, 64))
    ids = net.input("ids", [2, 9], np.int64, lambda shape: net.rng.integers(0, 512, shape))
    name = net.const(table)
    x = net.op("Mul", net.op("Tanh", net.op("Gather", name, ids)), np.geomspace(0.1, 10, 64))
    net.output(net.op("MatMul", x, table.T.copy() if copied else net.op("Transpose", name)), "y", [2, 9, 512])
    case = net.case()
    bench = open_case(case)
    bench.set("*", precision=precision, rounding="compensated", equalize=True)
    bench.export(out)
    sizes = [len(tensor.raw_data) for tensor in onnx.load(out).graph.initializer]
    assert sum(size >= 512 * 32 for size in sizes) == 1
    assert file_sqnr_db(case, out) > FLOOR_DB[precision] - 8


@pytest.mark.parametrize("precision", ["float", "fp16", "w8a8", "dynamic", "w8", "w4"])
def test_a_table_tied_to_two_heads_is_stored_once(precision, out):
    net = Net(0)
    table = net.const(net.uniform((512, 64)))
    ids = net.input("ids", [2, 9], np.int64, lambda shape: net.rng.integers(0, 512, shape))
    x = net.op("Gather", table, ids)
    for op in ("Tanh", "Erf"):
        net.output(net.op("MatMul", net.op(op, x), net.op("Transpose", table)), op.lower(), [2, 9, 512])
    case = net.case()
    bench = open_case(case)
    bench.set("*", precision=precision)
    bench.export(out)
    onnx.checker.check_model(out, full_check=True)
    assert sum(len(tensor.raw_data) >= 512 * 32 for tensor in onnx.load(out).graph.initializer) == 1
    assert file_sqnr_db(case, out) > FLOOR_DB[precision] - 8


def test_precisions_mix_in_one_model(cnn, bench, out):
    mix = {"conv1": "fp16", "conv2": "w8a16", "conv3": "w8a8", "fc": "dynamic"}
    for name, precision in mix.items():
        bench.set(name, precision=precision)
    assert bench.nodes().precision[list(mix)].to_dict() == mix
    assert bench.export(out).comparison.sqnr_db == pytest.approx(preview(bench).sqnr_db)
    assert file_sqnr_db(cnn, out) > 33


def test_register_op(monkeypatch):
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    net = Net(0)
    x = net.conv(net.input("x", [1, 3, 4, 4]), 3, 16)
    x = named(net, "shuffle", net.op("DepthToSpace", x, blocksize=2))
    net.output(net.gemm(net.op("Flatten", net.conv(x, 4, 2)), 128, 4), "y", [1, 4])
    assert open_case(net.case()).nodes().precision["shuffle"] == "float"

    assert qbench.register_op("DepthToSpace", kind="move") is None
    qbench.register_op("Gemm", obstacle=lambda node, graph: "our chip has none")
    with warnings.catch_warnings(action="error"):
        bench = open_case(net.case())
        nodes = bench.nodes()
    assert nodes.precision["shuffle"] == "w8a8"
    assert nodes.reason.iloc[-1] == "our chip has none"
    assert bench.tensors().scale[[net.nodes[0].output[0], "shuffle_out"]].nunique() == 1
    with pytest.raises(qbench.QbenchError, match="Did you mean 'kind'"):
        qbench.register_op("Neg", knd="move")


@pytest.mark.parametrize(
    ("op", "row"),
    [("Neg", {"kind": "half"}), ("Neg", {"spec": qbench.OpSpec("half")}), ("LeakyRelu", {"kind": "half"})],
)
def test_an_operator_registered_as_half_gets_no_integers(monkeypatch, op, row):
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    qbench.register_op(op, **row)
    bench = open_case(around(op))
    assert bench.nodes().precision["it"] == "float"
    bench.set("it", precision="fp16")


def test_an_operator_registered_as_stored_has_small_weights_and_computes_in_float(monkeypatch):
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    qbench.register_op("RNN", kind="stored", weights=lambda node, graph: (qbench.Weight(1, 1), qbench.Weight(2, 1)))
    net, (shape, build) = Net(0), recurrent("RNN", 1)
    net.output(named(net, "it", build(net, net.input("x", shape))), "y", [5, 2, 2, 8])
    bench = open_case(net.case())
    assert bench.nodes().precision["it"] == "w8"
    assert bench.compare().sqnr_db > FLOOR_DB["w8"]


def test_a_registered_precision_must_exist(monkeypatch):
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    with pytest.raises(qbench.QbenchError, match=r"no precision 'fp61'\. Did you mean 'fp16'"):
        qbench.register_op("Neg", kind="half", precisions={"fp61"})


def around(op):
    net = Net(0)
    x = named(net, "it", net.op(op, net.conv(net.input("x", [1, 3, 4, 4]), 3, 16)))
    net.output(net.gemm(net.op("Flatten", net.conv(x, 16, 2)), 32, 4), "y", [1, 4])
    return net.case()


@pytest.mark.parametrize("op", ["HardSwish", "Tanh", "Erf"])
def test_another_kind_brings_its_own_precisions(monkeypatch, op, out):
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    qbench.register_op(op, kind="requantize")
    bench = open_case(case := around(op))
    assert bench.nodes().precision["it"] == "w8a8"
    assert file_sqnr_db(case, bench.export(out)) > 25


@pytest.mark.parametrize("options", [{}, {"format": "qoperator"}, {"target": "cpu-avx2"}])
def test_an_open_workbench_keeps_the_table_that_it_was_opened_with(monkeypatch, out, options):
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    case = around("LeakyRelu")
    expected, bench = open_case(case).export(out, **options).read_bytes(), open_case(case)
    qbench.register_op("LeakyRelu", kind="half")
    assert bench.export(out, **options).read_bytes() == expected
    assert open_case(case).export(out, **options).read_bytes() != expected


def test_a_row_that_could_do_nothing_is_refused(monkeypatch):
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    with pytest.raises(qbench.QbenchError, match="Did you mean 'HardSwish'"):
        qbench.register_op("Hardswish", kind="requantize")
    with pytest.raises(qbench.QbenchError, match="needs weights to store"):
        qbench.register_op("RNN", kind="stored")
