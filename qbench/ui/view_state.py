"""The state that the panels of an open model share: its latest results, and what the user is looking at."""

from collections.abc import Callable, Mapping, Sequence

from qbench.evaluation.tables import shown_output
from qbench.recipe.recipe import Recipe
from qbench.recipe.selection import no_such_node
from qbench.session.live import State
from qbench.session.session import Session
from qbench.support.errors import QbenchError
from qbench.support.progress import Job
from qbench.tuning.sensitivity import Harm
from qbench.ui.event_loop import EventLoop, Panel
from qbench.ui.harms import Caveat, caveat


class ViewState(Panel):
    """A session's latest results, with the selected nodes and the open tabs.

    It is also the selection panel. Of the selected `nodes`, `node` is the one that the inspector shows.
    """

    name = "selection"

    def __init__(self, event_loop: EventLoop, session: Session, before: "ViewState | None" = None) -> None:
        """Start with nothing selected, and with the open tabs of `before`, the view state that this one replaces."""
        self.event_loop, self.session, self.graph = event_loop, session, session.baseline.graph
        self.state = session.live.state
        self.nodes: tuple[str, ...] = ()
        self.node = ""
        self._tensor = ""  # the chosen tensor, if it is not the node's output
        self.selection_changes = 0  # counts what the user did to choose nodes, or to work on the chosen ones
        self._harms: Mapping[str, Harm] = {}
        self._finished_harms: Sequence[Harm] = ()
        self.harms_are_rough = False
        # By view, since a workbench can be shown more than once.
        self._tabs: dict[str, str] = before._tabs if before else {}

    def take(self, state: State) -> None:
        """Adopt a new state of the session, and select the first layer if nothing is selected yet."""
        self.state, self.event_loop.progress, self.event_loop.failure = state, state.progress, state.failure
        if not self.node and state.nodes:
            first = next((row for row in state.nodes if row.multiply_adds), state.nodes[0])
            self.nodes, self.node = (first.name,), first.name

    @property
    def tensor(self) -> str:
        """The tensor that the inspector shows: the one that was chosen, or else the selected node's output."""
        if self._tensor or not self.node or not self.state.candidate:
            return self._tensor
        return shown_output(self.graph, self.state.candidate, self.graph.by_name[self.node])

    @property
    def harms(self) -> Mapping[str, Harm]:
        """Each node's harm from the latest sensitivity run, even one that is under way or was cancelled."""
        if self._finished_harms is not self.session.harms:
            self._finished_harms = self.session.harms
            self.show_harms(self._finished_harms)
        return self._harms

    @property
    def harm_caveats(self) -> Mapping[str, Caveat]:
        harms = self.harms
        rows = (row for row in self.state.nodes if row.name in harms)
        return {r.name: found for r in rows if (found := caveat(harms[r.name], r.precision, self.harms_are_rough))}

    @property
    def is_rebuilding(self) -> bool:
        """Whether an edit's model is still being built. Redrawing meanwhile would only delay its first figure."""
        return "candidate" in self.state.stale and not self.state.failure

    def show_harms(self, harms: Sequence[Harm], are_rough: bool = False) -> None:
        self._harms, self.harms_are_rough = {harm.name: harm for harm in harms if harm.samples}, are_rough

    def shows(self, tab: str) -> bool:
        """Return whether any view of the page has this tab open."""
        return tab in self._tabs.values()

    def run[T](self, label: str, work: Callable[[Job], T], then: Callable[[T], object]) -> Job:
        """Run work on the session's worker as a labelled task, and call `then` with its result."""
        pending = self.session.submit(work)
        self.event_loop.watch(label, pending, then)
        return pending.job

    def restore(self, recipe: Recipe) -> None:
        """Adopt a recipe as one undo step, and show any warnings in the status panel."""
        with self.event_loop.showing_warnings():
            self.session.restore(recipe)

    def check_nodes(self, nodes: Sequence[str]) -> None:
        for name in nodes:
            if name not in self.graph.by_name:
                raise QbenchError(no_such_node(name, self.graph))

    def on_tab(self, view: str, tab: str) -> None:
        self._tabs[view] = tab

    def on_keep(self) -> None:
        """Note that the user is working on the selection, so that no task moves it."""
        self.selection_changes += 1

    def on_nodes(self, nodes: Sequence[str], node: str = "") -> None:
        self.session.live.give_way()
        self.on_keep()
        self.nodes, self._tensor = tuple(nodes), ""
        self.node = node or (nodes[0] if nodes else self.node)

    def on_tensor(self, tensor: str, keep_node: bool = False) -> None:
        """Show a tensor in the inspector and, unless `keep_node`, select the node that it belongs to."""
        owner = self.graph.producers.get(tensor) or next(iter(self.graph.readers(tensor)), None)
        if owner and not keep_node:
            # A folded Relu has no settings to speak of. Those of the layer that it is a part of matter.
            view = self.state.candidate.nodes[owner.name] if self.state.candidate else None
            is_part = view and view.is_part and view.runs_as in self.graph.by_name
            self.on_nodes([view.runs_as if view and is_part else owner.name])
        self.on_keep()
        self._tensor = tensor

    def draw(self) -> object:
        return {"nodes": self.nodes, "node": self.node, "tensor": self.tensor}


class ViewPanel(Panel):
    """A panel that shows part of an open model's `ViewState`."""

    def __init__(self, view_state: ViewState) -> None:
        self.view_state, self.event_loop, self.session = view_state, view_state.event_loop, view_state.session

    @property
    def state(self) -> State:
        return self.view_state.state
