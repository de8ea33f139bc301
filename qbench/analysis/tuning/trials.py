"""The recipes that a search has measured, and which of them is best."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from qbench.analysis.comparison import Comparison, accuracy
from qbench.analysis.evaluator import Evaluator
from qbench.analysis.intervals import Interval
from qbench.analysis.verdict import Limit, accuracy_limits, default_limits
from qbench.quantization.recipe import Budget, Recipe
from qbench.runtime.latency import Latency
from qbench.support.progress import Job

Objective = Literal["latency", "size"]

SAME_SPEED = 0.96  # timings on a busy machine cannot tell closer ones apart
SAME_SIZE = 1.03
NOT_SLOWER = 0.95
_FIRST_EXAMPLES = 48
_TIMING_SECONDS = 0.6  # for each model
# A few hundred samples cannot resolve a drop of one point, so KL stands guard: image and text classifiers
# lose up to about a quarter of their KL in top-1.
_DROP_PER_KL = 0.25
_MIN_GUARD_KL = 0.003


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    label: str
    comparison: Comparison  # on the search samples
    load: Interval  # the worst accuracy figure as a share of its limit
    latency: Latency | None = None

    @property
    def size_bytes(self) -> int:
        return self.comparison.size_bytes

    @property
    def speedup(self) -> float:
        return self.latency.speedup if self.latency else 0


class Trials:
    def __init__(
        self,
        evaluator: Evaluator,
        budget: Budget | None,
        objective: Objective,
        on_trial: Callable[[Trial], None],
    ) -> None:
        self.evaluator, self.objective, self._on_trial = evaluator, objective, on_trial
        self.max_bytes = budget.max_size_mb * 1e6 if budget and budget.max_size_mb else math.inf
        self._budget = budget
        self.all: dict[Recipe, Trial] = {}
        self._latencies: dict[object, Latency] = {}

    def _load(self, comparison: Comparison) -> Interval:
        budget = self._budget
        loads = [limit.load for limit in accuracy_limits(comparison, budget)]
        if budget and budget.max_drop is not None and comparison.measure and comparison.measure.is_share:
            loads[0] = Interval(loads[0].value, loads[0].low, loads[0].value)
            if comparison.kl_interval:
                loads.append(
                    Limit("KL", comparison.kl_interval, max(budget.max_drop / _DROP_PER_KL, _MIN_GUARD_KL)).load
                )
        # The margin is about two standard errors. A handful of samples, or one odd one, would ask for far more.
        loads = [Interval(v, low, min(high, v + 1.5 * (v - low), v + max(v, 0.1))) for v, low, high in loads]
        worst = (max((math.inf if math.isnan(x) else x for x in ends), default=0) for ends in zip(*loads, strict=True))
        return Interval(*worst) if loads else Interval(0, 0, 0)

    def fits(self, trial: Trial) -> bool:
        """With the whole interval inside the budget, so that the confirming samples are likely to agree."""
        return trial.load.high <= 1 and trial.size_bytes <= self.max_bytes

    def measure(self, recipe: Recipe, label: str, job: Job) -> Trial:
        """Score on more and more of the search samples, until it is clear which side of the budget it is on."""
        if recipe not in self.all:
            samples = self.evaluator.splits.search
            candidate = self.evaluator.candidate(recipe, job)
            count = max(2, _FIRST_EXAMPLES * len(samples) // samples.examples)
            while True:
                comparison = self.evaluator.compare(candidate, samples, job, feeds=count)
                load = self._load(comparison)
                if count >= len(samples) or load.high < 0.5 or (load.low > 1.5 and load.value > 3):
                    break
                count *= 2
            self.all[recipe] = Trial(recipe, label, replace(comparison, total=comparison.samples), load)
            self._record(recipe, self.speeds([recipe], job)[0])
        return self.all[recipe]

    def _record(self, recipe: Recipe, latency: Latency) -> None:
        self.all[recipe] = replace(self.all[recipe], latency=latency)
        self._on_trial(self.all[recipe])

    def speeds(
        self, recipes: list[Recipe], job: Job, seconds: float = _TIMING_SECONDS, again: bool = False
    ) -> list[Latency]:
        """Recipes that differ only in their numbers run alike, and are timed once."""
        candidates = [self.evaluator.candidate(recipe, job) for recipe in recipes]
        keys = [tuple(node.op for node in candidate.graph.by_name.values()) for candidate in candidates]
        untimed = {key: c for key, c in zip(keys, candidates, strict=True) if again or key not in self._latencies}
        if untimed:
            timed = self.evaluator.stopwatch.time(
                list(untimed.values()), recipes[0].timing, seconds * (len(untimed) + 1), job
            )
            self._latencies |= zip(untimed, timed, strict=True)
        return [self._latencies[key] for key in keys]

    def retime(self, trials: Iterable[Trial], job: Job) -> None:
        """Time the finalists against each other, for longer."""
        recipes = [trial.recipe for trial in trials]
        for recipe, latency in zip(recipes, self.speeds(recipes, job, 2 * _TIMING_SECONDS, again=True), strict=True):
            self._record(recipe, latency)

    def best(self) -> Trial | None:
        """The best that fits or, if none does, the nearest."""
        trials = list(self.all.values())
        fitting = list(filter(self.fits, trials))
        if not fitting:
            return min(trials, key=lambda t: (max(t.size_bytes, self.max_bytes), t.load.value), default=None)

        def fastest(among: list[Trial]) -> list[Trial]:
            top = max(trial.speedup for trial in among)
            floor = max(top * SAME_SPEED, min(top, NOT_SLOWER + 0.02))
            return [trial for trial in among if trial.speedup >= floor]

        def smallest(among: list[Trial]) -> list[Trial]:
            return [t for t in among if t.size_bytes <= SAME_SIZE * min(trial.size_bytes for trial in among)]

        finalists = smallest(fastest(fitting)) if self.objective == "latency" else fastest(smallest(fitting))
        return min(finalists, key=self._paired_load(finalists))

    def _paired_load(self, trials: list[Trial]) -> Callable[[Trial], float]:
        """Trials stop after different numbers of samples, so they are ranked on those that all have seen."""
        count = min(len(trial.comparison.scores) for trial in trials)

        def load(trial: Trial) -> float:
            comparison = replace(trial.comparison, **accuracy(trial.comparison.scores[:count], self.evaluator.scorer))
            return max((limit.load.value for limit in default_limits(comparison)), default=0)

        return load

    def most_accurate(self, trials: list[Trial]) -> Trial:
        return min(trials, key=self._paired_load(trials))

    def could_win(self, speedup: float, size_bytes: int) -> bool:
        """Whether a model like this would be in the running, were it within the budget."""
        best = self.best()
        if best is None or not self.fits(best):
            return True
        if self.objective == "size":
            is_as_small = size_bytes <= SAME_SIZE * best.size_bytes
            return size_bytes * SAME_SIZE < best.size_bytes or (is_as_small and speedup >= SAME_SPEED * best.speedup)
        return speedup >= SAME_SPEED * best.speedup
