"""A folder of images as a source of samples."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from qbench.data.folders import existing, list_files, skipped_note, with_suffix
from qbench.data.images.labels import ImageLabels, label_images
from qbench.data.images.pixels import IMAGE_SUFFIXES, load_pixels
from qbench.data.images.steps import ImageOptions, PerChannel, Sides, choose_preprocessing
from qbench.data.preprocessing import Channels, ImagePreprocessing, Interpolation, Layout, Preprocessing
from qbench.data.stream import Inputs, RawSample, Stream, listed, spread
from qbench.data.tables.class_lists import Classes
from qbench.data.tensors import fixed, show_shape
from qbench.importers.load import Source
from qbench.support.errors import QbenchError, blaming
from qbench.support.files import PathLike
from qbench.support.threads import ordered_map


@dataclass(frozen=True)
class ImageSource:
    """A folder of images with the options given to `images`. Nothing is read until `open` is called."""

    folder: Path
    labels: ImageLabels | None = None
    classes: Classes | None = None
    options: ImageOptions = field(default_factory=ImageOptions)
    limit: int | None = None

    def open(self, inputs: Inputs, recipe: Preprocessing | None, model: Source | None) -> Stream:
        """Stream the images for a model's inputs. `recipe`, then the model's config, fill in omitted options."""
        name, masks = _image_input(inputs)
        recorded = recipe if isinstance(recipe, ImagePreprocessing) else None
        steps, notes = choose_preprocessing(self.options, inputs[name], recorded, model)
        files = list_files(existing(self.folder))
        paths = with_suffix(files, IMAGE_SUFFIXES)
        if not paths:
            raise QbenchError(f"{self.folder} has no images. qbench reads {', '.join(IMAGE_SUFFIXES)}.")
        with blaming("classes" if self.labels is None else "labels"):
            labels = label_images(self.folder, paths, self.labels, self.classes)
        notes += [*labels.notes, *skipped_note(self._without_table(files), paths, "not images")]
        if "size" in steps.assumed and steps.resize is None:
            notes.append("The model's image size is free, so each image keeps its own. Pass resize= to set one.")
        chosen = spread(len(paths), self.limit)

        def load(index: int) -> RawSample:
            pixels = load_pixels(paths[index], steps)
            size = pixels.shape[1:] if steps.layout == "NCHW" else pixels.shape[:2]
            values = {name: pixels}
            for mask in masks:
                dims = (inputs[mask].shape or ())[1:]
                values[mask] = np.ones([fixed(d) or side for d, side in zip(dims, size, strict=True)], bool)
            label = None if labels.values is None else labels.values[index]
            name_in_folder = paths[index].relative_to(self.folder).as_posix()
            return RawSample(values, label, (paths[index],), str(paths[index]), (name_in_folder,))

        return Stream(ordered_map(load, chosen), len(chosen), notes, steps, labels.class_names)

    def _without_table(self, files: list[Path]) -> list[Path]:
        """Leave out the table of labels, so that it is not reported as a skipped file."""
        if not isinstance(self.labels, str | Path):
            return files
        table = Path(self.labels).expanduser().absolute()
        return [path for path in files if path.absolute() != table]


def images(
    folder: PathLike,
    *,
    labels: ImageLabels | None = None,
    classes: Classes | None = None,
    resize: Sides | None = None,
    crop: Sides | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    layout: Layout | None = None,
    channels: Channels | None = None,
    interpolation: Interpolation | None = None,
    limit: int | None = None,
) -> ImageSource:
    """Use the images under a folder as data.

    Each is resized, cropped at the centre, and scaled to `(pixels / 255 - mean) / std`. The steps are shown with
    every comparison, where what qbench assumed is marked.

    Args:
        folder: The folder, which is searched with its subfolders.
        labels: A table's path, a dict by file name, a function of an image's path, or False for none. By default
            the subfolders are the classes, if there are any.
        classes: The class names in the order of the model's outputs, or a file of them, which may give their wnids.
        resize: The shorter side, or (height, width). By default the model's size, unless you give `crop`.
        crop: One side, or (height, width). By default the model's size.
        mean: One number, or one for each channel in the model's order. "imagenet" gives both ImageNet's mean and
            its deviation. By default, both come from the recipe or from a preprocessor config beside the model.
            Failing those they are guessed, and no model is written unless labels confirm them.
        std: One number, or one for each channel. 1/255 leaves the pixels at 0 to 255.
        layout: "NCHW" or "NHWC". By default, it follows from the model's shape.
        channels: "RGB", "BGR" or "grey". By default RGB, or grey for a model with one channel.
        interpolation: "bilinear", which is the default, "bicubic", "lanczos" or "nearest".
        limit: Use at most this many images, spread evenly over the folder.
    """
    options = ImageOptions(_sides(resize), _sides(crop), mean, std, layout, channels, interpolation)
    return ImageSource(Path(folder).expanduser(), labels, classes, options, limit)


def _sides(size: Sides | None) -> Sides | None:
    """Convert a size given as a list, an array or a numpy integer to an int or a tuple."""
    plain = np.squeeze(np.asarray(size)).tolist()
    return tuple(plain) if isinstance(plain, list) else plain


def _image_input(inputs: Inputs) -> tuple[str, list[str]]:
    """Find the input that takes the image, and any padding masks beside it, such as DETR's pixel_mask."""
    masks = [name for name, t in inputs.items() if "mask" in name.lower() and len(t.shape or ()) == 3]
    others = [name for name in inputs if name not in masks]
    if len(others) != 1:
        raise QbenchError(
            f"Images can fill only one input, but the model takes {listed(inputs)}. "
            "Pass dicts keyed by input name, or record your own pipeline with qbench.Recorder."
        )
    shape = inputs[others[0]].shape
    if shape is not None and len(shape) != 4:
        raise QbenchError(
            f"The model's input {others[0]!r} has shape {show_shape(shape)}, not that of a batch of images. "
            "Prepare the arrays yourself and pass those."
        )
    return others[0], masks
