"""Equalization: bringing a tensor's channels to like ranges, and making up for it in its neighbours.

Between layers this is cross-layer or per-channel activation equalization, and costs nothing at run time.
Next to a float node it takes one Mul; before a transformer's MatMul, that is SmoothQuant (Xiao et al.,
2022). The float function stays the same in every case.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from qbench.calibration.affine import Affine
from qbench.calibration.statistics import Statistics
from qbench.calibration.summary import Summary
from qbench.graph.graph import Node
from qbench.quantization import traits
from qbench.quantization.activations import (
    TensorBits,
    overlap,
    range_by_hand,
    settings_of,
    shared_qparams,
    useful_range,
    widened,
)
from qbench.quantization.algorithms.smoothing import Member, Neighbour, Problem, solve
from qbench.quantization.assignment import Assignment
from qbench.quantization.layer import Layer
from qbench.quantization.layers import Layers
from qbench.quantization.operators import UNBOUNDED, Bounds, spec_of
from qbench.quantization.qtensor import QParams
from qbench.support.cache import Cache
from qbench.support.progress import Job


class Equalizer:
    """Chooses a per-channel scale and shift for each tensor to equalize, and caches the solutions."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self._solved = Cache[dict[str, Affine]](1 << 14)
        self._aligned = Cache[Affine](1 << 14)

    def choose(
        self, assignment: Assignment, layers: Layers, fixed: Collection[str], ranges: Mapping[str, Bounds], job: Job
    ) -> dict[str, Affine]:
        """Return the affine of each tensor that is to be equalized.

        `fixed` are tensors whose integers must stand for their own values. `ranges` were set by hand.
        """
        if not any(choice.settings.equalize for choice in assignment.choices.values()):
            return {}
        affines: dict[str, Affine] = {}
        groups = shared_qparams(assignment) if ranges else []
        by_hand = {name: range_by_hand(group, ranges) for group in groups for name, _ in group}
        problems = _Groups(assignment, layers, fixed, self._statistics, job).problems(by_hand)
        missing = [problem for problem in problems if self._solved.get(problem) is None]
        for problem in job.track("Equalizing", missing, len(missing)) if missing else ():
            self._solved.put(problem, solve(problem, self._statistics, job))
        for problem in problems:
            affines |= self._solved.get(problem) or {}
        return affines

    def aligned(self, affines: Mapping[str, Affine], tensor_qparams: Mapping[TensorBits, QParams]) -> dict[str, Affine]:
        """Nudge the offsets so that each channel's mean falls on a step.

        Many channels rest at one value, as an edge filter does on flat ground. Between steps, that value
        would be off the same way everywhere.
        """

        def align(tensor: str, affine: Affine, qparams: QParams) -> Affine:
            summary = self._statistics.known(tensor)
            assert summary and summary.channels and affine.offsets is not None
            mean, steps = summary.channels.mean, affine.factors * np.float32(qparams.scale)
            return replace(affine, offsets=mean + np.rint((affine.offsets - mean) / steps) * steps)

        result = dict(affines)
        for tensor, affine in affines.items():
            if affine.offsets is not None and (qparams := tensor_qparams.get((tensor, 8))):
                result[tensor] = self._aligned.fetch((tensor, affine, qparams), partial(align, tensor, affine, qparams))
        return result


