"""Scoring a quantized model against its float model, and judging the figures."""
