"""The functions that do a whole job in one call: `quantize`, `compare` and `convert`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.backends.onnxruntime.session import CustomOps, Provider
from qbench.evaluation.comparison import Comparison
from qbench.graph.passes.normalize import QUANTIZERS_KEY
from qbench.graph.serialize import saving
from qbench.graph.shapes import infer_types
from qbench.importers.load import Source, load
from qbench.metrics.tasks import MetricChoice
from qbench.recipe.precisions import Precision
from qbench.recipe.recipe import METADATA_KEY, Budget, Format, Recipe, make_budget, make_rule
from qbench.recipe.settings import SETTING_DESCRIPTIONS, Settings
from qbench.rewrite.lowering import lower
from qbench.session.default_paths import default_model_path
from qbench.session.edits import OPTION_DESCRIPTIONS, OPTIONS, with_options
from qbench.session.export import Export, warn_if_missed
from qbench.session.opening import as_recipe
from qbench.session.session import Session
from qbench.support.errors import BudgetMissed, QbenchError, checks_keywords, no_such_option
from qbench.support.files import PathLike, refuse_input, writable
from qbench.support.signatures import described_arguments, shows_keywords
from qbench.tuning.search import Tuning
from qbench.workbench import Workbench

if TYPE_CHECKING:
    import pandas as pd

_OPENING_OPTIONS = ("validation", "metric", "providers", "custom_ops", "executor")
_SEARCH_OPTIONS = ("minimize", "time_limit_s")


@shows_keywords(
    described_arguments(Workbench, *_OPENING_OPTIONS),
    described_arguments(Workbench.tune),
    OPTION_DESCRIPTIONS,
    SETTING_DESCRIPTIONS,
)
def quantize(
    model: object,
    data: Any = None,
    output: PathLike | None = None,
    precision: Precision | None = None,
    recipe: Recipe | PathLike | None = None,
    **options: Any,
) -> Export:
    """Search for the fastest quantized model that is within the budget, and write it.

    With no options it holds to the default budget, so it never writes a collapsed or a slower model. The result is
    the file's `Path`. It also has the `recipe` and the `comparison`, and its repr shows the verdict.

    It takes the options of `Workbench.tune` and `Workbench.configure`, and the settings of `Workbench.set`, which
    apply to every node.

    Args:
        model: The float model: a path, an `onnx.ModelProto`, "hf://org/repo/file.onnx", or a `torch.nn.Module`.
        data: The samples to calibrate and score on: arrays, feeds, a file or folder, `qbench.images` or
            `qbench.texts`. Without any, give a `precision` that needs none: "dynamic", "w8", "w4" or "fp16".
        output: The file to write. By default, it is `<stem>-int8.onnx` beside the model, or `<stem>-fp16.onnx` and
            the like for a precision without 8-bit weights. That name replaces only a file that qbench made from the
            same model.
        precision: A precision to hold, such as "w8a8". Only ranges, rounding and equalization are then tuned.
        recipe: A `Recipe` to replay with no search, or the path of one, or of a model that qbench exported.
    """
    export = quantize_and_score(model, data, output, precision, recipe, **options)
    warn_if_missed(export)
    return export


def quantize_and_score(
    model: object,
    data: Any = None,
    output: PathLike | None = None,
    precision: Precision | None = None,
    recipe: Recipe | PathLike | None = None,
    **options: Any,
) -> Export:
    """Quantize and export a model with the arguments of `quantize`, but do not warn if it misses the budget."""
    known = [*_OPENING_OPTIONS, *Budget.model_fields, *_SEARCH_OPTIONS, *OPTIONS, *Settings.model_fields]
    for name in options:
        if name not in known:
            raise no_such_option(name, known)
    opening = _take(options, _OPENING_OPTIONS)
    limits = _take_budget(options)
    settings = _take(options, Settings.model_fields) | ({"precision": precision} if precision else {})
    search = _take(options, _SEARCH_OPTIONS)
    if recipe is not None and (settings or search):
        raise QbenchError(f"A recipe is replayed as it is, so it cannot be given with {next(iter(settings | search))}.")
    if data is None and recipe is None and precision is None:
        raise QbenchError("Give data to calibrate on, or a precision that needs none: dynamic, w8, w4 or fp16.")
    if data is None and (search or (limits and limits.limits_accuracy)):
        raise QbenchError("A search, or a budget of accuracy, needs samples to measure on. Give data.")
    if output is not None:
        writable(output)

    start = as_recipe(recipe) or Recipe().with_rule(make_rule(settings=settings))
    start = with_options(start, options | ({"budget": limits} if limits else {}))
    with Workbench(model, data, recipe=start, **opening) as bench:
        # A QDQ file's own choices were often trained, so only a request for something else replaces them.
        is_settled = QUANTIZERS_KEY in bench.session.baseline.graph.metadata and not (settings or search or limits)
        return _tune_and_export(bench.session, output, precision, None if recipe is not None or is_settled else search)


def _tune_and_export(
    session: Session, output: PathLike | None, precision: Precision | None, search: dict[str, Any] | None
) -> Export:
    """Tune the session's recipe with the options in `search`, unless that is None, and export the model."""
    path = session.check_output(output or default_model_path(session.baseline.source, precision), ".onnx")
    session.baseline.scaling.refuse_guess()
    tuning, budget = None, session.recipe.budget
    if search is not None and session.baseline.has_data:
        tuning = session.call(functools.partial(session.tune, budget=budget, confirm=False, **search))
    refuses = bool(tuning) and not (budget or precision)
    try:
        export = session.call(functools.partial(session.export, session.recipe, path, refuse_clear_miss=refuses))
    except BudgetMissed as error:
        stopped = tuning and tuning.stopped
        advice = f"{stopped} Give a longer time_limit_s" if stopped else "Give more samples"
        raise BudgetMissed(f"Nothing was written: {error}. {advice}, or set a budget that you accept.") from None
    return _with_findings(export, tuning) if tuning else export


