"""Choosing the metric from the task, the labels and the user's options."""

from qbench.data.store import Sample
from qbench.metrics.task import Outputs, Task
from qbench.metrics.tasks.base import Metric, is_numeric
from qbench.metrics.tasks.classes import mean_iou, top
from qbench.metrics.tasks.custom import custom
from qbench.metrics.tasks.detection import matched_boxes
from qbench.metrics.tasks.language import perplexity
from qbench.metrics.tasks.options import TASK_OF_METRIC, Scoring
from qbench.metrics.tasks.values import cosine, regression_error


def choose_metric(scoring: Scoring, task: Task, sample: Sample, outputs: Outputs) -> Metric | None:
    """Return the metric to score with, or None if none applies. `outputs` are the float model's for `sample`."""
    if callable(scoring.metric):
        return custom(scoring.metric, scoring, sample.label is not None)
    name = scoring.metric_name or next((name for name, kind in TASK_OF_METRIC.items() if kind == task.kind), None)
    is_labelled, output = sample.label is not None, task.output or ""
    has_classes = is_numeric(sample.label) or (is_labelled and bool(task.decisions) and not is_numeric(outputs[output]))
    match name:
        case "top1" if scoring.metric_name or has_classes:  # without labels, agreement says the same
            return top(1, task, outputs)
        case "top5":
            return top(5, task, outputs)
        case "cosine":
            return cosine(output)
        case "perplexity" if task.predictions:
            return perplexity(task.predictions, outputs)
        case "miou":
            return mean_iou(task, outputs, is_labelled)
        case "boxes" if task.boxes:
            return matched_boxes(task.boxes, is_labelled, scoring.min_score, scoring.min_iou)
        case "rmse" | "mae":
            return regression_error(name.upper(), output, is_labelled)
    return None
