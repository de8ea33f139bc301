"""From a recipe and statistics to a plan: which nodes are quantized, and on which grids."""
