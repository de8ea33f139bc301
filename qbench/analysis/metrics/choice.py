"""The metric that a task, its labels and the user's choice come to."""

from qbench.analysis.metrics.base import Metric, is_numeric
from qbench.analysis.metrics.classes import mean_iou, top
from qbench.analysis.metrics.custom import custom
from qbench.analysis.metrics.detection import matched_boxes
from qbench.analysis.metrics.language import perplexity
from qbench.analysis.metrics.options import TASK_OF_METRIC, Scoring
from qbench.analysis.metrics.values import cosine, regression_error
from qbench.analysis.task import Outputs, Task
from qbench.data.store import Sample


def choose_metric(scoring: Scoring, task: Task, sample: Sample, outputs: Outputs) -> Metric | None:
    """`outputs` are the float model's for `sample`."""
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