def _with_findings(export: Export, tuning: Tuning) -> Export:
    """Return the export with the latency that the search measured, and a note if the search stopped early."""
    comparison, latency = export.comparison, tuning.comparison.known_latency
    notes = (*comparison.notes, *filter(None, [tuning.stopped]))
    comparison = replace(comparison, timer=None if latency else comparison.timer, known_latency=latency, notes=notes)
    return Export.of(export.path, export.recipe, comparison)


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove some names from the options, and return them with their values."""
    return {name: options.pop(name) for name in names if name in options}


def _take_budget(options: dict[str, Any]) -> Budget | None:
    """Return the budget in the options, whose limits are given either one by one or together as `budget`."""
    single, together = make_budget(**_take(options, Budget.model_fields)), Recipe(budget=options.get("budget")).budget
    if single and together:
        raise QbenchError("Give the limits one by one or in budget, not both.")
    return single or together


@dataclass(frozen=True, repr=False)
class FileComparison(Comparison):
    """A comparison of two files. Its read-only `workbench` shows their tables, kernels and histograms."""

    open_workbench: Callable[[], Workbench] = field(kw_only=True, compare=False)

    @functools.cached_property
    def workbench(self) -> Workbench:
        """A read-only workbench on the two files. It opens on first use, so the figures keep no model in memory."""
        return self.open_workbench()

    def nodes(self) -> pd.DataFrame:
        """Return the quantized file's table of nodes, as `Workbench.nodes` does."""
        return self.workbench.nodes()

    def tensors(self) -> pd.DataFrame:
        """Return the quantized file's table of activations, as `Workbench.tensors` does."""
        return self.workbench.tensors()


@shows_keywords(
    described_arguments(Workbench, "metric", "ignore_outputs", "providers", "custom_ops", "executor"),
    described_arguments(Workbench.tune, *Budget.model_fields),
    described_arguments(Recipe, "timing"),
)
@checks_keywords
def compare(
    float_model: object,
    quantized_model: object,
    data: Any,
    metric: MetricChoice = None,
    *,
    max_drop: float | None = None,
    max_kl: float | None = None,
    min_sqnr_db: float | None = None,
    max_size_mb: float | None = None,
    ignore_outputs: str | Sequence[str] | None = None,
    providers: Sequence[Provider] | None = None,
    custom_ops: CustomOps | None = None,
    executor: object = None,
    timing: Any = None,
) -> FileComparison:
    """Score any tool's quantized file against its float model, and return the figures with their verdict.

    The result is a `Comparison` that also has `nodes()`, `tensors()` and a read-only `workbench`.

    Args:
        float_model: The original model, in any form that `Workbench` takes.
        quantized_model: The QDQ, QOperator or dynamically quantized model to judge.
        data: The samples, in any form that `Workbench` takes. All of them are scored.
    """
    if quantized_model is None:
        raise QbenchError("No quantized model was given. Pass the file to compare with the float model.")
    budget = make_budget(max_drop=max_drop, max_kl=max_kl, min_sqnr_db=min_sqnr_db, max_size_mb=max_size_mb)
    recipe = Recipe(budget=budget, ignore_outputs=ignore_outputs, timing=timing or {})
    open_on = functools.partial(Workbench, metric=metric, recipe=recipe, providers=providers, custom_ops=custom_ops)
    other = load(quantized_model)
    with open_on(float_model, data, quantized=other, executor=executor) as bench:
        comparison = _file_comparison(bench, other, open_on)
        del other  # so that closing frees it
    return comparison


def _file_comparison(bench: Workbench, other: Source, open_on: Callable[..., Workbench]) -> FileComparison:
    baseline, fixed = bench.session.baseline, bench.session.fixed
    assert fixed
    splits, floats, quantized = baseline.splits, baseline.source.reloader(), other.reloader()
    timer = bench.session.file_timer(other.content, fixed.io, bench.recipe)
    comparison = replace(bench.compare(), timer=timer)
    figures = {part.name: getattr(comparison, part.name) for part in fields(comparison)}
    return FileComparison(**figures, open_workbench=lambda: open_on(floats(), splits, quantized=quantized()))


@checks_keywords
def convert(model: object, output: PathLike, format: Format = "qdq", *, custom_ops: CustomOps | None = None) -> Path:
    """Rewrite a model that is already quantized in another format, and return the new file's path.

    Args:
        model: A QDQ model, or a legacy Caffe2-style one.
        output: The file to write.
        format: "qdq", or "qoperator" for integer operators such as QLinearConv.
        custom_ops: The path of a shared library of custom operators that the model needs, or a list of them.
    """
    Recipe(format=format)  # refuses an unknown format
    source, path = load(model), writable(output)
    refuse_input(path, source.files)
    writable(path, ".onnx")
    ops = {node.op for node in source.graph.by_name.values()}
    if "DequantizeLinear" not in ops:
        raise QbenchError(f"{source.name} is neither a QDQ nor a Caffe2-style model. To quantize it, use quantize.")
    if format == "qdq" and any(op.startswith(("QLinear", "QGemm")) for op in ops):
        raise QbenchError(
            f"{source.name} has integer operators, which are not turned back into QDQ. Use its QDQ source."
        )
    graph = infer_types(source.graph)
    if format == "qoperator":  # a recipe that the file carries would no longer give this file
        graph = replace(lower(graph), metadata={k: v for k, v in graph.metadata.items() if k != METADATA_KEY})
    with saving(graph, path) as draft:
        OnnxRuntime.of(custom_ops=custom_ops).load(draft)
    return path
