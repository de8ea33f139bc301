"""Samples from NumPy arrays and their files."""
