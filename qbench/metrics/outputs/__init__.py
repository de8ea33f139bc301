"""What kind each of a model's outputs is, and how far a quantized model strays from it. No labels are needed."""
