"""Mergeable statistics of the float model's tensors."""
