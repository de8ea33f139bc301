import re

import numpy as np
import onnx
import pytest

import qbench
from qbench.importers.load import load
from qbench.quantization.structure import Structure
from qbench.recipe.targets import TARGETS
from tests.helpers import open_case, preview, run, sqnr_db
from tests.models.awkward_models import Net
from tests.models.other_guises import GUISES

pytestmark = pytest.mark.slow

# Each recipe, with the least SQNR that it must reach.
RECIPES = {
    "plain": ({}, 25),
    "repaired": ({"defaults": {"equalize": True, "rounding": "compensated"}, "format": "qoperator"}, 25),
    "dynamic": ({"defaults": {"precision": "dynamic"}}, 25),
    "w4": ({"defaults": {"precision": "w4"}}, 10),
    "fp16": ({"defaults": {"precision": "fp16"}}, 45),
}
GOOD_REASONS = "two activations|single vector|came with|QGemm scales|at run time|it writes"


def arrays(values):
    """The tensors in an output's values, which may be sequences or maps."""
    if isinstance(values, list):
        return [array for value in values for array in arrays(value)]
    return [np.array([values[key] for key in sorted(values)]) if isinstance(values, dict) else values]


@pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")  # w4 misses the default budget
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", GUISES)
def test_the_written_file_is_valid_and_right(name, recipe, out):
    case, (options, least_db) = GUISES[name](), RECIPES[recipe]
    expected = run(case.model, case.feeds[16:])
    bench = open_case(case, recipe=qbench.Recipe(**options))
    live = preview(bench)
    assert bench.export(out).comparison.sqnr_db == pytest.approx(live.sqnr_db, abs=0.01, nan_ok=True)
    onnx.checker.check_model(out, full_check=True)
    actual = run(out, case.feeds[16:])

    assert list(actual) == list(expected)
    for output in expected:
        before, after = arrays(expected[output]), arrays(actual[output])
        assert [(a.dtype, a.shape) for a in after] == [(b.dtype, b.shape) for b in before]
        assert sqnr_db(before, after) >= least_db, output
    for output, part in case.score_slices.items():
        assert sqnr_db([v[part] for v in expected[output]], [a[part] for a in actual[output]]) >= least_db

    if recipe == "plain":
        nodes = bench.nodes()
        layers = nodes[nodes.op.str.contains("Conv|Gemm|MatMul")]
        for node in layers.itertuples():
            if node.precision == "w8a8":
                assert node.kernel.startswith(("QLinear", "QGemm", "MatMulInteger")), node.Index
            else:
                assert re.search(GOOD_REASONS, node.reason) or node.op == "ConvTranspose", node.Index
        assert len(bench.tensors())


def test_a_frozen_batch_norm_goes_into_its_conv():
    graph = load(GUISES["frozen_batch_norm"]().model).normalized
    assert [node.op for node in graph.nodes] == ["Conv", "Relu", "Conv", "Mul", "Conv"]


@pytest.mark.parametrize("halved", ["input", "gate", "product"])
@pytest.mark.parametrize(
    ("divisor", "shift", "is_gelu"), [(2**0.5, 1.0, True), (4.0, 1.0, False), (2**0.5, 2.0, False)]
)
def test_a_gelu_is_recognized_however_it_is_spelled_out(halved, divisor, shift, is_gelu):
    net = Net(0)
    x = net.input("x", [8])

    def half(tensor, place):
        return net.op("Mul", tensor, 0.5) if place == halved else tensor

    gate = net.op("Add", net.op("Erf", net.op("Div", x, divisor)), shift)
    net.output(half(net.op("Mul", half(x, "input"), half(gate, "gate")), "product"), "y", [8])
    structure = Structure(load(net.case().model).normalized, TARGETS[qbench.Recipe().target])
    assert structure.only_feeds_gelu(x) == is_gelu
