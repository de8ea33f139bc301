"""The rows of the node and tensor tables. What has not been measured is NaN, or empty text."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from qbench.backends.protocol import Kernel
from qbench.calibration.affine import Affine
from qbench.calibration.statistics import Statistics
from qbench.evaluation.candidate import Candidate, NodeView
from qbench.evaluation.scoring import decibels, power
from qbench.evaluation.tensor_errors import TensorError
from qbench.graph.graph import Graph, Node
from qbench.quantization.operators import spec_of
from qbench.support.progress import Job

NAN = math.nan


class NodeRow(NamedTuple):
    """One row of the node table: how a node is quantized and run, and the error at its output."""

    name: str
    op: str
    precision: str
    kernel: str
    sqnr_db: float  # accumulated, at its output
    local_sqnr_db: float  # of the quantizer on its output alone
    weight_bytes: int
    multiply_adds: int
    reason: str
    output: str  # the tensor that its errors are measured on


class TensorRow(NamedTuple):
    """One row of the tensor table: an activation's calibrated extremes, quantization parameters and error."""

    name: str
    node: str  # that writes it
    dtype: str
    min: float  # in calibration
    max: float
    range_min: float  # of its quantizer
    range_max: float
    scale: float
    zero_point: float
    clipped: float  # the share of calibration values outside that range
    local_sqnr_db: float
    sqnr_db: float
    equalized: bool


def shown_output(graph: Graph, candidate: Candidate, node: Node) -> str:
    """Return a node's output or, if that was fused away, the nearest later tensor that the quantized graph has."""
    tensor = next(filter(None, node.outputs))
    while tensor not in candidate.tensors and (reader := graph.only_reader(tensor)) and graph.is_float(tensor):
        if stored_type(graph, candidate, tensor) == "float16" and not candidate.nodes[reader.name].is_part:
            break  # it exists, though in another tool's file its error is not measured
        tensor = reader.outputs[0]
    return tensor


def stored_type(graph: Graph, candidate: Candidate, tensor: str) -> str:
    """Return the type that a float tensor has in the quantized model.

    Only integer I/O changes the type of the model's inputs and outputs.
    """
    if (view := candidate.tensors.get(tensor)) and view.qparams:
        return view.qparams.dtype
    writer = None if tensor in graph.results else graph.producers.get(tensor)
    return "float16" if writer and candidate.nodes[writer.name].precision == "fp16" else "float32"


def kernel_of(view: NodeView, kernels: Mapping[str, Kernel]) -> Kernel:
    """Return the kernel that does a node's work, marked as fused if the node is a part of another."""
    kernel = kernels.get(view.runs_as, Kernel(""))
    return kernel._replace(fused=True) if view.is_part else kernel


def _reason(node: Node, view: NodeView, kernel: Kernel | None, candidate: Candidate) -> str:
    """Return why a node is in float, including the case where a quantized layer gets no integer kernel."""
    is_layer = node.op in ("Conv", "Gemm", "MatMul") and view.precision in ("w8a8", "dynamic")
    if view.reason or not kernel or not is_layer or kernel.is_integer:
        return view.reason
    qparams = tensor.qparams if (tensor := candidate.tensors.get(node.inputs[0])) else None
    cause = ": on x86 it needs unsigned activations where a tensor has several readers"
    return f"ONNX Runtime ran it in float{cause if qparams and qparams.dtype == 'int8' else ''}"


def node_rows(
    graph: Graph,
    candidate: Candidate,
    work: Mapping[str, int],
    kernels: Mapping[str, Kernel] | None,
    errors: Mapping[str, TensorError],
) -> list[NodeRow]:
    """Return a row for each of the float model's nodes."""
    rows = []
    for name, view in candidate.nodes.items():
        node = graph.by_name[name]
        kernel = None if kernels is None else kernel_of(view, kernels)
        output = shown_output(graph, candidate, node)
        error = errors.get(output)
        sqnrs = (error.sqnr_db, error.local_sqnr_db) if error else (NAN, NAN)
        reason = _reason(node, view, kernel, candidate)
        kernel_text, cost = "" if kernel is None else str(kernel), (view.weight_bytes, work.get(name, 0))
        rows.append(NodeRow(name, node.op, view.precision, kernel_text, *sqnrs, *cost, reason, output))
    return rows


def integer_share(candidate: Candidate, work: Mapping[str, int], kernels: Mapping[str, Kernel]) -> float:
    """Return the share of the model's multiply-adds that run on integer kernels."""
    done = sum(count for name, count in work.items() if kernel_of(candidate.nodes[name], kernels).is_integer)
    return done / max(sum(work.values()), 1)


def weight_sqnr_db(view: NodeView) -> float:
    """Return the SQNR of a node's quantized weights, or NaN if it has none."""
    return float(decibels(*power(*view.weights()))) if view.weights else NAN


def without_weights_text(graph: Graph, name: str, view: NodeView) -> str:
    """Say why a node has no rounded weights to show."""
    node = graph.by_name[name]
    spec = spec_of(node, graph)
    if not any(graph.is_float(tensor) for tensor in node.inputs if tensor in graph.constants):
        return "This node has no weights."
    if not view.runs_as and view.reason:
        return f"There is nothing to compare: {view.reason}."
    if not spec or not spec.weights(node, graph):
        return "This node has constants, such as a bias or a gain, but no matrix or kernel of weights."
    return f"This node's weights are kept in {'fp16' if view.precision == 'fp16' else 'float'}."


def tensor_rows(
    statistics: Statistics, candidate: Candidate, errors: Mapping[str, TensorError], job: Job
) -> list[TensorRow]:
    """Return a row for each of the float model's activations."""
    graph, rows = statistics.graph, []
    for name in graph.activations:
        job.check()
        summary, view, error = statistics.summary(name, job), candidate.tensors.get(name), errors.get(name)
        qparams, affine = (view.qparams, view.affine) if view else (None, None)
        low, high = qparams.range if qparams else (NAN, NAN)
        clipped = NAN
        if view and qparams:
            histogram = statistics.histogram(name, job, affine, *view.useful)
            clipped = histogram.share_outside(low - qparams.scale / 2, high + qparams.scale / 2)
        range_min, range_max = _real_range(low, high, affine)
        rows.append(
            TensorRow(
                name=name,
                node=graph.producers[name].name if name in graph.producers else "",
                dtype=stored_type(graph, candidate, name),
                min=NAN if summary.is_empty else summary.minimum,
                max=NAN if summary.is_empty else summary.maximum,
                range_min=range_min,
                range_max=range_max,
                scale=qparams.scale if qparams else NAN,
                zero_point=qparams.zero_point if qparams else NAN,
                clipped=clipped,
                local_sqnr_db=error.local_sqnr_db if error else NAN,
                sqnr_db=error.sqnr_db if error else NAN,
                equalized=affine is not None,
            )
        )
    return rows


def _real_range(low: float, high: float, affine: Affine | None) -> tuple[float, float]:
    """Convert a quantizer's range to real values. For equalized channels, the result spans all their ranges."""
    if affine is None:
        return low, high
    ends = [end * affine.factors + (0 if affine.offsets is None else affine.offsets) for end in (low, high)]
    return float(min(map(min, ends))), float(max(map(max, ends)))
