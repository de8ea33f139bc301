"""Passes that bring the many ways to write a model down to one, without changing what it computes."""
