"""Moving single nodes to safer precisions, in the order that buys the most accuracy for its cost."""

from collections.abc import Mapping
from typing import NamedTuple

from qbench.evaluation.candidate import Candidate
from qbench.recipe.precisions import PRECISIONS, Precision
from qbench.tuning.sensitivity import Harm
from qbench.tuning.space import Space
from qbench.tuning.trials import Objective

# What a share of the other measure is worth, in shares of the objective. It keeps a search for speed from
# giving up megabytes for microseconds.
_SIDE_WEIGHT = 0.2


class Move(NamedTuple):
    """A change of one node to a safer precision, with its estimated gain and cost."""

    node: str
    precision: Precision
    gain: float  # the harm that it removes
    cost: float  # as a share of the objective
    extra_bytes: int


def rank_moves(
    space: Space,
    candidate: Candidate,
    harms: list[Harm],
    slowdowns: Mapping[str, float],
    objective: Objective,
    room_bytes: float,
) -> list[Move]:
    """Return the possible moves, best gain for their cost first, as far as they fit into `room_bytes`.

    `slowdowns` gives for each node the share by which the model slows if that node runs in float.
    """
    graph, structure = space.structure.graph, space.structure
    ladders = []
    for harm in harms:
        name, precision = harm.name, candidate.nodes[harm.name].precision
        if not harm.samples or precision == "float" or name in space.held:
            continue
        count = sum(
            graph.constants[graph.by_name[name].inputs[w.position]].array.size for w in structure.roles[name].weights
        )
        slowdown = slowdowns.get(name, 0.0)
        steps: list[tuple[Precision, float, float, int]] = []  # and gain, time and bytes
        if PRECISIONS[precision].weight_bits == 4 and count and space.can_move(name, "w8"):
            steps = [
                ("w8", harm.harm * 0.99, slowdown, count // 2),
                ("float", harm.harm * 0.01, 0, 3 * count),
            ]
        elif precision != "w8" and count and space.can_move(name, "w8"):
            steps = [("w8", harm.activations, slowdown, 0), ("float", harm.weights, 0, 3 * count)]
        else:
            steps = [("float", harm.harm, slowdown * (precision != "w8"), 3 * count)]

        ladder: list[Move] = []
        for target, gain, time, extra in steps:
            shares = (time, extra / candidate.size_bytes)[:: 1 if objective == "latency" else -1]
            move = Move(name, target, gain, shares[0] + _SIDE_WEIGHT * shares[1] + 1e-5, extra)
            if ladder and move.gain / move.cost > ladder[-1].gain / ladder[-1].cost:  # the second step is the point
                first = ladder.pop()
                move = Move(name, target, first.gain + gain, first.cost + move.cost, first.extra_bytes + extra)
            ladder.append(move)
        ladders += ladder

    ranked, blocked = [], set()
    for move in sorted(ladders, key=lambda move: -move.gain / move.cost):
        if move.extra_bytes > room_bytes or move.node in blocked:
            blocked.add(move.node)
        else:
            room_bytes -= move.extra_bytes
            ranked.append(move)
    return ranked
