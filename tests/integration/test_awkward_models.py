import math

import numpy as np
import onnx
import pytest

import qbench
from tests.helpers import preview, run, sqnr_db, stored
from tests.models.awkward_models import CASES


@pytest.mark.parametrize("name", CASES)
def test_the_plain_recipe_gets_it_right(name, tmp_path, out):
    case, path = CASES[name](), tmp_path / "models" / "model.onnx"
    expected = run(case.model, case.feeds[16:])
    path.parent.mkdir()
    onnx.save(CASES[name]().model, path, save_as_external_data=case.external_data, size_threshold=0)
    originals = {file: file.read_bytes() for file in path.parent.iterdir()}

    bench = qbench.Workbench(path, case.feeds[:16], case.feeds[16:])
    live, nodes = preview(bench), bench.nodes()
    assert bench.export(out).comparison.sqnr_db == pytest.approx(live.sqnr_db, abs=0.01)
    onnx.checker.check_model(out, full_check=True)
    actual = run(out, case.feeds[16:])

    assert list(actual) == list(expected)
    for output, values in expected.items():
        assert [(a.dtype, a.shape) for a in actual[output]] == [(v.dtype, v.shape) for v in values]
        if values[0].dtype.kind == "f":
            assert sqnr_db(values, actual[output]) >= 25
        elif name == "non_max_suppression":
            assert all(map(np.array_equal, values, actual[output]))
    for output, part in case.score_slices.items():
        assert sqnr_db([v[part] for v in expected[output]], [a[part] for a in actual[output]]) >= 25

    layers = nodes[nodes.op.isin(["Conv", "ConvTranspose", "Gemm", "MatMul"]) & (nodes.weight_bytes > 0)]
    assert len(layers)
    assert set(layers.precision) <= {"w8a8", "w8"}
    assert layers.kernel[layers.precision == "w8a8"].str.match("QLinear|QGemm|MatMulInteger").all()
    arrays = stored(out).values()
    assert all(math.isfinite(array.sum()) for array in arrays if array.dtype == np.float32 and array.ndim < 2)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == originals


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "recipe",
    [
        {
            "defaults": {"equalize": True, "rounding": "compensated", "range_method": "mse"},
            "format": "qoperator",
        },
        {"defaults": {"precision": "dynamic"}},
        {"defaults": {"precision": "w8a16"}},
        {"defaults": {"precision": "fp16"}},
    ],
    ids=["repaired", "dynamic", "w8a16", "fp16"],
)
def test_so_do_other_recipes(name, recipe, out):
    case = CASES[name]()
    bench = qbench.Workbench(case.model, case.feeds[:16], case.feeds[16:], recipe=qbench.Recipe(**recipe))
    assert min(interval.value for interval in bench.export(out).comparison.outputs.values()) >= 25
    onnx.checker.check_model(out, full_check=True)
