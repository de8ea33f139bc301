"""Reading another tool's quantized file in the terms of its float model."""
