"""Finding the nodes that quantization harms, and searching for the best recipe within a budget."""
