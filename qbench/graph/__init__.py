"""The immutable graph that the other packages work on, and how it is read from ONNX and written back."""
