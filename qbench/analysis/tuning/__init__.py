"""Searching for the fastest or smallest recipe within a budget."""
