"""Reading the scaling of pixels from the config files that transformers and timm save beside a model."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, ValidationError

from qbench.data.images.scalings import Scaling
from qbench.data.preprocessing import Channels
from qbench.data.tables.text_files import read_text
from qbench.importers.load import Source
from qbench.support.errors import QbenchError

# Each file, and the key under which it holds the settings. transformers prefers the first file to the second.
_CONFIGS = {
    "processor_config.json": "image_processor",
    "preprocessor_config.json": None,
    "config.json": "pretrained_cfg",
}
# These switches, and these processors even with no switch, do more to a pixel's value than rescale and normalize it.
_EXTRA_STEPS = ("rescale_offset", "offset", "include_top", "do_flip_channel_order", "do_color_quantize")
_UNUSUAL_PROCESSORS = (
    "EfficientNet",
    "ImageGPT",
    "LayoutLMv2",
    "MobileViT",
    "PPLCNet",
    "PPOCR",
    "Tvp",
    "UVDoc",
    "Vivit",
)

_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Means = Annotated[tuple[float, ...], _AS_LIST, Field(min_length=1)]
_Deviations = Annotated[tuple[PositiveFloat, ...], _AS_LIST, Field(min_length=1)]


class _Unusable(Exception):
    """Raised for a valid config that does not determine the scaling. The message says why."""


class _Timm(BaseModel):
    """The `pretrained_cfg` section of a timm config."""

    model_config = ConfigDict(allow_inf_nan=False)

    mean: _Means | None = None
    std: _Deviations | None = None

    def scaling(self) -> Scaling:
        if not (self.mean and self.std):
            raise _Unusable("it does not give both mean and std")
        return Scaling(self.mean, self.std)


class _Transformers(BaseModel):
    """An image processor's config from transformers.

    The defaults are those that all processors share. Older files rely on them for rescaling.
    """

    model_config = ConfigDict(allow_inf_nan=False, extra="allow")

    image_processor_type: str | None = None
    feature_extractor_type: str | None = None
    do_rescale: bool | None = True
    rescale_factor: PositiveFloat | None = 1 / 255
    do_normalize: bool | None = True
    image_mean: _Means | None = None
    image_std: _Deviations | None = None

    def scaling(self) -> Scaling:
        processor = self.image_processor_type or self.feature_extractor_type or ""
        extra = next((step for step in _EXTRA_STEPS if getattr(self, step, None)), None)
        if extra or processor.startswith(_UNUSUAL_PROCESSORS):
            raise _Unusable(f"{extra or processor} changes the pixels in a way that qbench does not follow")
        mean, std = (self.image_mean, self.image_std) if self.do_normalize else ((0.0,), (1.0,))
        factor = self.rescale_factor if self.do_rescale else 1
        if not (mean and std and factor):
            raise _Unusable("it leaves image_mean, image_std or rescale_factor to the processor's own default")
        # transformers computes (pixels * factor - mean) / std, where qbench starts from pixels / 255.
        return Scaling(*(tuple(value / (255 * factor) for value in values) for values in (mean, std)))


def configured_scaling(model: Source, channels: Channels) -> tuple[Scaling | None, list[str]]:
    """Return the scaling that the config nearest to a model states, if there is one, and notes on that config."""
    for path, is_beside in model.files_nearby(_CONFIGS):
        name = f"{path.name} {'beside' if is_beside else 'one folder above'} the model"
        if (config := _read(path)) is None:
            continue
        try:
            return _fitted(config.scaling(), channels), [f"The images' scaling is from {name}."]
        except _Unusable as reason:
            return None, [f"The images' scaling was not taken from {name}: {reason}."]
    return None, []


def _read(path: Path) -> _Timm | _Transformers | None:
    """Parse a config file, or return None if it has no section on images, as with most files named config.json."""
    key, fix = _CONFIGS[path.name], "Repair the file, or pass mean and std to qbench.images."
    try:
        content: Any = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise QbenchError(f"{path} is not valid JSON: {error}. {fix}") from error
    if key and not (isinstance(content, dict) and key in content):
        return None
    try:
        return (_Timm if key == "pretrained_cfg" else _Transformers).model_validate(content[key] if key else content)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{fault['loc'][0]}: {fault['msg']}" if fault["loc"] else "its settings are not a JSON object"
        raise QbenchError(f"Cannot read the images' scaling from {path}: {cause}. {fix}") from error


def _fitted(scaling: Scaling, channels: Channels) -> Scaling:
    """Put a scaling in the model's channel order, or raise if it has the wrong number of values."""
    scaling = Scaling(*(values[:1] if len(set(values)) == 1 else values for values in scaling))
    if not {len(values) for values in scaling} <= ({1} if channels == "grey" else {1, 3}):
        raise _Unusable(f"its values do not fit the channels of {channels} images")
    return scaling.for_channels(channels)
