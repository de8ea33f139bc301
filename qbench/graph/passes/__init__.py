"""Passes that rewrite a model into one canonical form, without changing what it computes."""
