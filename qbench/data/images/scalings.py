"""The ways in which models commonly expect their pixels to be scaled."""

from typing import Any, NamedTuple

import numpy as np

from qbench.data.preprocessing import Channels, ImagePreprocessing, Preprocessing
from qbench.data.store import Feed

IMAGENET_NAME = "imagenet"


class Scaling(NamedTuple):
    """The mean and std in (pixels / 255 - mean) / std. Each is one number, or one per channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def for_channels(self, channels: Channels) -> "Scaling":
        """Put values that are listed as red, green and blue in the model's order."""
        return Scaling(self.mean[::-1], self.std[::-1]) if channels == "BGR" else self

    def exceeds(self, other: "Scaling") -> bool:
        """Return whether this scaling gives values outside the range of the other's."""
        ours, theirs = ((np.array([[0], [1]]) - mean) / std for mean, std in (self, other))
        return bool(ours.min() < theirs.min() or ours.max() > theirs.max())


class CommonScaling(NamedTuple):
    """A well-known scaling, with its name and the options that select it."""

    name: str
    scaling: Scaling
    options: dict[str, Any]  # the arguments of `images` that select it
    code: str  # those arguments as a person would type them

    def is_used_by(self, steps: ImagePreprocessing) -> bool:
        """Return whether some preprocessing applies this scaling."""
        ours, theirs = self.scaling.for_channels(steps.channels), (steps.mean or (), steps.std or ())
        return all(set(a) == set(b) if len(a) == 1 else a == b for a, b in zip(ours, theirs, strict=True))


IMAGENET = CommonScaling(
    "ImageNet's", Scaling((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), {"mean": IMAGENET_NAME}, 'mean="imagenet"'
)
_PLAIN_RANGES = (
    CommonScaling("0 to 1", Scaling((0,), (1,)), {"mean": 0, "std": 1}, "mean=0, std=1"),
    CommonScaling("-1 to 1", Scaling((0.5,), (0.5,)), {"mean": 0.5, "std": 0.5}, "mean=0.5, std=0.5"),
    CommonScaling("0 to 255", Scaling((0,), (1 / 255,)), {"mean": 0, "std": 1 / 255}, "mean=0, std=1/255"),
)


def common_scalings(channels: Channels) -> tuple[CommonScaling, ...]:
    """List the common scalings for these channels. The first is the default."""
    return _PLAIN_RANGES if channels == "grey" else (IMAGENET, *_PLAIN_RANGES)


def guessed_scaling(steps: Preprocessing | None) -> ImagePreprocessing | None:
    """Return the preprocessing if it is for images and its scaling is an unconfirmed guess, or else None."""
    return steps if isinstance(steps, ImagePreprocessing) and steps.scaling_is_guessed else None


def rescaled(feed: Feed, steps: ImagePreprocessing, scaling: Scaling) -> Feed:
    """Convert a feed from the scaling in `steps` to another one. A mask beside the images stays as it is."""
    shape = (-1, 1, 1) if steps.layout == "NCHW" else (-1,)
    terms = steps.mean, steps.std, *scaling.for_channels(steps.channels)
    old_mean, old_std, mean, std = (np.array(values, np.float32).reshape(shape) for values in terms)
    return {
        name: ((array * old_std + old_mean - mean) / std).astype(array.dtype) if array.ndim == 4 else array
        for name, array in feed.items()
    }
