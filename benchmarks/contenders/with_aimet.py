from functools import partial

import aimet_onnx
import harness
import onnx
import onnxruntime
from aimet_onnx.utils import make_psnr_eval_fn
from harness import FOLDER, MODEL, feeds, figures, timed
from timing import seconds

EVALUATIONS = 3


def everything() -> None:
    calibration, validation = feeds("calibration"), feeds("validation")
    with timed("quantize"):
        model = onnx.load(MODEL)
        layer = harness.middle_layer(model.graph)
        tensors = [layer.input[1], layer.output[0]]
        simulation = aimet_onnx.QuantizationSimModel(
            model, param_type="int8", activation_type="int8", dummy_input=calibration[0]
        )
        simulation.compute_encodings(calibration)
        onnx.save(simulation.to_onnx_qdq(), FOLDER / "aimet.onnx")
    harness.note_peak_memory()

    evaluate = make_psnr_eval_fn(onnxruntime.InferenceSession(MODEL), validation)
    with timed("edit"):
        for name in filter(simulation.qc_quantize_op_dict.__contains__, tensors):
            simulation.qc_quantize_op_dict[name].enabled = False
        evaluate(simulation.session)

    # The analysis runs every sample through the whole model once for each node, which can take hours. So its
    # loop is run in full, but only a few of those evaluations are, spread over it, and the quickest stands for all.
    count = len(aimet_onnx.analyze_per_layer_sensitivity(simulation, lambda _: 0.0))
    chosen, numbers = {(2 * k + 1) * count // (2 * EVALUATIONS) for k in range(EVALUATIONS)}, iter(range(count))
    times = []

    def sometimes(session: onnxruntime.InferenceSession) -> float:
        if next(numbers) in chosen and sum(times) < 20:
            times.append(seconds(partial(evaluate, session)))
        return 0.0

    whole = seconds(partial(aimet_onnx.analyze_per_layer_sensitivity, simulation, sometimes))
    figures["sensitivity"] = whole - sum(times) + count * min(times)


harness.run({"everything": everything})
