"""What quantization did: metrics with intervals, and per-tensor errors."""
