"""A backend and a pass can each be added without changing the code that uses them."""

import sys
import threading
from dataclasses import dataclass, replace

import pytest

import qbench
from qbench.backends.onnxruntime.session import OrtSession
from qbench.backends.protocol import Kernel
from qbench.data.read import read_samples
from qbench.data.splits import split
from qbench.evaluation.baseline import Baseline
from qbench.evaluation.evaluator import Evaluator
from qbench.graph.serialize import saving
from qbench.importers.load import load
from qbench.recipe.targets import TARGETS
from qbench.rewrite.passes import PASSES
from qbench.session.session import Session
from qbench.support.files import scratch_folder
from qbench.support.progress import Job
from tests.helpers import feeds_of, ops, sqnr_db


class OpenVinoRunner:
    def __init__(self, model):
        import openvino

        self.compiled = (core := openvino.Core()).compile_model(
            core.read_model(model), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
        )
        self.lock = threading.Lock()

    def run(self, feed):
        with self.lock:
            return {name: value for port, value in self.compiled(dict(feed)).items() for name in port.get_names()}


@dataclass(frozen=True)
class OpenVino:
    threads: int = 0
    fingerprint = "openvino"

    def describe(self):
        return "OpenVINO"

    def with_threads(self, threads):
        return replace(self, threads=threads)

    def load(self, model, allocator=None):
        with scratch_folder() as folder:
            path = folder / "model.onnx"
            if hasattr(model, "nodes"):
                with saving(model, path):
                    pass
            else:
                path.write_bytes(model if isinstance(model, bytes) else model.read_bytes())
            return OpenVinoRunner(path)

    def complete_types(self, graph):
        return graph

    def kernels(self, graph):
        layers = {
            op.get_friendly_name(): op.get_rt_info() for op in self.load(graph).compiled.get_runtime_model().get_ops()
        }
        return {
            name: Kernel(info["layerType"].astype(str), is_integer=info["runtimePrecision"].astype(str) in ("u8", "i8"))
            for info in layers.values()
            for name in info["originalLayersNames"].astype(str).split(",")
        }


def test_another_backend_calibrates_scores_times_and_exports(cnn, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # it would report the import to an outside host
    source, job = load(cnn.model), Job()
    samples = read_samples(cnn.feeds, {name: source.graph.type_of(name) for name in source.graph.inputs})
    with monkeypatch.context() as patch:
        patch.setattr(OrtSession, "run", None)
        session = Session(
            Evaluator(Baseline(source, split(samples, None), OpenVino())), qbench.Recipe(target="openvino")
        )
        export = session.export(session.recipe, out, job)
        assert export.comparison.latency.speedup > 0
        assert "Convolution" in {
            kernel.op for kernel in session.evaluator.kernels(session.candidate(session.recipe, job)).values()
        }
    # Without VNNI, OpenVINO's integer kernels round otherwise than ONNX Runtime's, so it alone is the reference.
    feeds = list(feeds_of(session, "confirm"))
    expected, actual = (
        [outputs["logits"] for outputs in map(OpenVinoRunner(model).run, feeds)]
        for model in (cnn.model.SerializeToString(), out)
    )
    assert export.comparison.sqnr_db == pytest.approx(sqnr_db(expected, actual), abs=0.1)


def test_a_pass_that_a_target_lists_shapes_the_preview_and_the_file(cnn, bench, out, monkeypatch):
    def leaky(graph, plan):
        nodes = (node._replace(op="LeakyRelu") if node.op == "Relu" else node for node in graph.nodes)
        return replace(graph, nodes=tuple(nodes))

    monkeypatch.setitem(PASSES, "leaky", leaky)
    monkeypatch.setitem(TARGETS, "cpu", replace(TARGETS["cpu"], passes=(*TARGETS["cpu"].passes, "leaky")))
    bench.set("*", precision="float")
    assert bench.compare().sqnr_db < 60
    assert ops(bench.export(out)).count("LeakyRelu") == 3
