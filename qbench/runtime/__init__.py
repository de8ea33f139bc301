"""Everything that touches ONNX Runtime. This layer knows graphs, not plans."""
