"""AIMET's per-layer analysis, run in an environment of its own. Prints its seconds.

usage: python aimet_peer.py MODEL SAMPLES.npz, where the file holds `calibration` and `validation` images
"""

import sys
import time

import aimet_onnx
import numpy as np
import onnx
import onnxruntime
from aimet_onnx.utils import make_psnr_eval_fn

model = onnx.load(sys.argv[1])
name = model.graph.input[0].name
with np.load(sys.argv[2]) as arrays:
    calibration, validation = ([{name: image[None]} for image in arrays[key]] for key in ("calibration", "validation"))
reference = onnxruntime.InferenceSession(sys.argv[1])
simulation = aimet_onnx.QuantizationSimModel(
    model, param_type="int8", activation_type="int8", dummy_input=calibration[0]
)
simulation.compute_encodings(calibration)

start = time.perf_counter()
aimet_onnx.analyze_per_layer_sensitivity(simulation, make_psnr_eval_fn(reference, validation))
print(time.perf_counter() - start)
