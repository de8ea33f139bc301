"""Samples from text and a tokenizer."""
