"""The public façade."""

from __future__ import annotations

import functools
import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from qbench.analysis.comparison import Comparison
from qbench.analysis.diagnosis import Diagnosis
from qbench.analysis.evaluator import DEFAULT_MEMORY_MB
from qbench.analysis.metrics import MetricChoice
from qbench.analysis.sensitivity import Harm
from qbench.analysis.tables import NodeRow, TensorRow
from qbench.analysis.tuning.search import DEFAULT_TIME_LIMIT_S, Tuning
from qbench.analysis.tuning.trials import Objective
from qbench.quantization.recipe import Recipe, make_budget
from qbench.quantization.selection import Nodes
from qbench.runtime.arena import trim_heap
from qbench.runtime.runner import CustomOps, Provider, Runtime
from qbench.session.export import Export, warn_if_missed
from qbench.session.opening import as_recipe, open_session
from qbench.session.progress_bar import ProgressBar
from qbench.session.resuming import Reopen, reopener
from qbench.session.script import Opening, opening_of
from qbench.session.session import Session
from qbench.support.errors import QbenchError, checks_keywords, warn
from qbench.support.files import PathLike
from qbench.support.progress import Job

if TYPE_CHECKING:
    import pandas as pd

    from qbench.plots.library import Plots
    from qbench.ui.app import App


