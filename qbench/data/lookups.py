"""Checking integer inputs against the model's embedding tables, before ONNX Runtime fails on a late sample."""

from collections.abc import Iterator

from qbench.data.preprocessing import TextPreprocessing
from qbench.data.store import SampleStore
from qbench.data.text.tokens import role_of
from qbench.graph.graph import Graph
from qbench.support.errors import QbenchError

_KEEPS_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def _table_sizes(graph: Graph, name: str) -> Iterator[int]:
    """Yield the number of rows of each table that all of an input's values are always looked up in."""
    copies = {name}
    for node in graph.nodes:
        if node.op in _KEEPS_VALUES and node.input(0) in copies:
            copies.update(node.outputs)
        elif node.op == "Gather" and node.input(1) in copies and (table := graph.constant(node.input(0))) is not None:
            yield from table.shape[node.attribute("axis", 0) :][:1]


def _refusal(samples: SampleStore, place: str, name: str, value: int, rows: int) -> QbenchError:
    fault = f"In {place}, input {name!r} holds {value:,}, but the model's table for it has only {rows:,} rows."
    if not isinstance(steps := samples.preprocessing, TextPreprocessing):
        return QbenchError(f"{fault} Check that the ids were made for this model.")
    if role_of(name) == "positions":
        option = "window" if steps.windows else "max_tokens"
        return QbenchError(f"The text is too long for the model. {fault} Set {option} to {rows}.", argument=option)
    text = f"The tokenizer ({steps.tokenizer}) seems to be another model's. {fault} Give this model's own tokenizer."
    return QbenchError(text, argument="tokenizer")


def check_lookups(samples: SampleStore, graph: Graph) -> None:
    """Raise if any sample holds an id that is out of range for the embedding table that it indexes."""
    sizes = {name: min(found) for name in graph.inputs if (found := list(_table_sizes(graph, name)))}
    for index in range(len(samples) if sizes else 0):
        feed = samples[index].feed
        for name, rows in sizes.items():
            ids = feed[name]
            if ids.dtype.kind in "iu" and (outside := (ids < -rows) | (ids >= rows)).any():
                row = int(outside.argmax()) * samples.batch_sizes[index] // ids.size
                raise _refusal(samples, samples.name(index, row), name, int(ids[outside][0]), rows)
