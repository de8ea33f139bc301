"""Choosing the preprocessing of images, from the user's options, the recipe, the model and the defaults."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from qbench.data.images.configs import configured_scaling
from qbench.data.images.scalings import IMAGENET, IMAGENET_NAME, Scaling, common_scalings
from qbench.data.preprocessing import Channels, ImagePreprocessing, Interpolation, Layout
from qbench.data.tensors import Shape, fixed, is_float, show_shape
from qbench.graph.graph import TensorType
from qbench.importers.load import Source
from qbench.support.errors import QbenchError

Sides = int | tuple[int, int]
PerChannel = float | tuple[float, ...] | Literal["imagenet"]


@dataclass(frozen=True)
class ImageOptions:
    """The preprocessing options given to `images`. Those left out are None."""

    resize: Sides | None = None
    crop: Sides | None = None
    mean: PerChannel | None = None
    std: PerChannel | None = None
    layout: Layout | None = None
    channels: Channels | None = None
    interpolation: Interpolation | None = None


def choose_preprocessing(
    options: ImageOptions, wanted: TensorType, recipe: ImagePreprocessing | None, model: Source | None
) -> tuple[ImagePreprocessing, list[str]]:
    """Return the preprocessing for an image input, and notes on where it came from.

    Each setting comes from the first of these that has it: `options`, `recipe`, the model and its config, a default.
    """
    shape = wanted.shape or (None,) * 4
    layout = options.layout or (recipe and recipe.layout) or _layout(shape)
    dims = shape[1:] if layout != "NHWC" else (shape[3], *shape[1:3])
    depth, height, width = map(fixed, dims)
    channels = options.channels or (recipe and recipe.channels) or ("grey" if depth == 1 else "RGB")
    fields: dict[str, Any] = {"layout": layout, "channels": channels}
    assumed: list[str] = []
    notes: list[str] = []

    if options.resize is not None or options.crop is not None:
        fields |= _stated_size(options, height, width)
    elif recipe:
        fields |= {"resize": recipe.resize, "crop": recipe.crop}
        assumed += ["size"] * ("size" in recipe.assumed)
    else:
        fields |= _default_size(height, width)
        assumed.append("size")

    if options.mean is not None or options.std is not None:
        fields |= _stated_scaling(options, channels)._asdict()
    elif recipe and not recipe.scaling_is_guessed:
        fields |= {"mean": recipe.mean, "std": recipe.std}
        assumed += ["scaling"] * ("scaling" in recipe.assumed)
    elif is_float(wanted.dtype):
        scaling, notes = configured_scaling(model, channels) if model else (None, [])
        if scaling is None:
            scaling = common_scalings(channels)[0].scaling.for_channels(channels)
            fields["scaling_is_guessed"] = True
            assumed.append("scaling")
        fields |= scaling._asdict()

    fields["interpolation"] = options.interpolation or (recipe and recipe.interpolation) or "bilinear"
    try:
        steps = ImagePreprocessing(**fields, assumed=tuple(assumed))  # type: ignore[arg-type]
    except ValidationError as error:
        fault = error.errors()[0]
        subject = f"{fault['loc'][0]}={fields[str(fault['loc'][0])]!r}" if fault["loc"] else "these options"
        reason = fault["msg"].removeprefix("Value error, ")
        option = str(fault["loc"][0]) if fault["loc"] else next((n for n in fields if n in reason.split()), "")
        raise QbenchError(f"Cannot preprocess images with {subject}: {reason}.", argument=option) from error
    _check_against_model(steps, wanted, depth, (height, width))
    return steps, notes


def _layout(shape: Shape) -> Layout:
    """Infer the layout from the position of the channel axis in the model's input shape."""
    first, last = fixed(shape[1]), fixed(shape[3])
    if first in (1, 3):
        return "NCHW"
    return "NHWC" if last in (1, 3) or "chan" in str(shape[3]).lower() else "NCHW"


def _stated_size(options: ImageOptions, height: int | None, width: int | None) -> dict[str, Any]:
    """Return the resize and crop that the user gave, cropping to the model's size by default."""
    crop = (options.crop,) * 2 if isinstance(options.crop, int) else options.crop
    if crop is None and height and width and options.resize != (height, width):
        crop = (height, width)
    return {"resize": options.resize, "crop": crop}


def _default_size(height: int | None, width: int | None) -> dict[str, Any]:
    """Return a resize and crop that fit the model's size, and that leave an image of that size as it is."""
    if not (height and width):
        return {}
    return {"resize": height, "crop": (height, width)} if height == width else {"resize": (height, width)}


def _stated_scaling(options: ImageOptions, channels: Channels) -> Scaling:
    """Return the scaling that the user gave. "imagenet" for mean or std sets both, unless one has a value."""
    is_named = _names_imagenet(options.mean) or _names_imagenet(options.std)
    mean, std = IMAGENET.scaling.for_channels(channels) if is_named else ((0,), (1,))
    return Scaling(_per_channel(options.mean, mean, "mean"), _per_channel(options.std, std, "std"))


def _names_imagenet(given: PerChannel | None) -> bool:
    return isinstance(given, str) and given.strip().lower() == IMAGENET_NAME


def _per_channel(given: PerChannel | None, default: tuple[float, ...], name: str) -> tuple[float, ...]:
    values = np.ravel(default if given is None or _names_imagenet(given) else given)
    if values.dtype.kind not in "iuf":
        raise QbenchError(
            f"{name}={given!r} is not a number, one number per channel, or {IMAGENET_NAME!r}.", argument=name
        )
    if (np.abs(values) > 2).any():
        raise QbenchError(
            f"{name}={given!r} seems to be on the scale of 0 to 255, but it applies to pixels/255. "
            f"Divide it by 255; to subtract a mean without scaling, also pass std=1/255.",
            argument=name,
        )
    return tuple(values.tolist())


def _check_against_model(
    steps: ImagePreprocessing, wanted: TensorType, depth: int | None, size: tuple[int | None, int | None]
) -> None:
    made = steps.crop or (steps.resize if isinstance(steps.resize, tuple) else size)
    takes = f"the model takes {wanted.dtype} {show_shape(wanted.shape or ())}"
    if depth not in (None, 1 if steps.channels == "grey" else 3):
        raise QbenchError(
            f"The images would be {steps.channels} in {steps.layout}, but {takes}. "
            "Check layout= and channels=, or prepare the arrays yourself.",
            argument="channels",
        )
    if any(need not in (None, side) for need, side in zip(size, made, strict=True)):
        raise QbenchError(
            f"The images would be {made[0]}×{made[1]}, but {takes}. Crop them to its size.", argument="crop"
        )
    if steps.mean is not None and not is_float(wanted.dtype):
        raise QbenchError(
            f"The pixels would be scaled, but {takes}: raw pixels. Leave out mean and std.", argument="mean"
        )
    if steps.mean is None and is_float(wanted.dtype):
        raise QbenchError(f"The recipe leaves the pixels raw, but {takes}. Pass mean and std.", argument="mean")
