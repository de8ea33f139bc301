"""The workbench's charts, for use from Python."""

from functools import partial

from matplotlib.figure import Figure

from qbench.calibration.summary import Summary
from qbench.evaluation.candidate import Candidate
from qbench.evaluation.tensor_errors import TensorError
from qbench.plots import overview, tensors
from qbench.plots.drawing import figure
from qbench.plots.tradeoff import Cost, index_of, tradeoff
from qbench.recipe.selection import no_such_node
from qbench.session.edits import check_activation
from qbench.session.session import Session
from qbench.support.errors import QbenchError


class Plots:
    """The methods of `Workbench.plot` each return a matplotlib figure of the current recipe."""

    def __init__(self, session: Session) -> None:
        self._session, self._baseline = session, session.baseline

    def _candidate(self) -> Candidate:
        return self._session.call(partial(self._session.candidate, self._session.recipe))

    def _summary(self, tensor: str) -> Summary:
        check_activation(tensor, self._baseline.graph)
        return self._session.call(lambda job: self._baseline.statistics.summary(tensor, job))

    def _error(self, tensor: str) -> TensorError:
        self._summary(tensor)
        if error := self._session.call(partial(self._session.errors, self._session.recipe)).get(tensor):
            return error
        raise QbenchError(f"{tensor!r} has no error to show: it is fused away, or no sample reached it.")

    def values(self, tensor: str, log: bool = True) -> Figure:
        """Draw an activation's calibration histogram, with its clip range.

        Args:
            tensor: The activation's name, as `tensors()` lists it.
            log: Show the counts on a logarithmic scale.
        """
        summary = self._summary(tensor)
        return figure(tensors.value_histogram(summary, self._candidate().tensors.get(tensor), log))

    def errors(self, tensor: str, log: bool = True) -> Figure:
        """Draw the histogram of an activation's local and accumulated error.

        Args:
            tensor: The activation's name, as `tensors()` lists it.
            log: Show the counts on a logarithmic scale.
        """
        return figure(tensors.error_histogram(self._error(tensor), log))

    def scatter(self, tensor: str) -> Figure:
        """Draw an activation's float values against its quantized ones.

        Args:
            tensor: The activation's name, as `tensors()` lists it.
        """
        return figure(tensors.value_scatter(self._error(tensor)), height=4)

    def channels(self, tensor: str) -> Figure:
        """Draw an activation's range and error in each channel.

        Args:
            tensor: The activation's name, as `tensors()` lists it.
        """
        channels, errors = self._summary(tensor).channels, tensors.channel_errors(self._error(tensor))
        if not channels:
            raise QbenchError(f"{tensor!r} has no fixed number of channels. values() shows it whole.")
        ranges = tensors.channel_ranges(channels, self._candidate().tensors.get(tensor))
        return figure(ranges, *filter(None, [errors]))

    def weights(self, node: str, log: bool = True) -> Figure:
        """Draw a node's weights and their rounding error, whole and by channel.

        Args:
            node: The node's name, as `nodes()` lists it.
            log: Show the counts on a logarithmic scale.
        """
        nodes = self._candidate().nodes
        if node not in nodes:
            raise QbenchError(no_such_node(node, self._baseline.graph))
        if not (weights := nodes[node].weights):
            raise QbenchError(f"Node {node!r} has no integer weights. nodes() gives each node's precision.")
        return figure(*tensors.weight_charts(*weights(), log), height=2)

    def ranges(self) -> Figure:
        """Draw every activation's error and range, along the graph."""
        rows = self._session.call(partial(self._session.tensors, self._session.recipe))
        return figure(*overview.ranges(rows), width=10)

    def sensitivity(self) -> Figure:
        """Draw each node's harm along the graph. It is measured first, if it has not been."""
        session = self._session
        harms = session.harms or session.call(lambda job: session.sensitivity(session.recipe, job))
        in_float = {name for name, view in self._candidate().nodes.items() if view.precision == "float"}
        return figure(overview.sensitivity(harms, list(self._baseline.graph.by_name), in_float), width=10)

    def tradeoff(self, cost: Cost = "size", accuracy: str | None = None) -> Figure:
        """Draw the accuracy of the recipes scored so far against their cost.

        Args:
            cost: "size" or "latency".
            accuracy: "KL", "SQNR", "agreement" or the metric's name. For the last two, recipes that a search
                stopped scoring early are first scored on all the samples.
        """
        if accuracy not in (None, "KL", "SQNR"):
            self._session.call(self._session.complete_tried)
        tried = self._session.live.state.tried
        return figure(tradeoff(tried, cost, accuracy, index_of(self._session.recipe, tried)), height=4)
