"""Groups of options that several commands share. Nothing heavy is imported until one is used."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import qbench
from qbench.support.errors import QbenchError
from qbench.support.numbers import read_numbers

CustomOps = Annotated[list[str] | None, Option(metavar="LIBRARY", help="A shared library of custom operators.")]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command so that Typer sees each dataclass parameter as one option for each of its fields."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**values: Any) -> None:
        built = {name: group(**{key: values.pop(key) for key in members[name]}) for name, group in groups.items()}
        command(**values, **built)

    flat = [
        member.replace(kind=member.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for member in members.get(name, {name: parameter}).values()
    ]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def given(**values: Any) -> dict[str, Any]:
    """Return the keyword arguments that are not None."""
    return {name: value for name, value in values.items() if value is not None}


def _sizes(text: str | None, option: str) -> Any:
    return None if text is None else read_numbers(text, option, whole=True)


def _scaling(text: str | None, option: str) -> Any:
    """Read numbers, which may be fractions such as 1/255. A name is left for `images` to check."""
    return text if text is None or text.isalpha() else read_numbers(text, option)


def _shapes(items: list[str] | None, option: str) -> dict[str, Any] | None:
    if items and not all("=" in item for item in items):
        raise QbenchError(f"{option} takes NAME=SIZES, such as image=1,3,224,224.")
    pairs = (item.rpartition("=") for item in items or ())
    return {name: _sizes(sizes, option) for name, _, sizes in pairs} or None


def _has_suffix(path: str, *suffixes: str) -> bool:
    return Path(path).suffix.lower() in suffixes


def _is_text(path: str) -> bool:
    from qbench.data.text.rows import TEXT_SUFFIXES

    return _has_suffix(path, *TEXT_SUFFIXES)


@dataclass(frozen=True)
class Data:
    """The options that name the samples, and say how they are read and scored."""

    data: Annotated[str | None, Option(help="Samples: .npy, .npz, a folder of those or of images, or text.")] = None
    labels: Annotated[str | None, Option(help="An .npy file, a table for images, or a column for text.")] = None
    classes: Annotated[str | None, Option(help="A file of class names, in the model's order.")] = None
    resize: Annotated[str | None, Option(help="Images: the shorter side, or HEIGHT,WIDTH.")] = None
    crop: Annotated[str | None, Option(help="Images: the centre crop.")] = None
    mean: Annotated[str | None, Option(help="Images: of pixels / 255, such as 0.5,0.5,0.4, or imagenet.")] = None
    std: Annotated[str | None, Option(help="Images: of pixels / 255. For 0 to 255, give 1/255.")] = None
    tokenizer: Annotated[str | None, Option(help="Text: a tokenizer.json, or hf://org/repo.")] = None
    window: Annotated[int | None, Option(help="Text: cut running text into this many tokens.")] = None
    limit: Annotated[int | None, Option(help="Use at most this many images or texts.")] = None
    metric: Annotated[str | None, Option(help="Such as top1, top5 or perplexity. By default, inferred.")] = None
    ignore_output: Annotated[list[str] | None, Option(help="An output, or a pattern, to leave out of the verdict.")] = (
        None
    )
    provider: Annotated[list[str] | None, Option(help="An ONNX Runtime execution provider.")] = None
    custom_ops: CustomOps = None
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run the samples on this Dask cluster.")] = None

    def source(self, path: str | None, labels: str | None) -> Any:
        """Return the `data` argument of `Workbench` for a path, and refuse options that do not apply to it."""
        if path is None:
            return None
        from qbench.data.folders import existing

        for_images = given(
            resize=_sizes(self.resize, "--resize"),
            crop=_sizes(self.crop, "--crop"),
            mean=_scaling(self.mean, "--mean"),
            std=_scaling(self.std, "--std"),
        )
        for_text = given(tokenizer=self.tokenizer, window=self.window)
        for_both = given(classes=self.classes, limit=self.limit)
        is_text, is_folder = _is_text(path), existing(Path(path).expanduser()).is_dir()
        stray = for_images if is_text else for_text if is_folder else for_images | for_text | for_both
        if stray:
            raise QbenchError(f"--{next(iter(stray))} does not apply to {path}. Leave it out.")
        options = for_images | for_text | for_both | given(labels=labels)
        if options and (is_text or is_folder):
            return qbench.texts(path, **options) if is_text else qbench.images(path, **options)
        if labels and not (_has_suffix(path, ".npy") and _has_suffix(labels, ".npy")):
            raise QbenchError(
                f"Cannot label {path} with {labels}. An .npy file takes its labels from a second .npy file, "
                "and an .npz file holds them under the key 'labels'."
            )
        return (path, labels) if labels else path

    def sources(self, validation: str | None = None) -> dict[str, Any]:
        """Return the `data` and `validation` arguments of `Workbench`.

        `--labels` belongs to the samples that are scored. For text it names a column, and then serves both sets.
        """
        stray = given(**vars(self) | dict.fromkeys(["provider", "custom_ops", "scheduler"]))
        if self.data is None and stray:
            raise QbenchError(f"--{next(iter(stray))} describes samples, but none were given. Give --data.")
        is_shared = validation is None or (self.data is not None and _is_text(self.data))
        return given(
            data=self.source(self.data, self.labels if is_shared else None),
            validation=self.source(validation, self.labels),
        )

    def arguments(self, validation: str | None = None) -> dict[str, Any]:
        """Return all the arguments of `Workbench` that these options stand for."""
        return self.sources(validation) | self.scoring()

    def scoring(self) -> dict[str, Any]:
        """Return the arguments of `Workbench` that say how and where the samples are scored."""
        return given(
            metric=self.metric,
            ignore_outputs=self.ignore_output,
            providers=self.provider,
            custom_ops=self.custom_ops,
            executor=self.scheduler,
        )


@dataclass(frozen=True)
class BudgetOptions:
    """The options that set the budget."""

    max_drop: Annotated[float | None, Option(help="Of the metric, absolute: 0.01 is one point of top-1.")] = None
    max_kl: Annotated[float | None, Option(help="Of the predictions, in nats.")] = None
    min_sqnr_db: Annotated[float | None, Option(help="Of the worst output.")] = None
    max_size_mb: Annotated[float | None, Option(help="Of the file.")] = None

    def arguments(self) -> dict[str, Any]:
        return given(**vars(self))


@dataclass(frozen=True)
class TimingOptions:
    """The options that say how latency is measured."""

    threads: Annotated[int | None, Option(help="Measure latency on this many threads.")] = None
    batch_size: Annotated[int | None, Option(help="Measure latency at this batch size.")] = None
    timing_shape: Annotated[list[str] | None, Option(help="Measure latency at INPUT=SIZES.")] = None

    def arguments(self) -> dict[str, Any]:
        shapes = _shapes(self.timing_shape, "--timing-shape") or {}
        shapes = {name: sizes if isinstance(sizes, tuple) else (sizes,) for name, sizes in shapes.items()}
        return given(timing=given(threads=self.threads, batch_size=self.batch_size, shapes=shapes or None) or None)


@dataclass(frozen=True)
class Deployment:
    """The options of the exported file, such as its format, target and input types."""

    format: Annotated[str | None, Option(help="qdq (the default) or qoperator.")] = None
    target: Annotated[str | None, Option(help="cpu (the default), cpu-avx2, openvino, tensorrt or qnn.")] = None
    integer_io: Annotated[bool | None, Option("--integer-io", help="Take and give integers.")] = None
    input_type: Annotated[str | None, Option(help="With --integer-io: uint8 or int8.")] = None
    input_per_channel: Annotated[bool | None, Option("--input-per-channel", help="With --integer-io.")] = None
    fold_preprocessing: Annotated[bool | None, Option(help="With --integer-io. On by default.")] = None
    output_type: Annotated[str | None, Option(help="With --integer-io: uint8, int8 or int32.")] = None
    max_opset: Annotated[int | None, Option(help="Refuse whatever needs a later opset.")] = None
    contrib_ops: Annotated[bool | None, Option(help="Whether com.microsoft operators may be written.")] = None
    all_weights: Annotated[bool | None, Option(help="Whether weights outside layers are stored as w8.")] = None
    shape: Annotated[list[str] | None, Option(help="Fix a free size: batch=1, or image=1,3,224,224.")] = None

    def arguments(self) -> dict[str, Any]:
        return given(**vars(self) | {"shape": None}, shapes=_shapes(self.shape, "--shape"))


@dataclass(frozen=True)
class NodeSettings:
    """The quantization settings that apply to every node."""

    per_channel: Annotated[bool | None, Option("--per-channel/--per-tensor", help="Weight scales.")] = None
    symmetric: Annotated[bool | None, Option("--symmetric", help="Centre activation ranges on zero.")] = None
    signed: Annotated[bool | None, Option("--signed", help="Store activations as int8.")] = None
    range_method: Annotated[str | None, Option(help="minmax, percentile, mse or entropy.")] = None
    reduce_range: Annotated[bool | None, Option(help="7-bit weights, or no headroom at all.")] = None
    block_size: Annotated[int | None, Option(help="Of w4.")] = None
    percentile: Annotated[float | None, Option(help="The share that the percentile method keeps.")] = None
    rounding: Annotated[str | None, Option(help="nearest or compensated. By default, the search decides.")] = None
    weight_range: Annotated[str | None, Option(help="minmax or mse.")] = None
    equalize: Annotated[bool | None, Option(help="By default, the search decides.")] = None
    bias_correction: Annotated[bool | None, Option(help="On by default.")] = None

    def arguments(self) -> dict[str, Any]:
        return given(**vars(self))
