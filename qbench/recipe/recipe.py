"""The recipe: every choice that turns a float model into the exported one, as immutable JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from qbench.data.preprocessing import ImagePreprocessing, Preprocessing, TextPreprocessing
from qbench.importers.load import read_metadata
from qbench.recipe.settings import Frozen, Settings, explain
from qbench.support.errors import QbenchError
from qbench.support.files import PathLike, as_path, replacing, writable

FORMAT_VERSION = 1
METADATA_KEY = "qbench.recipe"
MAX_FILE_BYTES = 64 * 2**20
MAX_BOUND = 3e38  # of a range, which has to fit in float32

Format = Literal["qdq", "qoperator"]
TargetName = Literal["cpu", "cpu-avx2", "openvino", "tensorrt", "qnn"]


class _ReadOnly[K, V](dict[K, V]):
    """A hashable dict that cannot be changed, and that can still be pickled."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A recipe cannot be changed in place.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


# Sorted, so that the same choices give the same bytes in whatever order they were made.
type Table[V] = Annotated[Mapping[str, V], AfterValidator(lambda table: _ReadOnly(sorted(table.items())))]


def _with_implied_method(settings: Any) -> Any:
    """Add the percentile method to settings that give a percentile and no method."""
    is_implied = isinstance(settings, Mapping) and "percentile" in settings
    return {"range_method": "percentile", **settings} if is_implied else settings


def _as_names(names: Any) -> Any:
    """Accept one name for a list of them. No names are stored as None, so that a recipe's JSON leaves them out."""
    return (names,) if isinstance(names, str) else names or None


