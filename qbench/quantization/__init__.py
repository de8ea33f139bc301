"""From a recipe and statistics to a plan: which nodes are quantized, and with which scales and zero points."""
