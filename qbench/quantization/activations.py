"""Choosing the scale and zero point of each quantized activation."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from qbench.calibration.affine import Affine
from qbench.calibration.statistics import Statistics
from qbench.quantization.assignment import Assignment
from qbench.quantization.operators import GELU_RANGE, UNBOUNDED, Bounds
from qbench.quantization.qtensor import QParams
from qbench.quantization.ranges import RangeRequest, choose_range
from qbench.quantization.structure import Structure
from qbench.recipe.selection import ResolvedSettings
from qbench.recipe.settings import ACTIVATION_SETTINGS, Settings
from qbench.support.cache import Cache
from qbench.support.progress import Job

TensorBits = tuple[str, int]  # a tensor and its bits: nodes of different precisions may read the same tensor
_PLAIN_METHOD = Settings().range_method


def shared_qparams(assignment: Assignment) -> list[list[TensorBits]]:
    """Group the tensors that share quantization parameters, because only "move" operators lie between them.

    The first tensor of each group is the one that the others are moved from.
    """
    sources: dict[TensorBits, TensorBits] = {}
    for name, node in assignment.structure.graph.by_name.items():
        config, spec = assignment.configs[name], assignment.structure.roles[name].spec
        if config.bits and config.operands and spec and spec.kind == "move":
            key = node.inputs[0], config.bits
            sources |= {(tensor, config.bits): sources.get(key, key) for tensor in node.outputs}
    groups: dict[TensorBits, list[TensorBits]] = defaultdict(list)
    for key in sorted(assignment.users, key=sources.__contains__):
        groups[sources.get(key, key)].append(key)
    return list(groups.values())


def tensors_sharing_qparams(assignment: Assignment, tensor: str) -> set[str]:
    """Return a tensor and all that share its range, or an empty set if it is not quantized."""
    groups = [{name for name, _ in group} for group in shared_qparams(assignment)]
    return {name for group in groups if tensor in group for name in group}


def _latest(choices: Iterable[ResolvedSettings], setting: str) -> ResolvedSettings:
    """Return the choice that got a setting from the latest rule."""
    return max(choices, key=lambda choice: choice.given_by.get(setting, -1))


def settings_of(nodes: Iterable[str], assignment: Assignment, names: Iterable[str]) -> Settings:
    """Return the settings of a tensor that several nodes share. For each of `names`, the latest rule decides."""
    choices = [assignment.choices[name] for name in nodes]
    changes: dict[str, Any] = {}
    if any(choice.given_by for choice in choices):
        for name in names:
            latest = _latest(choices, name)
            if name in latest.given_by:
                changes[name] = getattr(latest.settings, name)
    settings = choices[0].settings
    return settings.model_copy(update=changes) if changes else settings


def range_by_hand(group: list[TensorBits], ranges: Mapping[str, Bounds]) -> Bounds | None:
    """Return the range that was set on any tensor of a group."""
    return next((ranges[name] for name, _ in group if name in ranges), None)


def widened(limits: Bounds, symmetric: bool) -> Bounds:
    """Widen a range as quantization does: to hold zero and, if it is symmetric, to reach as far on both sides."""
    low, high = min(limits[0], 0), max(limits[1], 0)
    return (min(low, -high), max(high, -low)) if symmetric else (low, high)


def overlap(first: Bounds, second: Bounds) -> Bounds:
    return max(first[0], second[0]), min(first[1], second[1])


def useful_range(structure: Structure, tensor: str) -> Bounds:
    """Return the range outside which no reader can tell a tensor's values apart, as below -3 for HardSwish."""
    graph = structure.graph
    readers = [node for node in graph.readers(tensor) if node.op != "Shape"]
    if tensor in graph.results or not readers:
        return UNBOUNDED
    if structure.only_feeds_gelu(tensor):
        return GELU_RANGE
    if sorted(node.op for node in readers) == ["Mul", "Sigmoid"]:
        product, gate = sorted(readers, key=lambda node: node.op)
        if gate.outputs[0] in product.inputs and graph.only_reader(gate.outputs[0]):
            return -8, math.inf  # SiLU, which is within 0.003 of zero from there down
    bounds = [structure.input_range(node) for node in readers]
    return min(low for low, _ in bounds), max(high for _, high in bounds)