class _Groups:
    """Finds the sets of tensors that have to be scaled alike, and can be."""

    def __init__(
        self, assignment: Assignment, layers: Layers, fixed: Collection[str], statistics: Statistics, job: Job
    ):
        self._assignment, self._layers, self._statistics, self._job = assignment, layers, statistics, job
        self._graph = graph = assignment.structure.graph
        self._users: dict[str, list[str]] = defaultdict(list)
        self._readers: dict[str, list[Layer]] = defaultdict(list)
        self._writers: dict[str, Layer] = {}
        self._capped: set[str] = set()  # written through a Clip that starts at zero
        self._pinned = {
            *fixed,
            *graph.results,
            *graph.constants,
            *(name for name, bits in assignment.users if bits != 8),
        }
        self._parents: dict[str, str] = {}
        for (tensor, _), nodes in assignment.users.items():
            self._users[tensor] += nodes
        for name, config in assignment.configs.items():
            if config.operands or (config.spec.arithmetic == "dynamic" and not config.fused_into):
                self._visit(graph.by_name[name])

    def _summary(self, tensor: str) -> Summary | None:
        is_known = tensor in self._statistics.observable
        return self._statistics.summary(tensor, self._job) if is_known else None

    def _root(self, tensor: str) -> str:
        while tensor in self._parents:
            tensor = self._parents[tensor]
        return tensor

    def _visit(self, node: Node) -> None:
        """Record how a node ties its tensors: it can absorb their scales, passes them on, or allows none."""
        assignment = self._assignment
        config, result = assignment.configs[node.name], assignment.result_of(node)
        inputs = [node.inputs[index] for index in config.operands or (0,)]
        outputs = [tensor for tensor in (result, *node.outputs[1:]) if tensor in assignment.stored]
        last = self._graph.producers[result] if result else node
        if last.op == "Clip":
            (self._capped if assignment.structure.input_range(last)[0] == 0 else self._pinned).add(result)

        if layer := self._layers.adaptable(node.name, assignment):
            self._users[node.inputs[0]].append(node.name)
            self._readers[node.inputs[0]].append(layer)
            self._writers |= dict.fromkeys(outputs, layer)
        elif outputs and self._keeps_channels(node, [*inputs, *outputs]):
            for tensor in inputs:
                if self._root(tensor) != self._root(result):
                    self._parents[self._root(tensor)] = self._root(result)
        else:
            self._pinned.update(inputs, outputs)

    def _keeps_channels(self, node: Node, tensors: list[str]) -> bool:
        """Return whether a scale for each channel passes through a node unchanged."""
        summaries = [summary for tensor in tensors if (summary := self._summary(tensor)) and summary.channels]
        counts = {len(summary.channels.mean) for summary in summaries if summary.channels}
        if len(summaries) < len(tensors) or len(counts) > 1:
            return False
        if node.op in traits.RESHAPES:  # around a pooled vector
            return all(math.prod(summary.shape[1:]) in counts for summary in summaries)
        layouts = {(len(summary.shape), summary.channels.axis) for summary in summaries if summary.channels}
        spec = spec_of(node, self._graph, self._assignment.structure.ops)
        return spec is not None and spec.commutes_with_scale and len(layouts) == 1

    def _fits(self, tensor: str) -> bool:
        """Return whether a tensor may be scaled, and has statistics along the axis that its layers use."""
        summary = self._summary(tensor)
        if tensor in self._pinned or not summary or not summary.channels:
            return False
        writer = self._writers.get(tensor)
        if writer and summary.channels.axis != writer.input_axis and len(summary.shape) != 2:
            return False
        return all(layer.channels_in(summary) for layer in self._readers[tensor])

    def problems(self, by_hand: Mapping[str, Bounds | None]) -> list[Problem]:
        """Return a `Problem` for each group of tensors that the recipe wants equalized, and that can be."""
        groups = defaultdict(list)
        for tensor in self._users:
            groups[self._root(tensor)].append(tensor)
        return [problem for tensors in groups.values() if (problem := self._problem(tensors, by_hand))]

    def _problem(self, tensors: list[str], by_hand: Mapping[str, Bounds | None]) -> Problem | None:
        assignment = self._assignment
        users = [name for tensor in tensors for name in self._users[tensor]]
        settings = settings_of(users, assignment, ("equalize", "symmetric"))
        is_capped = not self._capped.isdisjoint(tensors)
        if not settings.equalize or (is_capped and settings.symmetric) or not all(map(self._fits, tensors)):
            return None

        def reader(layer: Layer) -> Neighbour:
            config, own = assignment.configs[layer.node.name], assignment.choices[layer.node.name].settings
            return Neighbour(layer, config.spec.weight_bits or 8, own.per_channel, own.rounding == "compensated")

        def member(tensor: str) -> Member:
            limits = widened(given, settings.symmetric) if (given := by_hand.get(tensor)) else None
            return Member(
                tensor,
                overlap(useful_range(assignment.structure, tensor), limits or UNBOUNDED),
                limits,
                tuple(map(reader, self._readers[tensor])),
                reader(self._writers[tensor]) if tensor in self._writers else None,
            )

        members = tuple(map(member, tensors))
        is_free = all(
            tensor in assignment.stored and all(assignment.configs[n.name].bits for n in self._graph.readers(tensor))
            for tensor in tensors
        )
        if not is_free and assignment.structure.target.placement == "everywhere":
            return None  # a float Mul would split the NPU's graph
        # A shift passes through no Relu or pool, and would move the zero that a Conv pads with.
        first = members[0]
        writer = self._graph.producers.get(first.tensor) if first.tensor in assignment.stored else None
        is_clamped = writer is not None and assignment.structure.is_clamp(writer)
        may_shift = len(members) == 1 and not is_clamped and not any(r.layer.is_padded for r in first.readers)
        strength = None if settings.equalize is True else float(settings.equalize)
        return Problem(members, strength, settings.symmetric, is_free, may_shift, is_capped)
