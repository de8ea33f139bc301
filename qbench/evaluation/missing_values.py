"""NaN in samples, which tabular models take for a missing value, and most others cannot use."""

import numpy as np

from qbench.backends.protocol import Backend
from qbench.data.store import Feed, SampleStore
from qbench.data.tensors import is_float
from qbench.importers.load import Source
from qbench.metrics.outputs.arrays import as_arrays
from qbench.support.errors import QbenchError


def check_missing_values(source: Source, samples: SampleStore, backend: Backend) -> None:
    """Refuse a sample whose NaN reaches an output of the float model."""
    holders = [
        (index, samples.nan_places[key]) for index, key in enumerate(samples.sample_keys) if key in samples.nan_places
    ]
    if not holders:
        return
    runner = backend.load(source.unchanged_content())

    def nan_counts(feed: Feed) -> dict[str, int]:
        outputs = as_arrays(runner.run(feed))
        return {name: int(np.isnan(array).sum()) for name, array in outputs.items() if is_float(array.dtype)}

    for index, place in holders:
        feed = samples[index].feed
        if not any((counts := nan_counts(feed)).values()):
            continue
        # Some models give NaN of their own, whatever they are fed.
        filled = {
            name: np.where(np.isnan(a), np.ones_like(a), a) if is_float(a.dtype) else a for name, a in feed.items()
        }
        for output, own in nan_counts(filled).items():
            if counts[output] > own:
                raise QbenchError(
                    f"{place} holds NaN, and the float model then gives NaN in {output!r}. "
                    "Mend the values, or leave the sample out."
                )
