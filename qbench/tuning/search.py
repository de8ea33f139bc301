"""The search: time each precision, repair the promising ones, and move nodes out of them only as needed."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qbench.evaluation.comparison import Comparison
from qbench.evaluation.evaluator import Evaluator
from qbench.evaluation.feasibility import check_recipe
from qbench.recipe.precisions import PRECISIONS, Precision
from qbench.recipe.recipe import Budget, Recipe
from qbench.support.errors import QbenchError
from qbench.support.progress import Cancelled, Job
from qbench.tuning.moves import Move, rank_moves
from qbench.tuning.sensitivity import sensitivity
from qbench.tuning.shapes import shape_deciders
from qbench.tuning.space import Space
from qbench.tuning.trials import NOT_SLOWER, Objective, Trial, Trials

DEFAULT_TIME_LIMIT_S = 240.0
_MAX_BISECTIONS = 5
_WORTH_A_TRIAL = 0.015  # the least gain, as a share of the objective, for which bisection goes on


@dataclass(frozen=True)
class Tuning:
    """The result of a search: the chosen recipe, its figures, and every trial that was measured."""

    recipe: Recipe
    comparison: Comparison  # on the confirming samples, unless the search was interrupted
    trials: tuple[Trial, ...]  # the trade-off curve that the search passed through
    label: str
    stopped: str = ""  # why the search ended early, if it did
    was_interrupted: bool = False

    @property
    def met(self) -> bool:
        """Whether the chosen recipe's verdict is anything but `missed`."""
        return not self.comparison.verdict.missed

    def __repr__(self) -> str:
        outcome = "Chose" if self.met else "Budget missed. The nearest is"
        heading = f"{outcome} {self.label}, of {len(self.trials)} recipes tried. {self.stopped}"
        return f"{heading.rstrip()}\n{self.comparison}"


class _Family(NamedTuple):
    """A starting point of the search: one precision for the whole model, its methods, and any per-node overrides."""

    label: str
    settings: Mapping[str, Any]
    moves: Mapping[str, Precision] = {}

    def plus(self, label: str, **settings: Any) -> "_Family":
        """Return this family with more settings, and a label that names them."""
        return _Family(f"{self.label}, {label}", {**self.settings, **settings}, self.moves)


