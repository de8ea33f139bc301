"""How outputs are measured: kinds of output, the metrics of tasks, and confidence intervals."""
