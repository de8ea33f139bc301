"""Samples from folders of images."""
