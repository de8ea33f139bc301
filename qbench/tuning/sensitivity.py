"""The harm that each node does when it alone is quantized.

Leaving one node out would say nothing while several each ruin the model. Every trial starts from the
cached float values before its node, and only the worst nodes go on to more samples.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from qbench.backends.partitions.partitioner import PartitionMode
from qbench.data.store import SampleStore
from qbench.evaluation import runs
from qbench.evaluation.evaluator import Evaluator
from qbench.evaluation.scoring import Score, Scorer, Scores
from qbench.graph.graph import Graph
from qbench.graph.passes.opset import raise_opset
from qbench.metrics.task import Outputs
from qbench.quantization.assignment import BY_HAND
from qbench.quantization.checks import needed_opset
from qbench.quantization.integer_io import IntegerIO
from qbench.recipe.precisions import Precision
from qbench.recipe.recipe import Recipe, Rule
from qbench.recipe.selection import ignored_outputs
from qbench.support.cache import Array
from qbench.support.progress import Job
from qbench.support.threads import ordered_map

MAX_EXAMPLES = 64
# The share of those examples in each round, and the share and least number of nodes that get them.
_ROUNDS = ((1 / 16, 1, 0), (3 / 16, 0.3, 11), (1 / 2, 0.1, 7))
_FEEDS_AT_ONCE = 4  # of one trial, on one core
_FULLY_SCORED = 5  # this many of the worst nodes always get the last round's samples
_FLOAT = Rule(pattern="*", settings={"precision": "float"})


class Harm(NamedTuple):
    """The error that quantizing one node alone causes at the model's outputs.

    It is a KL divergence for a model that only predicts classes, and otherwise noise over signal power on the worst
    output.
    """

    name: str
    op: str
    harm: float
    weights: float  # what would remain with float activations
    activations: float  # the rest
    samples: int  # 0 for a node that rounds nothing of its own
    precision: str = "float"  # that the node was tried in
    avoided: bool = False  # whether the recipe has the node in float, where it does no harm


@dataclass(eq=False)
class _NodeTrial:
    """One node quantized alone at one precision, with the scores gathered so far."""

    nodes: tuple[str, ...]  # the node, and the bias and clamp that are a part of it
    precision: Precision
    scores: list[Score] = field(default_factory=list)


def _uncertainties(scorer: Scorer, samples: SampleStore, _: int) -> Iterator[float]:
    """Yield for each sample how unsure the float model is, as the Gini impurity of its class probabilities."""
    predictions = scorer.task.predictions
    assert predictions

    def uncertainty(index: int) -> float:
        logits = predictions.logits(predictions.scores(scorer.reference(samples, index)))
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        impurity = 1 - np.einsum("bpc,bpc->bp", weights, weights) / weights.sum(-1) ** 2
        return float(impurity.sum() / max(impurity.shape[1], 1)) + 1e-6

    return ordered_map(uncertainty, range(len(samples)))


def _float_scores(scorer: Scorer, samples: SampleStore, _: int) -> Iterator[Score]:
    return ordered_map(
        lambda index: scorer.score(samples, index, scorer.reference(samples, index)), range(len(samples))
    )


def _score_trial(
    base: runs.Partitioned, scorer: Scorer, signals: Mapping[str, Array], part: tuple[Graph, SampleStore]
) -> list[Score]:
    """Score a graph with one quantized node on some samples, starting from the float model's cached activations.

    `signals` holds each column's variance in the float model. An output that has it adds a row to `power`.

    A trial has too few samples to show that variation itself, and there are too many trials to keep every column.
    """
    graph, samples = part

    def score(index: int, outputs: Outputs) -> Score:
        full = scorer.score(samples, index, outputs, by_column=bool(signals))
        sums = (full.columns.get(name, np.zeros((4, 1))) for name in signals)
        rows = [(own[0].sum(), (own[3] / signal).sum()) for own, signal in zip(sums, signals.values(), strict=True)]
        return full._replace(power=np.vstack([full.power, *rows]), columns={}, classes={})

    return list(replace(base, graph=graph, base=base.graph).run(samples, score))


def is_ranked_by_kl(scorer: Scorer, ignored: tuple[str, ...]) -> bool:
    """Return whether one output of class scores is all that a model is judged by, beside the classes that it picks."""
    predictions, floats = scorer.task.predictions, [name for name in scorer.float_outputs if name not in ignored]
    return bool(predictions and predictions.is_certain and floats == [predictions.output])


class _HarmStudy:
    """The single-node trials of one sensitivity analysis, and the harms that follow from their scores."""

    def __init__(self, evaluator: Evaluator, recipe: Recipe, job: Job, by_kl: bool | None) -> None:
        baseline = self._baseline = evaluator.baseline
        self._evaluator, self._job = evaluator, job
        self._recipe = recipe.replace(format="qdq", integer_io=False, max_opset=None)
        samples = baseline.splits.search
        samples = samples[: int(np.searchsorted(np.cumsum(samples.batch_sizes), MAX_EXAMPLES)) + 1]
        scorer, ignored = baseline.scorer, ignored_outputs(recipe, baseline.graph.outputs)
        self._by_kl = is_ranked_by_kl(scorer, ignored) if by_kl is None else by_kl
        self._decisions = [
            name for name, output in scorer.outputs.items() if output.is_decision and name not in ignored
        ]
        self._signals = {} if self._by_kl else self._column_signals(samples, ignored)
        self._is_judged = [name not in ignored for name in (*scorer.parts.values(), *self._signals)]

        # KL comes almost wholly from the samples that the model is unsure of, so those go first.
        uncertainties = np.array(samples.batch_sizes, float)
        if self._by_kl:
            found = baseline.workers.over(partial(_uncertainties, scorer), samples, job)
            uncertainties = np.nan_to_num(list(job.track("Running the float model", found, len(samples))), nan=1e-6)
        order = np.argsort(-uncertainties, kind="stable")
        self.samples, self._uncertainties = samples.subset(order), uncertainties[order]
        self.avoided: set[str] = set()
        self.totals, self.weights = self._trials()
        self._float = runs.Partitioned(
            evaluator.preview.executor(job), self._graph(None), IntegerIO(), PartitionMode.ANYWHERE, job
        )

    def _column_signals(self, samples: SampleStore, ignored: tuple[str, ...]) -> dict[str, Array]:
        """Return the float model's variance in each column of each judged output."""
        scorer = self._baseline.scorer
        found = self._baseline.workers.over(partial(_float_scores, scorer), samples, self._job)
        totals = Scores(self._job.track("Running the float model", found, len(samples))).columns
        return {
            name: np.maximum(columns.signals(sums)[1] / np.maximum(sums[0], 1), 1e-60)
            for name, sums in totals.items()
            if (columns := scorer.outputs[name].columns) and name not in ignored
        }

    def _trials(self) -> tuple[dict[str, _NodeTrial], dict[str, _NodeTrial]]:
        """Return each node's trial as the recipe quantizes it, and its trial with only the weights quantized."""
        planner, recipe = self._baseline.planner, self._recipe
        current = planner.plan(recipe, self._job).assignment
        plain = planner.outline(recipe.with_rule(Rule(settings={"precision": "auto"})))
        self._opset = max(needed_opset(current, recipe), needed_opset(plain, recipe))
        totals, weights = {}, {}
        for name in planner.graph.by_name:
            # For a node that the user set to float, this is the harm that they are avoiding.
            assignment = plain if current.configs[name].reason == BY_HAND else current
            config, role = assignment.configs[name], assignment.structure.roles[name]
            if config.precision == "float" or config.fused_into or not role.spec or role.spec.kind == "move":
                continue
            parts = (assignment.structure.bias_adds.get(name), assignment.structure.clamps.get(name))
            fused = [part.name for part in parts if part and assignment.configs[part.name].fused_into == name]
            totals[name] = _NodeTrial((name, *fused), config.precision)
            if assignment is plain:
                self.avoided.add(name)
            if role.weights and config.spec.arithmetic in ("weight_only", "half"):
                weights[name] = totals[name]
            elif role.weights and config.spec.weight_only and "w8" in assignment.structure.target.precisions:
                weights[name] = _NodeTrial((name,), config.spec.weight_only)
        return totals, weights

    def _alone(self, trial: _NodeTrial | None) -> Recipe:
        """Return the recipe with all nodes in float, except for those of the trial."""
        own = [Rule(nodes=trial.nodes, settings={"precision": trial.precision})] if trial else []
        return self._recipe.model_copy(update={"rules": (*self._recipe.rules, _FLOAT, *own)})

    def _graph(self, trial: _NodeTrial | None) -> Graph:
        # At one opset, the partitions before the node are the float model's own.
        return raise_opset(self._evaluator.build(self._alone(trial), self._job.quiet()).graph, self._opset)

    def extend(self, counts: Mapping[_NodeTrial, int], stage: str, on_scores: Callable[[], None]) -> None:
        """Score each trial on further feeds, until it has the number that `counts` gives."""
        parts = [
            (trial, slice(start, min(start + _FEEDS_AT_ONCE, count)))
            for trial, count in counts.items()
            for start in range(len(trial.scores), count, _FEEDS_AT_ONCE)
        ]
        graph_of = lru_cache(1)(self._graph)
        items = ((graph_of(trial), self.samples[part]) for trial, part in parts)
        try_part = partial(_score_trial, self._float, self._baseline.scorer, self._signals)
        results = self._baseline.workers.map(try_part, items, self._job)
        for (trial, _), scores in zip(parts, self._job.track(stage, results, len(parts)), strict=True):
            trial.scores += scores
            on_scores()

    def _noise(self, scores: Sequence[Score]) -> float:
        """Return the worst output's error power over its signal power, or its share of changed decisions."""
        signal, noise = np.sum([score.power for score in scores], axis=0)[self._is_judged].T
        totals = (sum(score.divergences[name].sum(0) for score in scores) for name in self._decisions)
        changed = [1 - equal / max(count, 1) for _, equal, count in map(np.asarray, totals)]
        return float(max([*noise / np.maximum(signal, 1e-300), *changed]))

    def estimate(self, scores: Sequence[Score]) -> float:
        """Estimate a trial's harm on all the samples from its scores on the first few."""
        if not self._by_kl:
            return self._noise(scores)
        rows = np.concatenate([score.divergence for score in scores if score.divergence is not None])
        seen = (rows[:, 0] / np.maximum(rows[:, 2], 1)).sum()
        return float(
            seen * self._uncertainties.sum() / self._uncertainties[: len(scores)].sum() / self.samples.examples
        )

    def priority(self, name: str) -> float:
        """Return a figure that ranks nodes for the next round: KL, which is noisy, times the steadier output noise."""
        scores = self.totals[name].scores
        return self.estimate(scores) * self._noise(scores)

    def harms(self) -> list[Harm]:
        """Return every node's harm from the scores so far, the worst first."""
        found = []
        for name, node in self._baseline.graph.by_name.items():
            if name not in self.totals:
                found.append(Harm(name, node.op, 0.0, 0.0, 0.0, 0))
            elif scores := self.totals[name].scores:
                harm, share = self.estimate(scores), 0.0
                if name in self.weights and (own := self.weights[name].scores):
                    whole = max(self.estimate(scores[: len(own)]), 1e-300)
                    share = min(np.nan_to_num(self.estimate(own) / whole, nan=1), 1)
                by_weights, rest = (harm * part if part else 0.0 for part in (share, 1 - share))
                samples, precision = sum(self.samples.batch_sizes[: len(scores)]), self.totals[name].precision
                found.append(Harm(name, node.op, harm, by_weights, rest, samples, precision, name in self.avoided))
        return sorted(found, key=lambda row: (not row.samples, row.avoided, -row.harm))

    def first(self, ranked: Sequence[str], count: int) -> list[str]:
        """Return the first `count` nodes of a ranking. Nodes already left in float are included but not counted."""
        return list(dict.fromkeys([*ranked[:count], *[name for name in ranked if name not in self.avoided][:count]]))


