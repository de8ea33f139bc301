"""Measures of how well a model does its task. Each streams: a few numbers per example are all it keeps."""

from qbench.metrics.tasks.base import Metric, MetricTraits, mean
from qbench.metrics.tasks.options import MetricChoice, Scoring

__all__ = ["Metric", "MetricChoice", "MetricTraits", "Scoring", "mean"]
