import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from qbench import QbenchError, QTensor
from tests.helpers import run


def test_relu_dequantize_and_round_trip():
    tensor = QTensor(np.array([4, 6, 1, 10], np.uint8), 0.01, 5)
    assert tensor.relu() == QTensor(np.array([5, 6, 5, 10], np.uint8), 0.01, 5)
    assert tensor.dequantize().dtype == np.float32
    np.testing.assert_allclose(tensor.dequantize(), [-0.01, 0.01, -0.04, 0.05], rtol=1e-6)
    assert QTensor.quantize(tensor.dequantize(), 0.01, 5) == tensor


def test_rounds_half_to_even_and_saturates():
    values = QTensor.quantize([0.5, 1.5, 2.5, -0.5, 999, -999, np.inf], 1.0, np.int8(1)).values
    assert values.dtype == np.int8
    assert values.tolist() == [1, 3, 3, 1, 127, -128, 127]


@given(arrays(np.float32, 40, elements=st.floats(-50, 50, width=32)), st.integers(0, 255))
def test_agrees_with_onnx_runtime(x, zero_point):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> g (float[40] x) => (uint8[40] y) '
        f"<float s = {{0.25}}, uint8 z = {{{zero_point}}}> {{ y = QuantizeLinear(x, s, z) }}"
    )
    np.testing.assert_array_equal(QTensor.quantize(x, 0.25, zero_point).values, run(model, [{"x": x}])["y"][0])


@pytest.mark.parametrize("x", [[3, 4, 5], [-700, -2], [-1, 0.3], [0, 0], []])
@pytest.mark.parametrize("given_too", [{}, {"symmetric": True, "dtype": np.int8}, {"zero_point": 100}, {"scale": 4}])
def test_missing_parameters_cover_this_call_and_hold_zero(x, given_too):
    QTensor.quantize([1e6])
    tensor = QTensor.quantize([*x, 0], **given_too)
    assert tensor.dequantize()[-1] == 0
    np.testing.assert_allclose(tensor.dequantize()[:-1], x, atol=0.501 * tensor.scale)
    assert tensor.scale < 8


def test_along_an_axis():
    x = np.array([[1, 100], [-1, 50]], np.float32)
    tensor = QTensor.quantize(x, axis=1, symmetric=True, dtype=np.int8)
    np.testing.assert_allclose(tensor.scale, [1 / 127, 100 / 127])
    assert tensor.relu().values.tolist() == [[127, 127], [0, 64]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QTensor(np.ones(2), 1, 0), "must be integers"),
        (lambda: QTensor(np.ones(2, np.uint8), 0, 0), "scale must be positive"),
        (lambda: QTensor(np.ones(2, np.uint8), 1, 300), "from 0 to 255"),
        (lambda: QTensor(np.ones(2, np.uint8), [1, 2], 0), "unless axis= is given"),
        (lambda: QTensor.quantize([np.nan]), "NaN"),
        (lambda: QTensor.quantize([1.0], axis=3), "no axis 3"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(QbenchError, match=message):
        call()
