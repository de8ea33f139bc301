"""The recipes that a search has measured, and which of them is best."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from qbench.backends.latency import Latency
from qbench.evaluation.accuracy import accuracy
from qbench.evaluation.comparison import Comparison
from qbench.evaluation.evaluator import Evaluator
from qbench.evaluation.limits import Limit
from qbench.evaluation.scoring import Scores
from qbench.metrics.intervals import Interval
from qbench.recipe.recipe import Budget, Recipe
from qbench.support.progress import Job

Objective = Literal["latency", "size"]

SAME_SPEED = 0.96  # timings on a busy machine cannot tell closer ones apart
NEARLY_AS_FAST, MUCH_MORE_ACCURATE = 0.92, 6  # a few percent of speed are worth a sixth of the error
SAME_SIZE = 1.03
SAME_ERROR = 1.15  # a few dozen samples cannot tell closer ones apart
NOT_SLOWER = 0.95
_ADDS_NOTHING = 1.005  # to a file's size, as the text of a longer recipe does
_FIRST_EXAMPLES = 48
_TIMING_SECONDS = 0.6  # for each model
# A few hundred samples cannot resolve a drop of one point, so KL stands guard: image and text classifiers
# lose up to about a quarter of their KL in top-1.
_DROP_PER_KL = 0.25
_MIN_GUARD_KL = 0.003


class Trial(NamedTuple):
    """A recipe with its measured figures, from a search or from an edit. A search may stop scoring it early."""

    recipe: Recipe
    label: str
    comparison: Comparison  # on the search samples
    latency: Latency | None = None
    by_search: bool = False
    share_of_limit: Interval = Interval(0, 0, 0)  # of the worst accuracy figure, as the search judged it

    @property
    def size_bytes(self) -> int:
        return self.comparison.size_bytes

    @property
    def speedup(self) -> float:
        return self.latency.speedup if self.latency else 0


class Trials:
    """Measures recipes for one search, keeps their trials, and picks the best for the objective."""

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

    def _limits(self, comparison: Comparison) -> list[Limit]:
        """Return the verdict's accuracy limits, with noisy ones replaced by a KL limit that a search can steer by."""
        budget, limits = self._budget, []
        # A score such as top-1 moves in steps, by luck. An error such as RMSE follows the rounding smoothly.
        is_noisy = (
            bool(comparison.measure and comparison.measure.higher_is_better) or not comparison.is_metric_informative
        )
        for limit in comparison.accuracy_limits:
            value, low, _ = limit.figure
            if limit.check == "metric" and limit.unit == " points":
                limit = limit._replace(figure=Interval(value, low, value))
            if not (is_noisy and limit.finding == "met"):
                limits.append(limit)
        is_share = bool(comparison.measure and comparison.measure.is_share)
        if budget and budget.max_drop is not None and is_share and comparison.kl_interval:
            bound = max(budget.max_drop / _DROP_PER_KL, _MIN_GUARD_KL)
            limits.append(Limit("KL", comparison.kl_interval, bound, "", "kl", comparison.judged_by_kl))
        return limits

    def _share_of_limit(self, comparison: Comparison) -> Interval:
        """Return the worst accuracy figure as a share of its limit, with a capped safety margin as its upper end."""
        shares = [limit.share_of_limit for limit in self._limits(comparison)]
        # The margin is about two standard errors. A handful of samples, or one odd one, would ask for far more.
        shares = [Interval(v, low, min(high, v + 1.5 * (v - low), v + max(v, 0.1))) for v, low, high in shares]
        worst = (max((math.inf if math.isnan(x) else x for x in ends), default=0) for ends in zip(*shares, strict=True))
        return Interval(*worst) if shares else Interval(0, 0, 0)

    def is_held_back_by_kl(self, trial: Trial) -> bool:
        """Return whether a trial's worst limit is a KL or metric limit on the task's own class scores."""
        worst = max(self._limits(trial.comparison), key=lambda limit: limit.share_of_limit.value, default=None)
        scores = trial.comparison.judged_by_kl
        return bool(scores and worst and worst.check in ("kl", "metric") and worst.outputs == scores)

    def fits(self, trial: Trial) -> bool:
        """Return whether a trial meets the budget with its whole interval, so that confirmation is likely to agree."""
        return trial.share_of_limit.high <= 1 and trial.size_bytes <= self.max_bytes

    def measure(self, recipe: Recipe, label: str, job: Job) -> Trial:
        """Time a recipe, and score it on more and more samples until it is clear whether it meets the budget."""
        if recipe not in self.all:
            samples = self.evaluator.baseline.splits.search
            candidate = self.evaluator.candidate(recipe, job)
            count = max(2, _FIRST_EXAMPLES * len(samples) // samples.examples)
            while True:
                comparison = self.evaluator.compare(candidate, samples, job, feeds=count)
                share = self._share_of_limit(comparison)
                if count >= len(samples) or share.high < 0.5 or (share.low > 1.5 and share.value > 3):
                    break
                count *= 2
            comparison = replace(comparison, total=comparison.samples)
            self.all[recipe] = Trial(recipe, label, comparison, by_search=True, share_of_limit=share)
            self._record(recipe, self.speeds([recipe], job)[0])
        return self.all[recipe]

    def _record(self, recipe: Recipe, latency: Latency) -> None:
        self.all[recipe] = self.all[recipe]._replace(latency=latency)
        self._on_trial(self.all[recipe])

    def speeds(
        self, recipes: list[Recipe], job: Job, seconds: float = _TIMING_SECONDS, again: bool = False
    ) -> list[Latency]:
        """Return each recipe's latency. Recipes that give the same operators are timed only once, unless `again`."""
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
        """Time trials against each other for longer, and update their latencies."""
        recipes = [trial.recipe for trial in trials]
        for recipe, latency in zip(recipes, self.speeds(recipes, job, 2 * _TIMING_SECONDS, again=True), strict=True):
            self._record(recipe, latency)

    def best(self) -> Trial | None:
        """Return the best trial within the budget or, if there is none, the one nearest to it."""
        trials = list(self.all.values())
        fitting = list(filter(self.fits, trials))
        if not fitting:
            return min(trials, key=lambda t: (max(t.size_bytes, self.max_bytes), t.share_of_limit.value), default=None)

        def fastest(among: list[Trial]) -> list[Trial]:
            top = max(trial.speedup for trial in among)
            same, near = (max(top * share, min(top, NOT_SLOWER + 0.02)) for share in (SAME_SPEED, NEARLY_AS_FAST))
            among = [trial for trial in among if trial.speedup >= near]
            errors = self.errors(among)
            least = min(error for trial, error in zip(among, errors, strict=True) if trial.speedup >= same)
            pairs = zip(among, errors, strict=True)
            return [trial for trial, error in pairs if trial.speedup >= same or error * MUCH_MORE_ACCURATE <= least]

        def smallest(among: list[Trial]) -> list[Trial]:
            return [t for t in among if t.size_bytes <= SAME_SIZE * min(trial.size_bytes for trial in among)]

        finalists = smallest(fastest(fitting)) if self.objective == "latency" else fastest(smallest(fitting))
        return self.most_accurate(finalists)

    def errors(self, trials: list[Trial]) -> list[float]:
        """Return one error figure for each trial: the geometric mean of its worst KL, SQNR and centred SQNR shares.

        KL alone would not do, since it hardly sees the error on samples that the model is sure of. Trials stop after
        different numbers of samples, so the figures that are kept by sample come from those that all have seen.
        """
        count = min(len(trial.comparison.scores) for trial in trials)

        def error(comparison: Comparison) -> float:
            shared = accuracy(Scores(comparison.scores[:count]), self.evaluator.baseline.scorer, comparison.ignored)
            limits = [*shared["measured"], *(limit for limit in comparison.measured if limit.check == "variation")]
            limits = [limit for limit in limits if math.isfinite(limit.bound)]
            kinds = {limit.check for limit in limits} & {"kl", "sqnr", "variation"} or {"decisions"}
            worst = (max((limit.severity for limit in limits if limit.check == kind), default=0) for kind in kinds)
            return statistics.geometric_mean(min(max(share, 1e-9), 1e9) for share in worst)

        return [error(trial.comparison) for trial in trials]

    def most_accurate(self, trials: list[Trial]) -> Trial:
        """Return the trial with the least error. Among those with about the same error, prefer the smaller file."""
        errors = self.errors(trials)
        order = sorted(range(len(trials)), key=errors.__getitem__)
        best = [trials[index] for index in order if errors[index] <= SAME_ERROR * min(errors)]
        return next(t for t in best if t.size_bytes <= _ADDS_NOTHING * min(trial.size_bytes for trial in best))

    def could_win(self, speedup: float, size_bytes: int) -> bool:
        """Return whether a model of this speed and size could beat the best trial, if it met the budget."""
        best = self.best()
        if best is None or not self.fits(best):
            return True
        if self.objective == "size":
            is_as_small = size_bytes <= SAME_SIZE * best.size_bytes
            return size_bytes * SAME_SIZE < best.size_bytes or (is_as_small and speedup >= SAME_SPEED * best.speedup)
        return speedup >= SAME_SPEED * best.speedup
