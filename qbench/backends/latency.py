"""Timing models against each other."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qbench.backends.protocol import Runner
from qbench.data.store import Feed
from qbench.support.errors import QbenchError, suggestion
from qbench.support.progress import Job

MIN_ROUNDS, MAX_ROUNDS = 5, 40
_TURN_SECONDS = 0.004  # a fast model runs several times a turn, so that it is timed with warm caches


@dataclass(frozen=True)
class Latency:
    """Two models' run times. `speedup` is the median ratio of interleaved runs, and `quantized_ms` follows from it."""

    float_ms: float
    quantized_ms: float
    speedup: float


def _order(count: int, number: int) -> list[int]:
    """Return the order of the models in a round. It rotates and mirrors, since the last to run has the CPU's cache."""
    sign = -1 if number // (2 * count) % 2 else 1
    order = [sign * (index + number // 2) % count for index in range(count)]
    return order[::-1] if number % 2 else order


def time_interleaved(contenders: Sequence[tuple[Runner, Sequence[Feed]]], seconds: float, job: Job) -> list[Latency]:
    """Time each runner against the first, in turns, so that a busy machine slows them alike."""

    def turn(runner: Runner, feeds: Sequence[Feed], number: int, runs: int) -> float:
        feed = feeds[number % len(feeds)]
        start = time.perf_counter()
        for _ in range(runs):
            runner.run(feed)
        return (time.perf_counter() - start) / runs

    for contender in contenders:
        turn(*contender, 0, 1)  # the first run allocates
    runs = max(1, round(_TURN_SECONDS / min(turn(*contender, 0, 1) for contender in contenders)))
    rounds: list[list[float]] = []
    start = time.perf_counter()
    while len(rounds) < (MAX_ROUNDS if (elapsed := time.perf_counter() - start) < seconds else MIN_ROUNDS):
        job.report("Timing", min(int(100 * max(elapsed / seconds, len(rounds) / MAX_ROUNDS)), 99), 100)
        found = {index: turn(*contenders[index], len(rounds), runs) for index in _order(len(contenders), len(rounds))}
        rounds.append([found[index] for index in sorted(found)])
    times = 1000 * np.array(rounds)
    speedups = np.median(times[:, :1] / times, axis=0)
    float_ms = float(np.median(times[:, 0]))
    return [Latency(float_ms, float_ms / speedup, speedup) for speedup in speedups[1:].tolist()]


def resized(feed: Feed, batch_size: int | None, shapes: Mapping[str, Sequence[int]]) -> Feed:
    """Repeat or crop a sample along each axis, to the size at which the model is to be timed."""
    for name in shapes:
        if name not in feed:
            raise QbenchError(f"The model has no input {name!r} to time at a shape.{suggestion(name, feed)}")
    result = {}
    for name, array in feed.items():
        shape = list(shapes.get(name, array.shape))
        if len(shape) != array.ndim:
            raise QbenchError(f"Input {name!r} has {array.ndim} axes, so it cannot be timed at {shape}.")
        if batch_size and shape:
            shape[0] = batch_size
        for axis, size in enumerate(shape):
            if size != array.shape[axis]:
                array = array.take(np.arange(size), axis=axis, mode="wrap")
        result[name] = array
    return result
