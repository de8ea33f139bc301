"""Measures of how well a model does its task. Each streams: a few numbers per example are all it keeps."""

from qbench.analysis.metrics.base import Metric, MetricTraits, mean
from qbench.analysis.metrics.options import MetricChoice, Scoring

__all__ = ["Metric", "MetricChoice", "MetricTraits", "Scoring", "mean"]
