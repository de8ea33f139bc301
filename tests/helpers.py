"""Small models, and plain ONNX Runtime to check exported files with."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from packaging.version import Version

import qbench
from tests.models.awkward_models import Net


def open_case(case, **options):
    return qbench.Workbench(case.model, case.feeds[:16], case.feeds[16:], **options)


def preview(bench):
    """Return the figures that an edit would show, but on the confirming samples that an export is scored on."""
    session = getattr(bench, "session", bench)
    evaluator = session.evaluator
    return session.call(
        lambda job: evaluator.compare(session.candidate(session.recipe, job), evaluator.baseline.splits.confirm, job)
    )


def feeds_of(bench, part):
    """The feeds of one part of the samples: "calibration", "search" or "confirm"."""
    return [sample.feed for sample in getattr(getattr(bench, "session", bench).evaluator.baseline.splits, part)]


def needs_runtime(version, fault):
    """Skip a test where ONNX Runtime is too old to run its model, with or without qbench."""
    return pytest.mark.skipif(Version(ort.__version__) < Version(version), reason=f"this ONNX Runtime {fault}")


def run(model, feeds, saturating=True):
    """Each output over all feeds, from a session with default options."""
    options = ort.SessionOptions()
    options.log_severity_level = 3
    if not saturating:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = ort.InferenceSession(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, options)
    results = [session.run(None, feed) for feed in feeds]
    return {output.name: [result[i] for result in results] for i, output in enumerate(session.get_outputs())}


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays]).astype(float)


def sqnr_db(expected, actual):
    expected, actual = flat(expected), flat(actual)
    noise = ((actual - expected) ** 2).sum()
    return 10 * np.log10((expected**2).sum() / noise) if noise else np.inf


def file_sqnr_db(case, path):
    expected, actual = run(case.model, case.feeds[16:]), run(path, case.feeds[16:])
    return min(sqnr_db(expected[name], actual[name]) for name in expected if expected[name][0].dtype.kind == "f")


def optimized(model, folder):
    """The graph that ONNX Runtime runs for a file, with default options."""
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    ort.InferenceSession(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, options)
    return onnx.load(folder / "optimized.onnx").graph


def ops(graph):
    graph = graph if isinstance(graph, onnx.GraphProto) else onnx.load(graph).graph
    return [node.op_type for node in graph.node]


def stored(path):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def named(net, name, tensor):
    """Name the last node, and its output after it."""
    net.nodes[-1].name = name
    return net.rename(tensor, f"{name}_out")


def small_cnn(seed=0, opset=17):
    """conv1, relu1, conv2, relu2, conv3, add, relu3, pool, flatten, fc."""
    net = Net(seed, opset)
    x = net.input("image", ["batch", 3, 8, 8])
    skip = named(net, "relu1", net.relu(named(net, "conv1", net.conv(x, 3, 16))))
    x = named(net, "relu2", net.relu(named(net, "conv2", net.conv(skip, 16, 16))))
    x = named(net, "add", net.op("Add", named(net, "conv3", net.conv(x, 16, 16)), skip))
    x = named(net, "pool", net.op("MaxPool", named(net, "relu3", net.relu(x)), kernel_shape=[4, 4], strides=[4, 4]))
    x = named(net, "fc", net.gemm(named(net, "flatten", net.op("Flatten", x)), 64, 10))
    net.output(x, "logits", ["batch", 10])
    return net.case(batch=[2])


def small_transformer(seed=0, gains=1.0):
    """A table, then embed_norm, up, up_bias, gelu, down, down_bias, residual, norm and head."""
    net = Net(seed)
    ids = net.input("input_ids", ["batch", "tokens"], np.int64, lambda shape: net.rng.integers(0, 200, shape))
    x = named(net, "table", net.op("Gather", net.uniform((200, 64)), ids))
    gains = np.broadcast_to(gains, 64).astype(float)
    x = named(net, "embed_norm", net.op("LayerNormalization", x, gains, net.bias(64)))
    y = named(net, "up", net.op("MatMul", x, net.weight(64, 128, fan_in=64) / gains[:, None]))
    y = named(net, "gelu", net.op("Tanh", named(net, "up_bias", net.op("Add", net.bias(128), y))))
    y = named(net, "down_bias", net.op("Add", named(net, "down", net.matmul(y, 128, 64)), net.bias(64)))
    y = named(net, "residual", net.op("Add", y, net.op("Div", x, gains)))
    y = named(net, "norm", net.op("LayerNormalization", y, 1 + net.bias(64), net.bias(64)))
    net.output(named(net, "head", net.matmul(y, 64, 32)), "hidden", ["batch", "tokens", 32])
    return net.case(batch=[1, 2], tokens=[9, 24, 16])


def unequal_cnn():
    """Channels between conv1 and conv2 differ a thousandfold, which ruins the plain recipe."""
    net = Net(5)
    gains = np.geomspace(1, 1e-3, 16)
    x = net.input("image", ["batch", 3, 12, 12])
    x = net.op("Conv", x, net.weight(16, 3, 3, 3, fan_in=27) * gains[:, None, None, None], net.bias(16) * gains)
    x = named(net, "relu1", net.relu(named(net, "conv1", x)))
    x = named(net, "conv2", net.op("Conv", x, net.weight(16, 16, 3, 3, fan_in=144) / gains[:, None, None]))
    x = named(net, "relu3", net.relu(named(net, "conv3", net.conv(net.relu(x), 16, 16, stride=2))))
    x = net.op("Gemm", net.op("Flatten", x), 8 * net.weight(10, 256, fan_in=256), net.bias(10), transB=1)
    net.output(named(net, "fc", x), "logits", ["batch", 10])
    return net.case(batch=[8])
