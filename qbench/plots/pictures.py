"""Previews of single examples: a thumbnail, the text, or the first few numbers."""

import base64
import io
import math
from typing import Any

import numpy as np
from PIL import Image

from qbench.data.preprocessing import ImagePreprocessing
from qbench.data.store import SampleStore
from qbench.evaluation.formatting import decibel_text
from qbench.session.examples import Example, class_name, label_text
from qbench.support.cache import Array

_THUMBNAIL_SIDE = 128
_MAX_CHARACTERS = 400


def _as_image(example: Array) -> Array | None:
    """Return an example with the shape (height, width, channels), or None if it does not look like an image."""
    if example.ndim != 3 or example.dtype.kind not in "fiu":
        return None
    for pixels in (example.transpose(1, 2, 0), example):
        if pixels.shape[2] in (1, 3) and min(pixels.shape[:2]) >= 4:
            return pixels.astype(np.float32)
    return None


def _data_url(pixels: Array, steps: object) -> str:
    """Undo an image's normalization, and return its thumbnail as a data URL."""
    if isinstance(steps, ImagePreprocessing):
        pixels = 255 * (pixels * steps.std + steps.mean) if steps.std and steps.mean else pixels
        pixels = pixels[..., ::-1] if steps.channels == "BGR" else pixels
    else:
        pixels = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    image = Image.fromarray(np.nan_to_num(pixels).clip(0, 255).round().astype(np.uint8).squeeze())
    buffer, is_small = io.BytesIO(), max(image.size) <= _THUMBNAIL_SIDE // 2
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(buffer, kind := "png" if is_small else "jpeg")
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def preview(samples: SampleStore, feed: int, row: int) -> dict[str, str]:
    """Return an example's name and label, with its picture or text. A picture shows the crop that the model gets."""
    row = min(row, samples.batch_sizes[feed] - 1)
    origin = samples.source(feed, row)
    known = {"name": samples.name(feed, row), "label": label_text(samples, feed, row)}
    if isinstance(origin, str):
        return known | {"text": origin[:_MAX_CHARACTERS]}
    largest = np.atleast_1d(max(samples[feed].feed.values(), key=np.size))
    example = np.asarray(largest[row] if row < len(largest) else largest)
    if (pixels := _as_image(example)) is not None:
        return known | {"picture": _data_url(pixels, samples.preprocessing)}
    return known | {"text": np.array2string(example.reshape(-1), 200, 3, threshold=12, edgeitems=6)}


def caption(samples: SampleStore, example: Example) -> dict[str, Any]:
    """Describe how quantization changed an example: its KL or else its SQNR, and the two predicted classes."""
    return {
        "figure": f"SQNR {decibel_text(example.sqnr_db)}" if math.isnan(example.kl) else f"KL {example.kl:.2g}",
        "predicted": example.predicted and [class_name(samples, number) for number in example.predicted],
        "changed": example.changed,
    }