class Workbench:
    """A float model, its samples, and the recipe that quantizes it. As a cell's last line, it shows itself.

        bench = qbench.Workbench("model.onnx", "samples.npz")
        bench.set("/conv1/Conv", precision="float")
        bench.compare()
        bench.export("model-int8.onnx")

    In a `with` statement, it is closed at the end of the block.

    Args:
        model: A path, an `onnx.ModelProto`, "hf://org/repo/file.onnx", or a `torch.nn.Module`.
            With none, the workbench opens on a loader.
        data: Samples to calibrate on. Without `validation`, seeded parts of them are held out for scoring.
        validation: Samples to score on.
        metric: "top1", "top5", "perplexity", or a function of (outputs by name, labels).
        recipe: A `Recipe` to start from, or the path of one, or of a model that qbench exported.
        quantized: Any tool's quantized file of the model, to inspect read-only.
        ignore_outputs: The names of outputs to leave out of the verdict, or patterns with * and ?.
        providers: ONNX Runtime's execution providers. By default, the CPU.
        custom_ops: The path of a shared library of custom operators that the model needs, or a list of them.
        memory_mb: The budget for the activations that are kept to make edits fast.
        executor: Runs calibration, scoring and sensitivity: any `concurrent.futures.Executor`, or a Dask
            client, cluster or scheduler's address. By default, this machine's cores.
    """

    @checks_keywords
    def __init__(
        self,
        model: object = None,
        data: Any = None,
        validation: Any = None,
        metric: MetricChoice = None,
        recipe: Recipe | PathLike | None = None,
        *,
        quantized: object = None,
        ignore_outputs: str | Sequence[str] | None = None,
        providers: Sequence[Provider] | None = None,
        custom_ops: CustomOps | None = None,
        memory_mb: float = DEFAULT_MEMORY_MB,
        executor: object = None,
    ) -> None:
        self._opened: tuple[Session, Opening] | None = None
        self._app: App | None = None
        self._reopen: Reopen | None = None
        first = self._first_recipe = as_recipe(recipe)
        runtime = Runtime.of(providers, custom_ops)

        def open_inputs(
            read: Sequence[Any],
            given: Sequence[Any],
            job: Job,
            metric: MetricChoice = metric,
            recipe: Recipe | None = first,
        ) -> tuple[Session, Opening]:
            """Both hold a model, data, validation data and a quantized file. The loader reads them ahead."""
            model, data, validation, quantized = read
            session = open_session(
                model, data, validation, metric, recipe, quantized, ignore_outputs, runtime, memory_mb, executor, job
            )
            opening = opening_of(
                given[0],
                given[1],
                recipe,
                validation=given[2],
                metric=metric,
                providers=providers,
                custom_ops=custom_ops,
            )
            self._reopen = reopener(open_inputs, session, given, metric)
            self._opened = session, opening
            return self._opened

        self._opener = open_inputs if model is None else None
        inputs = model, data, validation, quantized
        if model is not None:
            with ProgressBar() as bar:
                open_inputs(inputs, inputs, Job(bar.show))
        elif any(part is not None for part in inputs):
            raise QbenchError("No model was given. Pass one first, or pass nothing to choose in the loader.")

    @property
    def session(self) -> Session:
        if self._opened is None:
            raise QbenchError(
                "No model is open, or it was closed. Choose one in the loader, or pass one to Workbench()."
            )
        return self._opened[0]

    @property
    def plot(self) -> Plots:
        """The charts as matplotlib figures: `bench.plot.ranges()`, `bench.plot.values(tensor)`, ..."""
        from qbench.plots.library import Plots

        return Plots(self.session)

    @property
    def selection(self) -> list[str]:
        """The nodes that are selected in the workbench. Assign a name, or a list of names, to select them."""
        return self._app.selection if self._app else []

    @selection.setter
    def selection(self, nodes: str | Sequence[str]) -> None:
        self._interface().select([nodes] if isinstance(nodes, str) else list(nodes))

    @property
    def recipe(self) -> Recipe:
        """Every choice made so far. Assigning a recipe, or the path of one, is one undo step."""
        return self.session.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe | PathLike) -> None:
        self.session.restore(as_recipe(recipe) or Recipe())

    def set(self, nodes: Nodes = None, *, op: str | None = None, **settings: Any) -> None:
        """Change nodes' settings, such as `precision="float"`.

        `nodes` is a name, a pattern with * and ?, or a list of these; `op` selects, or narrows, by operator.
        A pattern quantizes the nodes that the plain recipe would. A name or `op` overrides its judgement.
        """
        self.session.set(nodes, op, settings)

    def set_range(self, tensor: str, low: float | None = None, high: float | None = None) -> None:
        """Set an activation's range by hand. It is widened to hold zero. With no bounds, it is calibrated."""
        if (low is None) != (high is None):
            raise QbenchError("Give both ends of the range, or neither to go back to the calibrated one.")
        self.session.set_range(tensor, None if low is None or high is None else (low, high))

    def configure(self, **options: Any) -> None:
        """Change options of the whole recipe: `format`, `target`, `integer_io`, `shapes`, `timing`, ..."""
        self.session.configure(options)

    def undo(self) -> bool:
        """Return whether there was anything to undo."""
        return self.session.move(-1)

    def redo(self) -> bool:
        """Return whether there was anything to redo."""
        return self.session.move(+1)

    def compare(self) -> Comparison:
        """The current recipe against the float model."""
        recipe = self.recipe
        comparison = self.session.call(functools.partial(self.session.compare, recipe))
        self.session.live.record(recipe, comparison)
        return comparison

    def nodes(self) -> pd.DataFrame:
        """Each node's precision, the kernel that ONNX Runtime runs for it, its error, and why it is float."""
        return _table(self.session.call(functools.partial(self.session.nodes, self.recipe)), NodeRow)

    def tensors(self) -> pd.DataFrame:
        """Each float activation's range, grid, clipping, and local and accumulated error."""
        return _table(self.session.call(functools.partial(self.session.tensors, self.recipe)), TensorRow)

    @checks_keywords
    def sensitivity(self, exhaustive: bool = False) -> pd.DataFrame:
        """The harm that each node does when it alone is quantized, the most harmful first.

        Only the worst nodes get many samples, unless `exhaustive`.
        """
        work = functools.partial(self.session.sensitivity, self.recipe, exhaustive=exhaustive)
        return _table(self.session.call(work), Harm)

    def diagnose(self, node: str) -> Diagnosis:
        """Why a node does harm, and the edit that helps. To make it, assign the result's `recipe`."""
        return self.session.call(functools.partial(self.session.diagnose, self.recipe, node))

    @checks_keywords
    def tune(
        self,
        max_drop: float | None = None,
        max_kl: float | None = None,
        min_sqnr_db: float | None = None,
        max_size_mb: float | None = None,
        minimize: Objective = "latency",
        time_limit_s: float | None = DEFAULT_TIME_LIMIT_S,
    ) -> Tuning:
        """Search for the fastest, or smallest, recipe within the limits, and adopt it as one undo step.

        With no limit, the recipe's own budget applies, or else the default one. What you have set stays.
        The pick is confirmed on samples that the search did not see. An interrupt keeps the best so far.
        """
        budget = make_budget(max_drop=max_drop, max_kl=max_kl, min_sqnr_db=min_sqnr_db, max_size_mb=max_size_mb)
        tuning = self.session.call(
            lambda job: self.session.tune(job, budget or self.recipe.budget, minimize, time_limit_s),
            survives_interrupt=True,
        )
        if not tuning.met:
            warn(f"The nearest recipe found {tuning.comparison.verdict.text}.", stacklevel=3)
        return tuning

    @checks_keywords
    def report(self, path: PathLike, include_samples: bool = False) -> Path:
        """Write one HTML file that opens offline. It holds none of your pictures or text unless asked to."""
        from qbench.report import write_report

        return self.session.call(
            functools.partial(write_report, self.session, self.recipe, path, include_samples=include_samples)
        )

    def save_table(self, path: PathLike, table: Literal["nodes", "tensors"] = "nodes") -> Path:
        """Write a table as CSV or JSON, by the suffix. Unlike with pandas, no name can become a formula."""
        from qbench.report import write_table

        if table not in ("nodes", "tensors"):
            raise QbenchError(f"table must be 'nodes' or 'tensors', not {table!r}.")
        target = self.session.check_output(path)
        return write_table(self.session.call(functools.partial(getattr(self.session, table), self.recipe)), target)

    def export(self, path: PathLike, **options: Any) -> Export:
        """Write the model, score the written file, and warn if it misses the budget.

        `options` are those of `configure`. They then change the recipe, so that what is shown is what was written.
        """
        self.session.check_output(path, ".onnx")
        export = self.session.call(functools.partial(self.session.export, self.session.configured(options), path))
        self.configure(**options)
        warn_if_missed(export)
        return export

    def close(self) -> None:
        """Let go of the model and its caches. Jupyter would otherwise keep a shown workbench in memory."""
        if self._app:
            self._app.close()
        if self._opened:
            self.session.close()
        self._app = self._opened = self._opener = self._reopen = None
        gc.collect()  # a session refers to itself, so its gigabytes would wait for Python's rare full collection
        trim_heap()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _resume(self, recipe: Recipe, job: Job) -> tuple[Session, Opening]:
        assert self._reopen
        return self._reopen(recipe, job)

    def _interface(self) -> App:
        from qbench.ui.app import App

        if self._app is None:
            self._app = App(self._resume)
            if self._opened:
                self._app.open(*self._opened)
            elif self._opener:
                self._app.ask_for_model(self._opener, self._first_recipe)
        return self._app

    def _ipython_display_(self) -> None:
        self._interface().display(repr(self))

    def __repr__(self) -> str:
        return f"<Workbench on {self.session.title if self._opened else 'no model yet'}>"


def _table(rows: Sequence[NamedTuple], kind: Any) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(list(rows), columns=kind._fields).set_index("name")
