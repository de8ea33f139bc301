"""What can be chosen for a node."""

from collections.abc import Collection
from typing import Annotated, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError
from pydantic.fields import FieldInfo

from qbench.recipe.precisions import Precision
from qbench.support.errors import QbenchError, no_such_option, suggestion

RangeMethod = Literal["minmax", "percentile", "mse", "entropy"]


class Frozen(BaseModel):
    """A pydantic model that is immutable, and refuses unknown fields, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Settings(Frozen):
    """One node's settings. The defaults are the default recipe."""

    precision: Precision | Literal["auto"] = Field(default="auto", description="How the node stores and computes.")
    per_channel: bool = Field(default=True, description="One weight scale for each output channel, or one for all.")
    symmetric: bool = Field(default=False, description="Centre the range of activations, and of w4 blocks, on zero.")
    signed: bool = Field(default=False, description="Store activations as int8, not uint8.")
    range_method: RangeMethod = Field(default="minmax", description="How an activation's range is chosen.")
    percentile: float = Field(
        default=99.99, gt=50, le=100, description="The share that the percentile method keeps at each end."
    )
    reduce_range: bool | Literal["auto"] = Field(
        default="auto",
        description="Against overflow on CPUs without VNNI: 7-bit weights, or (auto) only the needed headroom.",
    )
    block_size: Literal[16, 32, 64, 128, 256] = Field(default=32, description="How many weights share a scale in w4.")
    bias_correction: bool = Field(default=True, description="Cancel the mean error that rounded weights leave.")
    weight_range: Literal["minmax", "mse"] = Field(default="minmax", description="How a weight's scales are chosen.")
    rounding: Literal["nearest", "compensated"] = Field(
        default="nearest", description="Compensated rounding (GPTQ) cancels errors across inputs. It needs data."
    )
    equalize: StrictBool | Annotated[float, Field(gt=0, lt=1)] = Field(
        default=False,
        description="Even out the ranges of channels, as SmoothQuant does. A number fixes the strength.",
    )


def _with_choices(field: FieldInfo) -> str:
    """Return a setting's description, followed by its choices and its default."""
    kinds = [field.annotation, *get_args(field.annotation)]
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    listed = f" One of {', '.join(map(repr, choices))}." * (len(choices) > 1)
    return f"{field.description}{listed} The default is {field.default!r}."


SETTING_DESCRIPTIONS = {name: _with_choices(field) for name, field in Settings.model_fields.items()}

# These describe a tensor that several nodes may touch. The latest rule on any of them decides.
ACTIVATION_SETTINGS = ("symmetric", "signed", "range_method", "percentile")


def explain(error: ValidationError, known: Collection[str]) -> QbenchError:
    """Reword pydantic's first complaint. `known` lists the names that an unknown one is compared with."""
    errors = error.errors()
    first = errors[0]
    if first["type"] == "extra_forbidden":
        return no_such_option(str(first["loc"][-1]), known)
    if first["type"] == "value_error":
        return QbenchError(first["msg"].removeprefix("Value error, "))
    # A union fails once for each of its members, whose names pydantic appends to the place.
    place = ".".join(str(part) for part in first["loc"] if "[" not in str(part) and part not in _TYPE_NAMES)
    alike = [e for e in errors if e["input"] is first["input"] and e["loc"][:1] == first["loc"][:1]]
    wanted = " or ".join(dict.fromkeys(e["msg"].removeprefix("Input should be ") for e in alike))
    choices = [word.strip("',") for word in wanted.split() if word.startswith("'")]
    hint = suggestion(first["input"], choices) if isinstance(first["input"], str) else ""
    if not first["msg"].startswith("Input should be "):
        return QbenchError(f"{place}: {wanted}.")
    return QbenchError(f"{place} must be {wanted}, not {first['input']!r:.80}.{hint}")


_TYPE_NAMES = ("bool", "int", "float", "str", "constrained-float", "constrained-int")