class QParamsChooser:
    """Chooses the quantization parameters of activations, and caches the ranges that it calibrates."""

    def __init__(self, statistics: Statistics | None) -> None:
        self._statistics = statistics
        self._ranges = Cache[Bounds](1 << 16)

    def choose(
        self, assignment: Assignment, by_hand: Mapping[str, Bounds], affines: Mapping[str, Affine], job: Job
    ) -> dict[TensorBits, QParams]:
        """Return the parameters of every quantized tensor. `by_hand` holds the recipe's own ranges."""
        tensor_qparams: dict[TensorBits, QParams] = {}
        edited = assignment.structure.file.edited(by_hand) if self._statistics else by_hand
        for group in shared_qparams(assignment):
            users = [name for key in group for name in assignment.users[key]]
            settings = settings_of(users, assignment, ACTIVATION_SETTINGS)
            tensor, bits = group[0]
            # A QDQ file's range gives way to a method that is asked for, where one set by hand does not.
            is_asked = any("range_method" in assignment.choices[name].given_by for name in users)
            kept = edited if is_asked or settings.range_method != _PLAIN_METHOD else by_hand
            clips_results = tensor in assignment.structure.last and settings.range_method == "mse"
            if clips_results and not _latest((assignment.choices[name] for name in users), "range_method").singled_out:
                # The largest scores are the ones that decide, however rare they are.
                settings = settings.model_copy(update={"range_method": "minmax"})
            wanted = range_by_hand(group, kept)
            qparams = self.qparams(assignment.structure, tensor, bits, settings, wanted, affines.get(tensor), job)
            tensor_qparams |= dict.fromkeys(group, qparams)
        return tensor_qparams

    def _equalized_range(self, structure: Structure, tensor: str, by_hand: Bounds, affine: Affine, job: Job) -> Bounds:
        """Return the range to quantize an equalized tensor to, so that its real values are clipped to `by_hand`."""
        if affine.offsets is not None:  # shifted channels share no zero to measure the range from
            assert self._statistics
            kept = overlap(by_hand, useful_range(structure, tensor))
            histogram = self._statistics.histogram(tensor, job, affine, *kept)
            return float(histogram.starts[0]), float(histogram.ends[-1])
        writer = structure.graph.producers.get(tensor)  # a quantizer that replaces a Clip must stay within its bounds
        return overlap(by_hand, structure.input_range(writer)) if writer and writer.op == "Clip" else by_hand

    def qparams(
        self,
        structure: Structure,
        tensor: str,
        bits: int,
        settings: Settings,
        by_hand: Bounds | None,
        affine: Affine | None,
        job: Job,
    ) -> QParams:
        """Return one tensor's parameters: from a range set by hand, its operator's fixed range, or its values."""
        dtype = f"{'int' if settings.signed else 'uint'}{bits}"
        graph = structure.graph
        writer = graph.producers.get(tensor)
        spec = structure.roles[writer.name].spec if writer else None
        if tensor in graph.constants and (own := structure.file.qparams(tensor)):
            by_hand = own.range
        if by_hand and affine:
            by_hand = self._equalized_range(structure, tensor, widened(by_hand, settings.symmetric), affine, job)
        if by_hand:
            # Symmetric integers have one more step below zero than above. A range that says so is met exactly.
            low, high = by_hand
            is_centred = math.isclose(-low * (1 - 2 ** (1 - bits)), high, rel_tol=1e-7)
            return QParams.covering(low, high, dtype, settings.symmetric and not is_centred)
        if spec and spec.output_range and not affine and not settings.symmetric:
            # Kernels and NPUs expect a power of two here, such as 1/256 for a Sigmoid.
            low, high = spec.output_range
            return QParams.covering(low, high - (high - low) / 2**bits, dtype, symmetric=False)
        if (array := graph.constant(tensor)) is not None:
            limits = self._ranges.fetch(tensor, lambda: (float(array.min(initial=0)), float(array.max(initial=0))))
            return QParams.covering(*limits, dtype, settings.symmetric)

        request, statistics = RangeRequest(2**bits, settings.symmetric, settings.percentile), self._statistics
        assert statistics

        def choose() -> Bounds:
            useful = useful_range(structure, tensor)
            histogram = statistics.histogram(tensor, job, affine, *useful)
            low, high = choose_range(histogram, settings.range_method, request)
            # Where the readers go flat, the last step must lie past that point, however the zero point rounds.
            # Otherwise every saturated value would carry the same small error.
            summary, step = statistics.summary(tensor, job), (high - low) / (request.levels - 3)
            is_clamp = all(map(structure.is_clamp, graph.readers(tensor)))
            below = summary.minimum < useful[0] < 0 and not is_clamp
            above = summary.maximum > useful[1] and not is_clamp
            return low - step * below, high + step * above

        # The target decides which readers count as flat, and so the useful range.
        limits = self._ranges.fetch((structure.target.name, tensor, affine, settings.range_method, request), choose)
        return QParams.covering(*limits, dtype, settings.symmetric)
