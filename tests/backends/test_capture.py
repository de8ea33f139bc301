"""Reading inner tensors, a partition of the graph at a time."""

import numpy as np
import onnx
import pytest

from qbench.backends import capture as capture
from qbench.backends.capture import ActivationCapture
from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.backends.onnxruntime.types import complete_types
from qbench.importers.load import load
from tests.models.awkward_models import CASES, Net
from tests.models.other_guises import GUISES

MODELS = CASES | GUISES


@pytest.fixture(autouse=True)
def cut_everywhere(monkeypatch):
    monkeypatch.setattr(capture, "TENSORS_PER_PARTITION", 1)


def assert_partitions_agree(case, step=1):
    graph = complete_types(load(case.model).normalized, OnnxRuntime())
    wanted = graph.activations[::step]
    partitions, whole = (
        ActivationCapture(graph, wanted, OnnxRuntime(), in_partitions) for in_partitions in (True, False)
    )
    for feed in case.feeds[:3]:
        found, expected = list(partitions.run(feed)), dict(whole.run(feed))
        assert sorted(name for name, _ in found) == sorted(expected)
        for name, array in found:
            peak = np.abs(array).max(initial=0, where=np.isfinite(array))
            np.testing.assert_allclose(array, expected[name], rtol=0, atol=1e-4 * peak, strict=True)
    return len(partitions._stages)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_partitions_give_each_tensor_once_as_the_whole_does(name, step):
    assert_partitions_agree(MODELS[name](), step)


def test_no_cut_is_made_at_a_type_that_numpy_lacks():
    net = Net(0)
    x = net.matmul(net.input("x", [2, 8]), 8, 8)
    narrow = net.op("Cast", x, to=onnx.TensorProto.BFLOAT16)
    y = net.matmul(net.relu(net.matmul(x, 8, 8)), 8, 8)
    net.output(net.matmul(net.op("Add", y, net.op("Cast", narrow, to=onnx.TensorProto.FLOAT)), 8, 8), "y", [2, 8])
    assert assert_partitions_agree(net.case()) > 1


@pytest.mark.parametrize("declared", [[1, 8], [8]])
def test_an_output_whose_declared_shape_is_stale_can_be_read_by_a_later_partition(declared):
    net = Net(0)
    hidden = net.matmul(net.input("x", ["batch", 8]), 8, 8)
    net.output(net.matmul(net.relu(net.matmul(hidden, 8, 8)), 8, 8), "y", ["batch", 8])
    net.output(hidden, "hidden", declared)
    assert assert_partitions_agree(net.case(batch=[3])) > 1
