"""The commands of the command line. Each is a thin call of the Python API."""

import json
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import qbench
from qbench.cli import notebooks
from qbench.cli.options import BudgetOptions, CustomOps, Data, Deployment, NodeSettings, TimingOptions, given, grouped
from qbench.support.errors import QbenchError

if TYPE_CHECKING:
    from qbench.evaluation.comparison import Comparison

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
_TO_JUPYTER = {"allow_extra_args": True, "ignore_unknown_options": True}

Model = Annotated[str, Argument(help="An ONNX file, or hf://org/repo/file.onnx.")]
Validation = Annotated[str | None, Option(help="Samples to score on. By default, a part of --data.")]
RecipePath = Annotated[str | None, Option("--recipe", help="A recipe, or a model that qbench exported.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Launch = Annotated[bool, Option(help="Whether to start JupyterLab.")]


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"qbench {version('qbench')}")
        raise typer.Exit


@app.callback()
def root(
    _: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """An interactive quantization workbench for ONNX models."""


def _print_verdict(comparison: "Comparison", as_json: bool, heading: str = "", gate: bool = True, **extra: Any) -> None:
    """Print a comparison as text or JSON. With `gate`, exit with status 1 if it misses the budget."""
    print(json.dumps(extra | comparison.to_dict(), indent=2) if as_json else f"{heading}{comparison}")
    if gate and comparison.verdict.missed:
        raise typer.Exit(1)


@app.command(context_settings=_TO_JUPYTER)
def demo(context: typer.Context, launch: Launch = True) -> None:
    """Copy the demo notebook here, and open it. Further options go to JupyterLab."""
    notebooks.check_jupyter_options(context.args)
    path = notebooks.copy_demo()
    if launch:
        notebooks.launch(path, context.args)


def _model_and_jupyter_options(first: str | None, others: list[str]) -> tuple[str | None, list[str]]:
    """Separate the model from JupyterLab's options, since Typer takes the first unknown word for the model."""
    if first is None or not first.startswith("-"):
        return first, others
    model = next((word for word in others if word.lower().endswith(".onnx")), None)
    return model, [word for word in (first, *others) if word != model]


@app.command(context_settings=_TO_JUPYTER)
@grouped
def lab(
    context: typer.Context,
    samples: Data,
    model: Annotated[str | None, Argument(help="Leave it out to pick one in the notebook.")] = None,
    validation: Validation = None,
    recipe: RecipePath = None,
    launch: Launch = True,
) -> None:
    """Open a ready notebook on a model. Further options go to JupyterLab."""
    model, jupyter_options = _model_and_jupyter_options(model, context.args)
    notebooks.check_jupyter_options(jupyter_options)
    others = samples.scoring() | given(recipe=recipe)
    path = notebooks.write_for(model, samples.sources(validation), others)
    if launch:
        notebooks.launch(path, jupyter_options)


@app.command()
@grouped
def quantize(
    model: Model,
    *,
    output: Annotated[
        str | None,
        Option("--output", "-o", help="By default, MODEL-int8.onnx, or MODEL-PRECISION.onnx without 8-bit weights."),
    ] = None,
    samples: Data,
    validation: Validation = None,
    precision: Annotated[str | None, Option(help="Hold w8a8, dynamic, w8, w4, fp16, w8a16 or w4a8.")] = None,
    recipe: RecipePath = None,
    limits: BudgetOptions,
    minimize: Annotated[str | None, Option(help="latency (the default) or size.")] = None,
    time_limit_s: Annotated[float | None, Option(help="For the search. By default, 240.")] = None,
    deployment: Deployment,
    settings: NodeSettings,
    timing: TimingOptions,
    as_json: AsJson = False,
) -> None:
    """Tune a model to a budget, write it, and print how the written file compares."""
    from qbench.api import quantize_and_score

    arguments = samples.arguments(validation) | given(precision=precision, minimize=minimize, time_limit_s=time_limit_s)
    for group in (limits, deployment, settings, timing):
        arguments |= group.arguments()
    export = quantize_and_score(model, output=output, recipe=recipe, **arguments)
    _print_verdict(export.comparison, as_json, f"Wrote {export.path}\n", output=str(export.path))


def _require_data(samples: Data) -> None:
    if samples.data is None:
        raise QbenchError("This command runs the model on samples. Give --data.")


@app.command()
@grouped
def compare(
    float_model: Model,
    quantized_model: Model,
    samples: Data,
    limits: BudgetOptions,
    timing: TimingOptions,
    as_json: AsJson = False,
) -> None:
    """Score any tool's quantized file against its float model. With a limit, it is a gate for CI."""
    _require_data(samples)
    comparison = qbench.compare(
        float_model, quantized_model, **samples.arguments(), **limits.arguments(), **timing.arguments()
    )
    _print_verdict(comparison, as_json, gate=bool(limits.arguments()))


@app.command()
@grouped
def sensitivity(
    model: Model,
    samples: Data,
    validation: Validation = None,
    recipe: RecipePath = None,
    top: Annotated[int, Option(min=1, help="How many nodes to print, unless with --json.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Rank the nodes by the harm that quantizing each does."""
    _require_data(samples)
    table = qbench.Workbench(model, recipe=recipe, **samples.arguments(validation)).sensitivity()
    if as_json:
        print(table.reset_index().to_json(orient="records", indent=2, double_precision=15))
    else:
        print(table.head(top).to_string(float_format="{:.3g}".format, index_names=False))


@app.command()
@grouped
def report(
    model: Model,
    samples: Data,
    validation: Validation = None,
    recipe: RecipePath = None,
    quantized: Annotated[str | None, Option(help="Report on this quantized file, from any tool.")] = None,
    output: Annotated[str | None, Option("--output", "-o", help="By default, report.html.")] = None,
    include_samples: Annotated[bool, Option("--include-samples", help="Show your pictures or text in it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write one HTML file that a reviewer can read offline."""
    from qbench.session.default_paths import default_report_path

    bench = qbench.Workbench(model, recipe=recipe, quantized=quantized, **samples.arguments(validation))
    path = bench.report(output or default_report_path(bench.session.baseline.source), include_samples=include_samples)
    print(json.dumps({"output": str(path)}) if as_json else f"Wrote {path}")


@app.command()
def convert(
    model: Model,
    output: Annotated[str, Option("--output", "-o")],
    format: Annotated[str, Option(help="qdq or qoperator.")] = "qdq",
    custom_ops: CustomOps = None,
    as_json: AsJson = False,
) -> None:
    """Rewrite a legacy Caffe2-style file as QDQ, or a QDQ file as integer operators."""
    path = qbench.convert(model, output, format, custom_ops=custom_ops)  # type: ignore[arg-type]
    print(json.dumps({"output": str(path)}) if as_json else f"Wrote {path}")
