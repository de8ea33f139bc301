import harness
import nncf
import onnx
from harness import FOLDER, MODEL, feeds, timed


def quantize() -> None:
    samples, output = feeds("calibration"), FOLDER / "nncf.onnx"
    with timed("quantize"):
        model = onnx.load(MODEL)
        kind = nncf.ModelType.TRANSFORMER if any(node.op_type == "Softmax" for node in model.graph.node) else None
        options = {"preset": nncf.QuantizationPreset.MIXED, "model_type": kind, "subset_size": len(samples)}
        onnx.save(nncf.quantize(model, nncf.Dataset(samples), **options), output)
    harness.note_peak_memory()


harness.run({"quantize": quantize})
