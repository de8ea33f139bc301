"""Methods that lower the error of quantization without training: GPTQ, equalization and smoothing."""
