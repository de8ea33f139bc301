"""An open model: recipe history, the worker, and live results for front ends."""
