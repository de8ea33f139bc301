"""The ONNX Runtime backend. No other package imports ONNX Runtime."""
