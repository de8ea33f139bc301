"""Whole jobs in one call, for scripts."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qbench.analysis.comparison import Comparison
from qbench.analysis.evaluator import Evaluator
from qbench.analysis.metrics import MetricChoice
from qbench.analysis.tuning.search import Tuning
from qbench.model.load import HUB_PREFIX, load
from qbench.model.serialize import saving
from qbench.model.shapes import infer_types
from qbench.quantization.recipe import METADATA_KEY, Budget, Format, Recipe, make_budget, make_rule
from qbench.quantization.settings import BITS, Precision, Settings
from qbench.rewrite.lowering import lower
from qbench.runtime.runner import Provider, Runner, Runtime
from qbench.session.edits import OPTIONS, with_options
from qbench.session.export import Export, warn_if_missed
from qbench.session.opening import as_recipe
from qbench.support.errors import BudgetMissed, QbenchError, checks_keywords, no_such_option
from qbench.support.files import PathLike, writable
from qbench.workbench import Workbench

if TYPE_CHECKING:
    import pandas as pd

_OPENING_OPTIONS = ("validation", "metric", "providers", "executor")
_SEARCH_OPTIONS = ("minimize", "time_limit_s")


def quantize(
    model: object,
    data: Any = None,
    output: PathLike | None = None,
    precision: Precision | None = None,
    recipe: Recipe | PathLike | None = None,
    **options: Any,
) -> Export:
    """Write a quantized model: by default `<stem>-int8.onnx` beside the model.

    The result is that file's `Path`. It also has the `recipe` and the `comparison`, and shows the verdict as its repr.

    A `precision` without 8-bit weights takes the place of "int8" in that name, as in `<stem>-fp16.onnx`.

    It tunes to the default budget, so it never writes a collapsed or a slower model. Given `precision`, it
    holds that, and tunes only ranges, rounding and equalization. Given `recipe`, it replays that. Without
    `data` it needs a precision that works without: "dynamic", "w8", "w4" or "fp16".

    `options` are `validation`, `metric`, `providers` and `executor`, as for `Workbench`; the arguments of
    `Workbench.tune`; the options of `Workbench.configure`; and settings for every node, as for `set`.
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
    *,
    validation: Any = None,
    metric: MetricChoice = None,
    providers: Sequence[Provider] | None = None,
    executor: object = None,
    **options: Any,
) -> Export:
    """Do as `quantize` does, but without warning of a miss."""
    known = [*_OPENING_OPTIONS, *Budget.model_fields, *_SEARCH_OPTIONS, *OPTIONS, *Settings.model_fields]
    for name in options:
        if name not in known:
            raise no_such_option(name, known)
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
    session = Workbench(model, data, validation, metric, start, providers=providers, executor=executor).session
    path = session.check_output(output or _default_output(model, session.evaluator.source.path, precision), ".onnx")
    session.evaluator.scaling.refuse_guess()
    tuning = None
    if recipe is None and data is not None:
        tuning = session.call(functools.partial(session.tune, budget=start.budget, confirm=False, **search))
    refuses = bool(tuning) and not (start.budget or precision)
    try:
        export = session.call(functools.partial(session.export, session.recipe, path, refuse_clear_miss=refuses))
    except BudgetMissed as error:
        stopped = tuning and tuning.stopped
        advice = f"{stopped} Give a longer time_limit_s" if stopped else "Give more samples"
        raise BudgetMissed(f"Nothing was written: {error}. {advice}, or set a budget that you accept.") from None
    return _detached(export, session.evaluator, tuning)


def _detached(export: Export, evaluator: Evaluator, tuning: Tuning | None) -> Export:
    """Return a result that does not hold the open model in memory. If no search timed it, it times the two files."""
    latency, timer = tuning.comparison.known_latency if tuning else None, None
    if evaluator.has_data and not latency:
        timer = evaluator.stopwatch.file_timer(export.path, export.recipe.timing)
    notes = (*export.comparison.notes, *([tuning.stopped] if tuning and tuning.stopped else []))
    comparison = replace(export.comparison, timer=timer, known_latency=latency, notes=notes)
    return Export.of(export.path, export.recipe, comparison)


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _take_budget(options: dict[str, Any]) -> Budget | None:
    """Its limits are given either one by one, or together as `budget`."""
    single, together = make_budget(**_take(options, Budget.model_fields)), Recipe(budget=options.get("budget")).budget
    if single and together:
        raise QbenchError("Give the limits one by one or in budget, not both.")
    return single or together


def _default_output(model: object, path: Path | None, precision: Precision | None) -> Path:
    if path is None:
        raise QbenchError("The model has no file for the result to go beside. Give an output path.")
    is_cached = isinstance(model, str) and model.startswith(HUB_PREFIX)
    ending = precision if precision in BITS and BITS[precision].weights != 8 else "int8"
    return (Path.cwd() if is_cached else path.parent) / f"{path.stem}-{ending}.onnx"


@dataclass(frozen=True, repr=False)
class FileComparison(Comparison):
    """A comparison of two files. Its read-only `workbench` shows their tables, kernels and histograms."""

    workbench: Workbench = field(kw_only=True, compare=False)

    def nodes(self) -> pd.DataFrame:
        return self.workbench.nodes()

    def tensors(self) -> pd.DataFrame:
        return self.workbench.tensors()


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
    executor: object = None,
    timing: Any = None,
) -> FileComparison:
    """Score any tool's quantized file against its float model, on all of `data`.

    The limits make the result's `verdict` a gate. `ignore_outputs` and `timing` are as for `Workbench.configure`.
    """
    if quantized_model is None:
        raise QbenchError("No quantized model was given. Pass the file to compare with the float model.")
    budget = make_budget(max_drop=max_drop, max_kl=max_kl, min_sqnr_db=min_sqnr_db, max_size_mb=max_size_mb)
    recipe = Recipe(budget=budget, ignore_outputs=ignore_outputs, timing=timing or {})
    bench = Workbench(
        float_model, data, None, metric, recipe, quantized=quantized_model, providers=providers, executor=executor
    )
    comparison = bench.compare()
    return FileComparison(**{f.name: getattr(comparison, f.name) for f in fields(comparison)}, workbench=bench)


@checks_keywords
def convert(model: object, output: PathLike, format: Format = "qdq") -> Path:
    """Rewrite a quantized file: a legacy Caffe2-style one as QDQ, or either as integer operators."""
    Recipe(format=format)  # refuses an unknown format
    source, path = load(model), writable(output)
    source.protect(path)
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
        Runner(draft, Runtime())
    return path
