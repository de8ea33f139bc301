"""Decoding and preprocessing one image file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qbench.data.preprocessing import ImagePreprocessing
from qbench.support.cache import Array
from qbench.support.errors import QbenchError

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
# Pillow goes by content, not by suffix, and hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")


def load_pixels(path: Path, steps: ImagePreprocessing) -> Array:
    """Decode and preprocess an image, in the model's layout. It is float32, or uint8 if the pixels stay raw."""
    image = _crop(_resize(_decode(path, "L" if steps.channels == "grey" else "RGB"), steps), steps, path)
    pixels: Array = np.atleast_3d(np.asarray(image))
    if steps.channels == "BGR":
        pixels = pixels[..., ::-1]
    if steps.mean is not None:
        pixels = (pixels / np.float32(255) - np.array(steps.mean, np.float32)) / np.array(steps.std, np.float32)
    return pixels.transpose(2, 0, 1) if steps.layout == "NCHW" else pixels


def _decode(path: Path, mode: str) -> Image:
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError as error:
        raise QbenchError(f"Cannot read the image {path}: {error} Scale it down.") from error
    except Exception as error:  # Pillow's decoders raise many kinds for damaged files
        raise QbenchError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error

    if image.mode in ("I", "F"):
        raise QbenchError(f"{path} has pixels with no fixed range. Scale them yourself and pass arrays.")
    if image.mode.startswith("I;16"):  # `convert` would clip these at 255
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    # Alpha is dropped, not blended, as the usual training loaders do.
    return image.convert(mode)


def _resize(image: Image, steps: ImagePreprocessing) -> Image:
    from PIL.Image import Resampling

    if steps.resize is None:
        return image
    if isinstance(steps.resize, int):
        width, height = (side * steps.resize // min(image.size) for side in image.size)
    else:
        height, width = steps.resize
    return image.resize((width, height), Resampling[steps.interpolation.upper()])


def _crop(image: Image, steps: ImagePreprocessing, path: Path) -> Image:
    if steps.crop is None:
        return image
    height, width = steps.crop
    if image.height < height or image.width < width:
        raise QbenchError(
            f"{path} is {image.height}×{image.width}{' once resized' if steps.resize else ''}, smaller than "
            f"the crop of {height}×{width}. Pass resize={max(height, width)} or more."
        )
    top, left = round((image.height - height) / 2), round((image.width - width) / 2)
    return image.crop((left, top, left + width, top + height))
