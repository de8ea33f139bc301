"""Models that people report trouble with shrink and stay accurate with no options, in plain ONNX Runtime."""

import numpy as np
import onnx
import pytest

import qbench
from tests.helpers import run, sqnr_db
from tests.models.reported_models import CASES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_the_file_shrinks_and_stays_accurate(name, out):
    case = CASES[name]()
    export = qbench.quantize(case.model, case.feeds, out)
    assert export.comparison.verdict.status == "met"
    assert out.stat().st_size <= case.model.ByteSize() * (0.75 if name == "bfloat16_weights" else 0.5)

    def first_output(model):
        for node in model.graph.node:
            if node.op_type.startswith("Random"):  # both models must draw the same noise
                node.attribute.append(onnx.helper.make_attribute("seed", 1.0))
        return next(iter(run(model, case.feeds).values()))

    expected, actual = first_output(case.model), first_output(onnx.load(out))
    if name == "zipmap_raw_features":
        assert np.mean(np.concatenate(expected) == np.concatenate(actual)) >= 0.97  # 2%, and sampling error
    else:
        assert sqnr_db(expected, actual) >= 30