class _Search:
    """The steps of one search. They record what they measure in `trials`."""

    def __init__(self, space: Space, trials: Trials, job: Job) -> None:
        self._space, self._trials, self._evaluator, self._job = space, trials, trials.evaluator, job
        self._work = self._evaluator.baseline.work(job)

    def _recipe(self, family: _Family) -> Recipe:
        return self._space.recipe(family.settings, family.moves)

    def _measure(self, family: _Family) -> Trial:
        return self._trials.measure(self._recipe(family), family.label, self._job)

    def _size(self, family: _Family) -> int:
        return self._evaluator.candidate(self._recipe(family), self._job).size_bytes

    def measure_start(self, recipe: Recipe) -> None:
        """Measure the recipe that the search starts from, so that stopping early never leaves a worse one."""
        labels = {self._recipe(family): family.label for family in self._families()}
        self._trials.measure(recipe, labels.get(recipe, "the recipe as it was"), self._job)

    def measure_safe_choices(self) -> None:
        """Try 8-bit weight-only recipes, which need no search, until one is good enough to offer after a timeout."""
        trials, safe = self._trials, self._families()[-1]
        for family in (safe, safe.plus("compensated", rounding="compensated")):
            if not any(trials.fits(trial) and trial.speedup >= NOT_SLOWER for trial in trials.all.values()):
                self._measure(family)

    def run(self) -> None:
        """Rank the precisions by the objective, repair those that could win, and time the finalists."""
        trials = self._trials
        self._measure(self._families()[0])
        families = self._families()  # which that trial may have changed
        self._measure(families[-1])  # so that an interrupt has a safe one to offer
        speeds = [latency.speedup for latency in trials.speeds([self._recipe(f) for f in families], self._job)]
        ranked = list(zip(families, speeds, strict=True))
        if len(families) > 1 and speeds[0] < 1.5 and (mixed := self._only_where_faster(families[0])):
            ranked.append((mixed, trials.speeds([self._recipe(mixed)], self._job)[0].speedup))
        ranked.sort(key=lambda item: -item[1] if trials.objective == "latency" else self._size(item[0]))

        short, repaired = [], []
        for family, speedup in ranked:
            is_small_enough = self._size(family) <= trials.max_bytes or family is min(families, key=self._size)
            if is_small_enough and trials.could_win(speedup, self._size(family)):
                short += self._repair(family)
                repaired.append(family)
        for family, trial in short:
            if trial.size_bytes <= trials.max_bytes and trials.could_win(trial.speedup, trial.size_bytes):
                self._move_nodes(family, trial)

        self._time_finalists()
        # The longer timing may put a precision ahead that had seemed too slow to be worth repairing.
        best = trials.best()
        for family, _ in ranked:
            if best and self._recipe(family) == best.recipe and family not in repaired:
                self._repair(family)
                self._time_finalists()

    def _time_finalists(self) -> None:
        trials, best = self._trials, self._trials.best()
        rivals = [t for t in trials.all.values() if best and trials.fits(t) and t.speedup >= 0.88 * best.speedup]
        if len(rivals) > 1:
            trials.retime(rivals, self._job)

    def _families(self) -> list[_Family]:
        """Return a family for each precision worth trying, the target's default first and the safest last."""
        space, target = self._space, self._space.structure.target
        free = [name for name, role in space.structure.roles.items() if role.weights and name not in space.held]
        if not free:
            return [_Family("the precisions as set", {})]
        precisions: list[Precision] = [target.default_precision]
        # Timings here say nothing of another runtime, so there the target's own precision is kept.
        if not target.is_simulated:
            matrices = sum(self._work.get(name, 0) for name in free if space.can_move(name, "dynamic"))
            precisions += ["dynamic"] * (matrices > 0.1 * sum(self._work.values()))
        if self._trials.objective == "size" or self._size(_Family("", {})) > self._trials.max_bytes:
            precisions.append("w4")
        precisions += ["w8"] * (not target.is_simulated)
        moves, label = self._shape_moves(), ""
        if moves and not moves.keys() >= set(free):
            label = " (float for the layers that decide shapes)"
        families = [_Family(name + label, {"precision": name}, moves if label else {}) for name in precisions]
        return [family for family in families if space.allows(self._recipe(family))]

    def _shape_moves(self) -> dict[str, Precision]:
        """Return float overrides for the layers that decide output shapes, if any trial has changed such a shape."""
        measured = (limit for trial in self._trials.all.values() for limit in trial.comparison.measured)
        if not any(limit.check == "shape" for limit in measured):
            return {}
        roles = self._space.structure.roles
        deciders = shape_deciders(self._space.structure.graph) - self._space.held
        return {name: "float" for name in sorted(deciders) if roles[name].weights}

    def _slowdowns(self, recipe: Recipe) -> dict[str, float]:
        """Return for each node the share by which the model slows if that node runs in float. It may be negative."""
        evaluator = self._evaluator
        floats = self._space.recipe({"precision": "float"})
        here, there = (evaluator.stopwatch.node_times(evaluator.candidate(r, self._job)) for r in (recipe, floats))
        total, shares = max(sum(here.values()), 1e-6), {}
        for name in evaluator.baseline.graph.by_name:
            add = self._space.structure.bias_adds.get(name)
            parts = (name, add.name) if add else (name,)
            shares[name] = sum(there.get(part, 0) - here.get(part, 0) for part in parts) / total
        return shares

    def _only_where_faster(self, family: _Family) -> _Family | None:
        """Return a family with integer kernels only in the layers that they speed up, or None if all or none gain."""
        if self._space.structure.target.is_simulated:
            return None
        slowdowns = self._slowdowns(self._recipe(family))
        layers = [name for name in self._work if self._space.can_move(name, "w8") and name not in family.moves]
        # An island's own conversions are timed with it, but not the layouts that it breaks for its neighbours.
        moves: dict[str, Precision] = {name: "w8" for name in layers if slowdowns[name] < 0.1 / len(layers)}
        if not 0 < len(moves) < len(layers):
            return None
        return _Family(f"{family.label} where it is faster", family.settings, {**family.moves, **moves})

    def _repair(self, family: _Family) -> list[tuple[_Family, Trial]]:
        """Try GPTQ, equalization and MSE ranges on a family. If none meets the budget, return the best attempt."""
        trials = self._trials
        configs = self._evaluator.baseline.planner.outline(self._recipe(family)).configs.values()
        precisions = {config.precision for config in configs}
        has_four_bits = any(PRECISIONS[precision].weight_bits == 4 for precision in precisions)
        has_ranges = any(PRECISIONS[precision].activation_bits for precision in precisions)

        rounded = family.plus(
            "compensated", rounding="compensated", **({"weight_range": "mse"} if has_four_bits else {})
        )
        attempts = [(rounded, self._measure(rounded))]
        if has_ranges or "dynamic" in precisions:
            equalized = rounded.plus("equalized", equalize=True)
            attempts.append((equalized, self._measure(equalized)))

        def leader() -> tuple[_Family, Trial]:
            best = trials.most_accurate([trial for _, trial in attempts])
            return next(attempt for attempt in attempts if attempt[1] is best)

        if has_ranges:
            clipped = leader()[0].plus("MSE ranges", range_method="mse")
            attempts.append((clipped, self._measure(clipped)))
        return [] if any(trials.fits(trial) for _, trial in attempts) else [leader()]

    def _move_nodes(self, family: _Family, start: Trial) -> None:
        """Bisect for the fewest nodes that must move to a safer precision for the budget to be met."""
        trials, evaluator = self._trials, self._evaluator
        if all(name in self._space.held for name in self._work):
            return
        harms = sensitivity(evaluator, start.recipe, self._job, by_kl=trials.is_held_back_by_kl(start))
        # A profile is noisy, and misses what a float island costs its neighbours, so work sets a floor.
        floor = max(start.speedup - 1, 0.1) / 2 / max(sum(self._work.values()), 1)
        measured = self._slowdowns(start.recipe)
        slowdowns = {name: max(share, floor * self._work.get(name, 0), 1e-3) for name, share in measured.items()}
        candidate = evaluator.candidate(start.recipe, self._job)
        moves = rank_moves(
            self._space, candidate, harms, slowdowns, trials.objective, trials.max_bytes - start.size_bytes
        )
        total = sum(harm.harm for harm in harms if candidate.nodes[harm.name].precision != "float")
        left = np.nan_to_num(total - np.cumsum([0, *(move.gain for move in moves)]), nan=0).clip(0)
        costs = np.cumsum([0, *(move.cost for move in moves)])

        failing, passing, last, at = 0, len(moves) + 1, start, 0
        for attempt in range(_MAX_BISECTIONS + 1):
            if passing - failing <= 1 or (passing <= len(moves) and costs[passing] - costs[failing] < _WORTH_A_TRIAL):
                return
            # Harms roughly add up, so the last measurement says how much may be left.
            allowed = (
                left[at] * 0.95 / max(last.share_of_limit.high, 1e-9) if math.isfinite(last.share_of_limit.high) else 0
            )
            at = int(np.clip((left > allowed).sum(), failing + 1, passing - 1))
            if attempt > 1 and passing <= len(moves):
                at = (failing + passing) // 2
            elif attempt > 1:
                at = len(moves) if attempt == _MAX_BISECTIONS else max(at, failing + (passing - failing) // 3)
            last = self._measure(_moved(family, moves[:at]))
            if trials.fits(last):
                passing = at
            elif not trials.could_win(last.speedup, last.size_bytes):
                return
            else:
                failing = at


def _moved(family: _Family, moves: list[Move]) -> _Family:
    precisions = {move.node: move.precision for move in moves}
    counts = Counter(precisions.values())
    label = " and ".join(f"{count} in {precision}" for precision, count in counts.items())
    return _Family(f"{family.label}, {label}", family.settings, {**family.moves, **precisions})


def tune(
    evaluator: Evaluator,
    recipe: Recipe,
    budget: Budget | None,
    objective: Objective,
    time_limit_s: float | None,
    job: Job,
    on_trial: Callable[[Trial], None],
    confirm: bool = True,
) -> Tuning:
    """Search for the fastest or smallest recipe within a budget, starting from `recipe` as the first trial.

    If the job is cancelled, the result is the best trial so far, without confirmation on held-out samples.
    """
    if objective not in ("latency", "size"):
        raise QbenchError(f"minimize must be 'latency' or 'size', not {objective!r}.")
    time_limit_s = math.inf if time_limit_s is None else time_limit_s
    if not isinstance(time_limit_s, int | float) or not time_limit_s > 0:
        raise QbenchError(f"time_limit_s must be positive, not {time_limit_s!r}.")
    space = Space(recipe.replace(budget=budget), evaluator.baseline.planner)
    check_recipe(space.base, evaluator.baseline)
    trials = Trials(evaluator, budget, objective, on_trial)
    limited, stopped = job.limited(time_limit_s), ""
    try:
        unlimited = _Search(space, trials, job)
        unlimited.measure_start(recipe.replace(budget=budget))
        try:
            _Search(space, trials, limited).run()
        except Cancelled:
            job.check()
            stopped = f"The search was cut short by its time limit of {time_limit_s:g} s."
            unlimited.measure_safe_choices()
        best = trials.best()
        assert best
        candidate, comparison = evaluator.candidate(best.recipe, job), best.comparison
        if confirm:
            comparison = evaluator.compare_whole(candidate, candidate.graph, evaluator.baseline.splits.confirm, job)
    except Cancelled:
        if (interrupted := trials.best()) is None:
            raise
        best, comparison = interrupted, interrupted.comparison
        stopped = "The search was interrupted, so these figures are from the samples it searched on."
    comparison = replace(comparison, known_latency=best.latency)
    return Tuning(best.recipe, comparison, tuple(trials.all.values()), best.label, stopped, job.cancelled)