def sensitivity(
    evaluator: Evaluator,
    recipe: Recipe,
    job: Job,
    on_partial: Callable[[list[Harm]], None] | None = None,
    exhaustive: bool = False,
    by_kl: bool | None = None,
) -> list[Harm]:
    """Return every node's harm, the worst first, and then those that the recipe avoids by leaving nodes in float.

    `exhaustive` tries each node on all the samples.
    `by_kl` says whether harm is the KL of the task's class scores. By default, it is if they are the only output.
    """
    study = _HarmStudy(evaluator, recipe, job, by_kl)

    def run(names: Sequence[str], count: int, stage: str, weights_count: int) -> None:
        counts: dict[_NodeTrial, int] = {}
        for name in names:
            if name in study.weights:
                counts[study.weights[name]] = weights_count
            counts[study.totals[name]] = count  # which may be the same trial
        study.extend(counts, stage, lambda: on_partial(study.harms()) if on_partial else None)

    rounds = ((1, 1, 0),) if exhaustive else _ROUNDS
    names = list(study.totals)
    feeds, examples = len(study.samples), study.samples.examples
    counts = [min(feeds, max(2, round(share * MAX_EXAMPLES * feeds / examples))) for share, _, _ in rounds]
    for number, (count, (_, share, least)) in enumerate(zip(counts, rounds, strict=True)):
        chosen = names
        if number:
            chosen = study.first(sorted(names, key=study.priority, reverse=True), max(least, round(share * len(names))))
        # The weights' share ranks nothing, so it is measured one round behind.
        run(chosen, count, f"Sensitivity, round {number + 1} of {len(rounds)}", counts[max(number - 1, 0)])
    while unsure := [
        h.name for h in study.harms()[:_FULLY_SCORED] if h.samples and len(study.totals[h.name].scores) < counts[-1]
    ]:
        run(unsure, counts[-1], "Sensitivity, last checks", 0)
    return study.harms()
