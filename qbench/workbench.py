"""`Workbench`, the public class for working on one model from Python or in a notebook."""

from __future__ import annotations

import functools
import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from qbench.backends.onnxruntime.backend import OnnxRuntime
from qbench.backends.onnxruntime.session import CustomOps, Provider
from qbench.evaluation.comparison import Comparison
from qbench.evaluation.evaluator import DEFAULT_MEMORY_MB
from qbench.evaluation.tables import NodeRow, TensorRow
from qbench.metrics.tasks import MetricChoice
from qbench.recipe.recipe import Recipe, make_budget
from qbench.recipe.selection import Nodes
from qbench.recipe.settings import SETTING_DESCRIPTIONS
from qbench.session.edits import OPTION_DESCRIPTIONS
from qbench.session.export import Export, warn_if_missed
from qbench.session.opening import as_recipe, open_session
from qbench.session.progress_bar import progress_bar
from qbench.session.resuming import Reopen, reopener
from qbench.session.script import Opening, opening_of
from qbench.session.session import Session
from qbench.support.errors import QbenchError, checks_keywords, warn
from qbench.support.files import PathLike
from qbench.support.memory import trim_heap
from qbench.support.progress import Job
from qbench.support.signatures import shows_keywords
from qbench.tuning.diagnosis import Diagnosis
from qbench.tuning.search import DEFAULT_TIME_LIMIT_S, Tuning
from qbench.tuning.sensitivity import Harm
from qbench.tuning.trials import Objective

if TYPE_CHECKING:
    import pandas as pd

    from qbench.plots.library import Plots
    from qbench.ui.app import App