class Rule(Frozen):
    """Settings for the nodes that match all of the selectors given. For each setting, the last rule wins."""

    nodes: tuple[str, ...] | None = None  # exact names
    pattern: str | None = None  # with * and ?
    op: str | None = None
    settings: Table[Any]
    tuned: Literal[True] | None = None  # written by a search, so the next search may replace it

    @field_validator("settings")
    @classmethod
    def _known_settings(cls, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        settings = _with_implied_method(settings)
        try:
            checked = Settings.model_validate(dict(settings))
        except ValidationError as error:
            raise ValueError(str(explain(error, Settings.model_fields))) from error
        return _ReadOnly((name, getattr(checked, name)) for name in sorted(settings))

    @property
    def insists(self) -> bool:
        """Whether the rule names nodes or an operator, which overrides the default choices. A pattern does not."""
        return self.nodes is not None or self.op is not None

    @property
    def singles_out(self) -> bool:
        """Whether the rule is for some nodes only."""
        return self.insists or self.pattern not in (None, "*")

    def after(self, later: "Rule") -> list["Rule"]:
        """Return what is left of this rule once a later one has replaced some of its settings."""
        kept = {name: value for name, value in self.settings.items() if name not in later.settings}
        if len(kept) == len(self.settings):
            return [self]
        if later.settings.get("range_method", "percentile") != "percentile":
            kept.pop("percentile", None)  # or it would select its method again
        if later.nodes is not None and self.nodes is not None and later.op in (None, self.op):
            replaced = set(later.nodes)
            parts = [
                (tuple(name for name in self.nodes if name not in replaced), self.settings),
                (tuple(name for name in self.nodes if name in replaced), kept),
            ]
            return [
                make_rule(**dict(self) | {"nodes": names, "settings": part}) for names, part in parts if names and part
            ]
        if later.nodes is None and later.pattern in (None, "*", self.pattern) and later.op in (None, self.op):
            return [make_rule(**dict(self) | {"settings": kept})] if kept else []
        return [self]


class Timing(Frozen):
    """How latency is measured. What is left out is taken from the samples and from ONNX Runtime."""

    threads: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    shapes: Table[tuple[PositiveInt, ...]] = _ReadOnly()


class Budget(Frozen):
    """What a quantized model may cost. Every limit that is given must hold."""

    max_drop: float | None = Field(default=None, ge=0)  # of the task's metric, absolute
    max_kl: float | None = Field(default=None, ge=0)
    min_sqnr_db: float | None = None
    max_size_mb: float | None = Field(default=None, gt=0)

    @property
    def limits_accuracy(self) -> bool:
        return (self.max_drop, self.max_kl, self.min_sqnr_db) != (None, None, None)


class Provenance(Frozen):
    """The model, data and versions that a recipe was made with."""

    model: str  # content hashes
    data: str | None = None
    versions: Table[str] = _ReadOnly()


# The parts of a recipe, under the names that pydantic gives their places in an error.
_PARTS: dict[int | str, type[BaseModel]] = {
    "defaults": Settings,
    "rules": Rule,
    "timing": Timing,
    "budget": Budget,
    "image": ImagePreprocessing,
    "text": TextPreprocessing,
    "made_on": Provenance,
}


class Recipe(Frozen):
    """Every choice that turns a float model into the exported one. It is immutable, and is saved as JSON.

    Replayed on the same model and samples on the same machine, it gives the same bytes.

    Args:
        format_version: The version of the file format.
        defaults: The settings of every node, as a dict of those that `Workbench.set` takes.
        rules: Settings for the nodes that match `nodes`, `pattern` and `op`. For each setting, the last rule wins.
        ranges: The clip ranges that were set by hand, as (low, high) by tensor.
        format: "qdq" writes QuantizeLinear and DequantizeLinear around float operators. "qoperator" writes integer
            operators such as QLinearConv. The default is "qdq".
        target: Where the model will run: "cpu", "cpu-avx2", "openvino", "tensorrt" or "qnn". The default is "cpu".
        integer_io: Make the float inputs and outputs integer ones. `qbench.IntegerIO` converts to and from them.
        input_type: With `integer_io`, the type of the inputs: "uint8" or "int8".
        input_per_channel: With `integer_io`, give each channel of an input its own scale and zero point.
        fold_preprocessing: With `integer_io`, fold the normalization into the first layer, so that the model takes
            raw pixels. The default is True.
        output_type: With `integer_io`, the type of the outputs: "uint8", "int8", or "int32" for the last layer's
            accumulators.
        max_opset: The latest ONNX opset that the file may use.
        contrib_ops: Whether ONNX Runtime's com.microsoft operators may be written. The default is True.
        all_weights: Whether weights outside layers, such as those of fused operators, are stored as w8. The default is
            True.
        shapes: Fixed sizes for free dimensions, as in `{"batch": 1}`, or whole shapes by input.
        timing: How latency is measured: a dict of `threads`, `batch_size` and `shapes`.
        budget: The limits of the verdict: a dict of `max_drop`, `max_kl`, `min_sqnr_db` and `max_size_mb`.
        ignore_outputs: The names of outputs to leave out of the verdict, or patterns with `*` and `?`.
        metric: The name of the metric that `max_drop` is of, if one was named.
        preprocessing: How files became feeds. `qbench.images` and `qbench.texts` fill it in. For images that you
            normalized yourself, give `{"kind": "image", "mean": [...], "std": [...]}`.
        made_on: Hashes of the model and the calibration samples, and the versions that the recipe was made with.
    """

    format_version: int = FORMAT_VERSION
    defaults: Annotated[Settings, BeforeValidator(_with_implied_method)] = Settings()
    rules: tuple[Rule, ...] = ()
    ranges: Table[tuple[float, float]] = _ReadOnly()  # set by hand, by tensor
    format: Format = "qdq"
    target: TargetName = "cpu"
    integer_io: bool = False
    input_type: Literal["uint8", "int8"] = "uint8"
    input_per_channel: bool = False
    fold_preprocessing: bool = True
    output_type: Literal["uint8", "int8", "int32"] = "uint8"
    max_opset: PositiveInt | None = None
    contrib_ops: bool = True  # whether com.microsoft operators may be written
    all_weights: bool = True  # whether weights that no integer kernel can take are still stored as w8
    shapes: Table[PositiveInt | tuple[PositiveInt, ...]] = _ReadOnly()  # by dimension name, or by input
    timing: Timing = Timing()
    budget: Budget | None = None
    ignore_outputs: Annotated[tuple[str, ...] | None, BeforeValidator(_as_names)] = None  # in the verdict
    metric: str | None = None  # that `max_drop` is of, if the user named one
    preprocessing: Preprocessing | None = None
    made_on: Provenance | None = None

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise _refusal(error, fields) from error

    @model_validator(mode="before")
    @classmethod
    def _readable_version(cls, fields: Any) -> Any:
        version = fields.get("format_version", FORMAT_VERSION) if isinstance(fields, dict) else FORMAT_VERSION
        if version != FORMAT_VERSION:
            raise ValueError(
                f"The recipe has format version {version!r}, but this qbench reads version {FORMAT_VERSION}. "
                "If a newer qbench wrote it, upgrade."
            )
        return fields

    @field_validator("ranges")
    @classmethod
    def _ordered_ranges(cls, ranges: Mapping[str, tuple[float, float]]) -> Mapping[str, tuple[float, float]]:
        for name, (low, high) in ranges.items():
            if not -MAX_BOUND < low < high < MAX_BOUND:
                raise ValueError(f"The range of {name!r} must go from low to high in float32, not {low} to {high}.")
        return ranges

    def replace(self, **changes: Any) -> "Recipe":
        """Return a checked copy with some fields changed.

        Args:
            changes: New values for any of the parameters of `Recipe`.
        """
        return Recipe(**dict(self) | changes)

    def with_rule(self, rule: Rule) -> "Recipe":
        """Return a copy with one more rule, and without the rules that it makes pointless.

        Args:
            rule: The rule that is to have the last word, such as one from another recipe's `rules`.
        """
        rules = [left for earlier in self.rules for left in earlier.after(rule)]
        if not rule.singles_out:
            # A method that is chosen although it is the plain one stays a rule, so that a search knows to keep it.
            plain = {name: value for name, value in rule.settings.items() if value == getattr(Settings(), name)}
            plain = {name: value for name, value in plain.items() if name not in ("precision", "percentile")}
            kept = [Rule(pattern="*", settings=plain)] if plain else []
            return self.replace(defaults=dict(self.defaults) | dict(rule.settings), rules=[*rules, *kept])
        return self.replace(rules=[*rules, rule])

    def to_json(self, indent: int | None = 2) -> str:
        """Return the recipe as JSON text.

        Args:
            indent: The spaces for each level, or None for one line.
        """
        implied = {"all_weights"} if self.all_weights == (self.made_on is None) else set()  # see from_json
        return self.model_dump_json(indent=indent, exclude_none=True, exclude=implied)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a recipe from JSON text.

        Args:
            text: What `to_json` returned.
        """
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise QbenchError(f"The recipe is not valid JSON: {error}.") from error
        if not isinstance(fields, dict) or "format_version" not in fields:
            raise QbenchError("This JSON is not a qbench recipe: it has no format_version.")
        # A recipe that qbench saved before it had this option left such weights in float.
        return cls(**{"all_weights": fields.get("made_on") is None} | fields)

    def save(self, path: PathLike) -> Path:
        """Write the recipe to a JSON file, and return its path.

        Args:
            path: The file to write.
        """
        path = writable(path, ".json")
        with replacing(path) as draft:
            draft.write_text(self.to_json() + "\n", encoding="utf-8")
        return path

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a recipe from a file.

        Args:
            path: A recipe file, or a model that qbench exported, which carries its recipe.
        """
        path = as_path(path)
        if not path.is_file():
            raise QbenchError(f"The recipe {path} does not exist. Check the path.")
        try:
            if path.suffix.lower() == ".onnx":
                metadata = read_metadata(path)
                if METADATA_KEY not in metadata:
                    raise QbenchError("It holds no recipe; only models that qbench exported do.")
                return cls.from_json(metadata[METADATA_KEY])
            if path.stat().st_size > MAX_FILE_BYTES:
                raise QbenchError(f"It is past the limit of {MAX_FILE_BYTES >> 20} MB for a recipe.")
            return cls.from_json(path.read_bytes())
        except (QbenchError, OSError) as error:
            raise QbenchError(f"Cannot read a recipe from {path}. {error}") from error


def _refusal(error: ValidationError, fields: Mapping[str, Any]) -> QbenchError:
    """Return an error that says where a misplaced option belongs, or suggests a name for an unknown one."""
    part_of = {name: part for part in ("defaults", "timing", "budget") for name in _PARTS[part].model_fields}
    for name in fields:
        if name in Settings.model_fields:
            return QbenchError(f"{name} is a setting of nodes. Use set(), or Recipe(defaults={{{name!r}: ...}}).")
        if name in part_of and name not in Recipe.model_fields:
            return QbenchError(f"{name} belongs in {part_of[name]}. Pass {part_of[name]}={{{name!r}: ...}}.")
    part = next((_PARTS[key] for key in error.errors()[0]["loc"][:-1] if key in _PARTS), None)
    return explain(error, part.model_fields if part else {**Recipe.model_fields, **part_of})


def make_rule(**fields: Any) -> Rule:
    """Return a rule, or raise a `QbenchError` that says what is wrong with its fields."""
    try:
        return Rule(**fields)
    except ValidationError as error:
        raise explain(error, Rule.model_fields) from error


def make_budget(**limits: float | None) -> Budget | None:
    """Return a checked budget, or None if no limit is given."""
    given = {name: limit for name, limit in limits.items() if limit is not None}
    return Recipe(budget=given).budget if given else None
