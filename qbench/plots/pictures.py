"""An example as a person would know it: a picture, its text, or its first numbers."""

import base64
import io
import math

import numpy as np
from PIL import Image

from qbench.data.preprocessing import ImagePreprocessing
from qbench.data.store import SampleStore
from qbench.evaluation.formatting import decibel_text
from qbench.session.examples import Example, label_text
from qbench.support.cache import Array

_SIDE = 128
_MAX_TEXT = 400


def _as_image(example: Array) -> Array | None:
    """Shaped (height, width, channels), if the example looks like an image."""
    if example.ndim != 3 or example.dtype.kind not in "fiu":
        return None
    for pixels in (example.transpose(1, 2, 0), example):
        if pixels.shape[2] in (1, 3) and min(pixels.shape[:2]) >= 4:
            return pixels.astype(np.float32)
    return None


def _data_url(pixels: Array, steps: object) -> str:
    if isinstance(steps, ImagePreprocessing):
        pixels = 255 * (pixels * steps.std + steps.mean) if steps.std and steps.mean else pixels
        pixels = pixels[..., ::-1] if steps.channels == "BGR" else pixels
    else:
        pixels = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    image = Image.fromarray(np.nan_to_num(pixels).clip(0, 255).round().astype(np.uint8).squeeze())
    buffer, is_small = io.BytesIO(), max(image.size) <= _SIDE // 2
    image.thumbnail((_SIDE, _SIDE))
    image.save(buffer, kind := "png" if is_small else "jpeg")
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def preview(samples: SampleStore, feed: int, row: int) -> dict[str, str]:
    """A picture is drawn from the feed, so it shows the crop that the model gets."""
    row = min(row, samples.batch_sizes[feed] - 1)
    origin = samples.source(feed, row)
    known = {"name": samples.name(feed, row), "label": label_text(samples, feed, row)}
    if isinstance(origin, str):
        return known | {"text": origin[:_MAX_TEXT]}
    largest = np.atleast_1d(max(samples[feed].feed.values(), key=np.size))
    example = np.asarray(largest[row] if row < len(largest) else largest)
    if (pixels := _as_image(example)) is not None:
        return known | {"picture": _data_url(pixels, samples.preprocessing)}
    return known | {"text": np.array2string(example.reshape(-1), 200, 3, threshold=12, edgeitems=6)}


def damage_text(example: Example) -> str:
    """The caption under a preview: KL where the model predicts classes, and otherwise SQNR."""
    return f"SQNR {decibel_text(example.sqnr_db)}" if math.isnan(example.kl) else f"KL {example.kl:.2g}"
