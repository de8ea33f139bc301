"""What qbench relies on ONNX Runtime doing. When one of these fails, a workaround may have to change, or can go."""

import numpy as np
import onnx
import pytest

from tests.helpers import ops, optimized, run

RNG = np.random.default_rng(0)
CONSTANTS = {
    "s": np.float32(0.1),
    "z": np.uint8(0),
    "z128": np.uint8(128),
    "signed": np.int8(0),
    "kernel": RNG.normal(size=(16, 16, 1, 1)).astype(np.float32),
    "kernel8": RNG.integers(-60, 60, (16, 16, 1, 1), np.int8),
    "matrix8": RNG.integers(-60, 60, (16, 16), np.int8),
    "bias": np.ones(16, np.float32),
    "bias32": np.ones(16, np.int32),
    "ss": np.float32(0.1) * np.float32(0.1),
}
IMAGE, ROWS = "uint8[1,16,6,6] x", "uint8[2,16] x"
DQ = "d = DequantizeLinear(x, s, z) "


def model(inputs, body, output="uint8[]"):
    proto = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 19]> g ({inputs}) => ({output} y) {{ {body} }}'
    )
    used = {name for node in proto.graph.node for name in node.input}
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(v), n) for n, v in CONSTANTS.items() if n in used
    )
    return proto


CONV = DQ + "w = DequantizeLinear(kernel8, s) c = Conv(d, w) "
MATMUL = DQ + "w = DequantizeLinear(matrix8, s, signed) c = MatMul(d, w) "
TOKENS = "float[1,4,16] x"
NORM = "n = Tanh(x) r = {}(n, x) y = LayerNormalization(r, bias, bias)"
FACTS = {
    "a float Conv between Q/DQ is quantized": (
        IMAGE,
        DQ + "c = Conv(d, kernel) y = QuantizeLinear(c, s, z)",
        "QLinearConv",
        True,
    ),
    "a Sum of one tensor prevents that": (
        IMAGE,
        DQ + "e = Sum(d) c = Conv(e, kernel) y = QuantizeLinear(c, s, z)",
        "QLinearConv",
        False,
    ),
    "Conv fuses only with a quantizer after it": (IMAGE, CONV + "y = Neg(c)", "QLinearConv", False),
    "a Relu folds into a grid that implies it": (
        IMAGE,
        CONV + "r = Relu(c) y = QuantizeLinear(r, s, z)",
        "QLinearConv",
        True,
    ),
    "but not into another": (IMAGE, CONV + "r = Relu(c) y = QuantizeLinear(r, s, z128)", "QLinearConv", False),
    "MatMul can give float": (ROWS, MATMUL + "y = Neg(c)", "MatMulIntegerToFloat", True),
    "a float bias makes it a float Gemm": (ROWS, MATMUL + "y = Add(c, bias)", "Gemm", True),
    "an int32 bias makes it QGemm": (ROWS, MATMUL + "b = DequantizeLinear(bias32, ss) y = Add(c, b)", "QGemm", True),
    "a DequantizeLinear of weights is not folded": (
        "float[1,16,6,6] x",
        "w = DequantizeLinear(kernel8, s) y = Conv(x, w)",
        "DequantizeLinear",
        True,
    ),
    "Cast and Mul are": ("float[1,16,6,6] x", "f = Cast<to=1>(kernel8) w = Mul(f, s) y = Conv(x, w)", "Cast", False),
    "a residual Add joins a LayerNormalization": (TOKENS, NORM.format("Add"), "SkipLayerNormalization", True),
    "a Sum does not": (TOKENS, NORM.format("Sum"), "SkipLayerNormalization", False),
    "HardSwish has no integer kernel": (
        IMAGE,
        DQ + "h = HardSwish(d) y = QuantizeLinear(h, s, z)",
        "DequantizeLinear",
        True,
    ),
}


@pytest.mark.parametrize("fact", FACTS)
def test_fusion(fact, tmp_path):
    inputs, body, op, is_present = FACTS[fact]
    proto = model(inputs, body, "uint8[]" if "y = Quantize" in body else "float[]")
    assert (op in ops(optimized(proto, tmp_path))) == is_present


@pytest.mark.parametrize(("between", "first"), [("Identity", "QuantizeLinear"), ("Sum", "MaxPool")])
def test_a_quantizer_moves_ahead_of_a_max_pool_but_not_of_a_sum(between, first, tmp_path):
    body = f"p = MaxPool<kernel_shape=[2,2]>(x) e = {between}(p) y = QuantizeLinear(e, s, z)"
    kernels = ops(optimized(model("float[1,16,6,6] x", body), tmp_path))
    assert min("QuantizeLinear", "MaxPool", key=kernels.index) == first


def test_integer_average_pool_is_wrong_with_ceil_mode_and_padding():
    pool = "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>"
    feeds = [{"x": np.full((1, 16, 6, 6), 200, np.uint8)}]
    fused, apart = (
        run(model(IMAGE, f"{DQ} e = {op}(d) p = {pool}(e) y = QuantizeLinear(p, s, z)"), feeds)["y"][0]
        for op in ("Identity", "Sum")
    )
    assert np.abs(fused.astype(int) - apart).max() > 10