class Workbench:
    """A float model, its samples, and the recipe that quantizes it.

        bench = qbench.Workbench("model.onnx", "samples.npz")
        bench.set("/conv1/Conv", precision="float")
        bench.compare()
        bench.export("model-int8.onnx")

    As the last line of a notebook's cell, it shows the interactive workbench. In a `with` statement, it is closed
    at the end of the block.

    Args:
        model: The float model: a path, an `onnx.ModelProto`, "hf://org/repo/file.onnx", or a `torch.nn.Module`.
            Without one, the workbench opens on a form that asks for it.
        data: The samples to calibrate on: arrays, feeds, a file or folder, `qbench.images` or `qbench.texts`.
            Without `validation`, a part of them is held out for scoring.
        validation: Samples to score on, in any form that `data` takes. Half of them guide edits and searches, and
            the other half confirm the export.
        metric: The task's metric: a name such as "top1" or "perplexity", a function of (outputs by name, labels),
            or a `qbench.Scoring`. By default, it is inferred from the outputs and the labels.
        recipe: A `Recipe` to start from, or the path of one, or of a model that qbench exported.
        quantized: Any tool's quantized file of the model, to inspect read-only.
        ignore_outputs: The names of outputs to leave out of the verdict, or patterns with `*` and `?`.
        providers: ONNX Runtime's execution providers. By default, the CPU.
        custom_ops: The path of a shared library of custom operators that the model needs, or a list of them.
        memory_mb: The memory for the activations that are kept to make edits fast.
        executor: Where samples are run: any `concurrent.futures.Executor`, or a Dask client, cluster or scheduler's
            address. By default, on this machine's cores.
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
        backend = OnnxRuntime.of(providers, custom_ops)

        def open_inputs(
            read: Sequence[Any],
            given: Sequence[Any],
            job: Job,
            metric: MetricChoice = metric,
            recipe: Recipe | None = first,
        ) -> tuple[Session, Opening]:
            """Open a session on a model, data, validation data and a quantized file.

            `given` holds these four as the user wrote them, and `read` the same, or what the loader has read of them.
            """
            session = open_session(read, metric, recipe, ignore_outputs, backend, memory_mb, executor, job)
            model, data, validation, _ = given
            opening = opening_of(
                model, data, recipe, validation=validation, metric=metric, providers=providers, custom_ops=custom_ops
            )
            self._reopen = reopener(open_inputs, session, given, metric)
            self._opened = session, opening
            return self._opened

        self._opener = open_inputs if model is None else None
        inputs = model, data, validation, quantized
        if model is not None:
            with progress_bar() as show:
                open_inputs(inputs, inputs, Job(show))
        elif any(part is not None for part in inputs):
            raise QbenchError("No model was given. Pass one first, or pass nothing to choose in the loader.")

    @property
    def session(self) -> Session:
        """The state behind the workbench, which its front ends share. It is not a stable interface."""
        if self._opened is None:
            raise QbenchError(
                "No model is open, or it was closed. Choose one in the loader, or pass one to Workbench()."
            )
        return self._opened[0]

    @property
    def plot(self) -> Plots:
        """The charts as matplotlib figures, such as `bench.plot.ranges()` and `bench.plot.values(tensor)`."""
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

    @shows_keywords(SETTING_DESCRIPTIONS)
    def set(self, nodes: Nodes = None, *, op: str | None = None, **settings: Any) -> None:
        """Change how some nodes are quantized, as one undo step. Settings that you leave out keep their values.

            bench.set("/block1/*", range_method="mse")
            bench.set(op="Gemm", precision="float")

        A pattern quantizes only the nodes that qbench would quantize by default. A name or `op` insists.

        Args:
            nodes: A node's name, a pattern with `*` and `?`, or a list of these.
            op: An operator type, such as "Conv". It selects those nodes, or narrows `nodes` to them.
        """
        self.session.set(nodes, op, settings)

    def set_range(self, tensor: str, low: float | None = None, high: float | None = None) -> None:
        """Set an activation's clip range by hand, as one undo step. The range is widened to hold zero.

        Args:
            tensor: The activation's name, as `tensors()` lists it.
            low: The lower end. Leave out both ends to go back to the calibrated range.
            high: The upper end.
        """
        if (low is None) != (high is None):
            raise QbenchError("Give both ends of the range, or neither to go back to the calibrated one.")
        self.session.set_range(tensor, None if low is None or high is None else (low, high))

    @shows_keywords(OPTION_DESCRIPTIONS)
    def configure(self, **options: Any) -> None:
        """Change options of the whole recipe, as one undo step. Options that you leave out keep their values.

        Args:
        """
        self.session.configure(options)

    def undo(self) -> bool:
        """Take back the last edit. Return whether there was one."""
        return self.session.move(-1)

    def redo(self) -> bool:
        """Make the last undone edit again. Return whether there was one."""
        return self.session.move(+1)

    def compare(self) -> Comparison:
        """Score the current recipe against the float model, and return the figures with their verdict."""
        recipe = self.recipe
        comparison = self.session.call(functools.partial(self.session.compare, recipe))
        self.session.live.record(recipe, comparison)
        return comparison

    def nodes(self) -> pd.DataFrame:
        """Return a table of each node's precision, its kernel in ONNX Runtime, its error, and why it is float."""
        return _table(self.session.call(functools.partial(self.session.nodes, self.recipe)), NodeRow)

    def tensors(self) -> pd.DataFrame:
        """Return a table of each activation's range, quantization parameters, clipping and error."""
        return _table(self.session.call(functools.partial(self.session.tensors, self.recipe)), TensorRow)

    @checks_keywords
    def sensitivity(self, exhaustive: bool = False) -> pd.DataFrame:
        """Return a table of the error that each node causes when it alone is quantized, the most harmful first.

        Args:
            exhaustive: Score every node on about 64 samples. By default, only the worst nodes get more than a few.
        """
        work = functools.partial(self.session.sensitivity, self.recipe, exhaustive=exhaustive)
        return _table(self.session.call(work), Harm)

    def diagnose(self, node: str) -> Diagnosis:
        """Find out why quantizing a node does harm, and which edit helps.

        The result has the `cause`, the `fix` in words, and a `recipe` with the fix made. Assign that to
        `bench.recipe` to adopt it. Both are None if no edit to this node helped.

        Args:
            node: The node's name, as `nodes()` lists it.
        """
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

        With no limit, the recipe's own budget applies, or else the default one. What you have set by hand stays.
        The choice is confirmed on samples that the search did not see. An interrupt keeps the best recipe so far.

        The result has the `recipe`, its confirmed `comparison`, whether it `met` the budget, and all the `trials`.

        Args:
            max_drop: How much worse the task's metric may get, in its own units: 0.01 is one point of top-1.
            max_kl: The largest mean KL divergence from the float model's class scores, in nats.
            min_sqnr_db: The smallest signal-to-quantization-noise ratio that each float output may have.
            max_size_mb: The largest file, in millions of bytes.
            minimize: "latency" or "size". Minimizing the size brings in 4-bit weights.
            time_limit_s: How long the search may take, 240 seconds by default, or None for no limit.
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
        """Write a report on the current recipe, as one HTML file that opens offline. Return its path.

        Args:
            path: The file to write.
            include_samples: Show the samples that changed most. By default, it holds none of your pictures or text.
        """
        from qbench.report import write_report

        return self.session.call(
            functools.partial(write_report, self.session, self.recipe, path, include_samples=include_samples)
        )

    def save_table(self, path: PathLike, table: Literal["nodes", "tensors"] = "nodes") -> Path:
        """Write the table of nodes or of tensors, and return its path.

        In a CSV file, names are escaped so that a spreadsheet does not run them as formulas.

        Args:
            path: The file to write, whose suffix is `.csv` or `.json`.
            table: "nodes" or "tensors".
        """
        from qbench.report import write_table

        if table not in ("nodes", "tensors"):
            raise QbenchError(f"table must be 'nodes' or 'tensors', not {table!r}.")
        target = self.session.check_output(path)
        return write_table(self.session.call(functools.partial(getattr(self.session, table), self.recipe)), target)

    @shows_keywords(OPTION_DESCRIPTIONS)
    def export(self, path: PathLike, **options: Any) -> Export:
        """Write the quantized model, score the written file, and warn if it misses the budget.

        The result is the file's `Path`, which also has the `recipe` and the `comparison`. Any options stay in the
        recipe, so that the workbench shows what was written.

        Args:
            path: The file to write.
        """
        self.session.check_output(path, ".onnx")
        export = self.session.call(functools.partial(self.session.export, self.session.configured(options), path))
        self.configure(**options)
        warn_if_missed(export)
        return export

    def close(self) -> None:
        """Free the model and its caches. Jupyter would otherwise keep a shown workbench in memory."""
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

    def _discard(self, session: Session) -> None:
        session.close()
        if self._opened and self.session is session:
            self._opened = self._reopen = None

    def _interface(self) -> App:
        """Return the notebook interface, and create it on first use or if its widget was closed."""
        from qbench.ui.app import App

        if self._app and self._app.page.is_closed:
            self._app.close()
            self._app = None
        if self._app is None:
            self._app = App(self._resume)
            if self._opened:
                self._app.open(*self._opened)
            elif self._opener:
                self._app.ask_for_model(self._opener, self._first_recipe, self._discard)
        return self._app

    def _ipython_display_(self) -> None:
        self._interface().display(repr(self))

    def _display_(self) -> object:
        """Return the widget for marimo to show."""
        return self._interface().page

    def __repr__(self) -> str:
        return f"<Workbench on {self.session.title if self._opened else 'no model yet'}>"


def _table(rows: Sequence[NamedTuple], kind: Any) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(list(rows), columns=kind._fields).set_index("name")
