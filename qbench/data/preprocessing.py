"""The preprocessing of images and text, which is shown with every comparison and stored in the recipe."""

from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, model_validator

Size = tuple[PositiveInt, PositiveInt]  # height, width
Layout = Literal["NCHW", "NHWC"]
Channels = Literal["RGB", "BGR", "grey"]
Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos"]


class ImagePreprocessing(BaseModel):
    """The steps for an image: resize, crop the centre, then compute (pixels / 255 - mean) / std."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["image"] = "image"
    resize: PositiveInt | Size | None = None  # one number is the shorter side
    crop: Size | None = None
    interpolation: Interpolation = "bilinear"
    mean: tuple[FiniteFloat, ...] | None = None  # None, with `std`, leaves the pixels at 0 to 255
    std: tuple[Annotated[FiniteFloat, Field(gt=0)], ...] | None = None
    layout: Layout = "NCHW"
    channels: Channels = "RGB"
    assumed: tuple[Literal["size", "scaling"], ...] = ()  # what neither the user nor the model stated
    # Set until labels confirm an assumed scaling, so that a recipe does not pass the guess on as a fact.
    scaling_is_guessed: Literal[True] | None = None

    @model_validator(mode="after")
    def _check_scaling(self) -> Self:
        if (self.mean is None) != (self.std is None):
            raise ValueError("mean and std go together")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if values is not None and len(values) not in (1, 1 if self.channels == "grey" else 3):
                raise ValueError(f"{name} has {len(values)} values, but the images are {self.channels}")
        return self

    def describe(self) -> str:
        """Summarize the steps in one line, marking those that were assumed."""
        steps = {"size": self._describe_size(), "scaling": self._describe_scaling()}
        marked = [f"{text} (assumed)" if step in self.assumed else text for step, text in steps.items()]
        return "; ".join([f"{self.channels} images, {self.layout}", *marked])

    def _describe_size(self) -> str:
        steps = []
        if isinstance(self.resize, int):
            steps.append(f"shorter side to {self.resize}, {self.interpolation}")
        elif self.resize:
            steps.append(f"resized to {self.resize[0]}×{self.resize[1]}, {self.interpolation}")
        if self.crop:
            steps.append(f"centre crop {self.crop[0]}×{self.crop[1]}")
        return ", ".join(steps) or "not resized"

    def _describe_scaling(self) -> str:
        if self.mean is None or self.std is None:
            return "raw pixels, 0 to 255"
        if set(self.mean) == {0} and set(self.std) == {1}:
            return "pixels/255"
        mean, std = (" ".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        return f"pixels/255, mean {mean}, std {std}"


class TextPreprocessing(BaseModel):
    """The steps for text: tokenize each text, or join all the texts and cut them into windows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["text"] = "text"
    tokenizer: str  # a file, a folder or a hub repository
    tokenizer_key: str = ""  # a hash of the tokenizer's content
    max_tokens: PositiveInt = 512
    padded: bool = False  # to `max_tokens`
    windows: bool = False  # of exactly `max_tokens`
    columns: tuple[str, ...] = ()  # of a table: one text, or a pair
    label_column: str | None = None

    def describe(self) -> str:
        """Summarize the steps in one line."""
        if self.windows:
            length = f"running text in windows of {self.max_tokens} tokens"
        else:
            length = f"{'padded or cut to' if self.padded else 'at most'} {self.max_tokens} tokens"
        steps = [f"text tokenized by {PurePath(self.tokenizer).name}", length]
        if self.columns:
            steps.append(f"text from {' and '.join(map(repr, self.columns))}")
        if self.label_column:
            steps.append(f"labels from {self.label_column!r}")
        return "; ".join(steps)


Preprocessing = Annotated[ImagePreprocessing | TextPreprocessing, Field(discriminator="kind")]
