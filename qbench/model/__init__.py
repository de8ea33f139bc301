"""Loading ONNX models into the normalized, immutable graph that the other layers work on."""
