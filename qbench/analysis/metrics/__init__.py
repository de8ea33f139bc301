"""Measures of how well a model does its task. Each streams: a few numbers per example are all it keeps."""

from qbench.analysis.metrics.base import Metric, mean
from qbench.analysis.metrics.options import MetricChoice, Scoring

__all__ = ["Metric", "MetricChoice", "Scoring", "mean"]
