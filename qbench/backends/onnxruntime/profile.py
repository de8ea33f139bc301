"""How long each node takes, from ONNX Runtime's profiler."""

import json
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from qbench.backends.onnxruntime.session import OrtSession, SessionConfig
from qbench.backends.onnxruntime.tags import TAG, tagged
from qbench.data.store import Feed
from qbench.graph.graph import Graph
from qbench.support.files import scratch_folder

_RUNS = 5


def node_times(graph: Graph, feeds: Sequence[Feed], config: SessionConfig) -> dict[str, float]:
    """Return the median milliseconds of each float model's node in a run. Conversions count for the node they serve."""
    nodes = list(graph.by_name.values())
    with scratch_folder() as folder:
        runner = OrtSession(tagged(graph), config, profile_prefix=folder / "profile")
        for run in range(_RUNS + 1):
            runner.run(feeds[run % len(feeds)])
        events = json.loads(runner.end_profile().read_bytes())

    runs: list[dict[str, float]] = [defaultdict(float)]
    owner = nodes[0] if nodes else None
    for event in events:
        if event["name"] == "model_run":
            runs.append(defaultdict(float))
        elif event["name"].endswith("_kernel_time") and owner:
            # What ONNX Runtime adds itself, such as a change of layout, has no tag and goes with the node before.
            match = TAG.search(event["name"])
            owner = nodes[int(match[1])] if match else owner
            if not owner.bodies:
                runs[-1][owner.origin or owner.name] += event["dur"] / 1000
    timed = runs[1:-1]  # the first run allocates
    return {name: float(np.median([run[name] for run in timed])) for name in {name for run in timed for name in run}}
