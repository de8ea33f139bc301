"""The workbench in a notebook: a loader until a model is open, and then its panels."""

from collections.abc import Callable, Sequence

from IPython.display import display

from qbench.recipe.recipe import Recipe
from qbench.session.live import State
from qbench.session.resuming import Reopen
from qbench.session.script import Opening
from qbench.session.session import Session
from qbench.support.progress import Job
from qbench.ui.event_loop import EventLoop, Panel
from qbench.ui.page import Page
from qbench.ui.panels.export import Exporter
from qbench.ui.panels.graph import ColouringPanel
from qbench.ui.panels.header import Resume, Strip, Toolbar
from qbench.ui.panels.inspector import Inspector
from qbench.ui.panels.loader import Loader, Opener
from qbench.ui.panels.ranges import Ranges
from qbench.ui.panels.samples import Samples
from qbench.ui.panels.search import Diagnoser, SearchPanel
from qbench.ui.panels.table import Nodes, Outline
from qbench.ui.panels.tradeoff import Tradeoff
from qbench.ui.summary import SavedFigures
from qbench.ui.view_state import ViewState


class App:
    """The notebook interface of one `Workbench`. It puts panels on the page, and feeds them a session's results."""

    def __init__(self, reopen: Reopen) -> None:
        self._event_loop, self._reopen = EventLoop(), reopen
        self._summary = SavedFigures(self._event_loop.page.model_id)
        self._event_loop.page.summary_id = self._event_loop.page.model_id
        self._view_state: ViewState | None = None
        self._unsubscribe: Callable[[], None] = lambda: None

    @property
    def page(self) -> Page:
        return self._event_loop.page

    def ask_for_model(self, opener: Opener, recipe: Recipe | None, discard: Callable[[Session], None]) -> None:
        """Show the loader. `discard` closes a session that the loader opened and cannot use."""

        def show(session: Session, opening: Opening) -> None:
            def go_back(failure: str) -> None:
                discard(session)
                loader.show_failure(failure)

            self.open(session, opening, go_back)

        loader = Loader(self._event_loop, opener, recipe, show, discard)
        self._event_loop.post(self._event_loop.add, loader)

    def open(self, session: Session, opening: Opening, go_back: Callable[[str], None] | None = None) -> None:
        """Show a session's panels.

        If `go_back` is given and the session fails before its first figures, the panels are removed again, and
        `go_back` is called with the message.
        """
        event_loop, first = self._event_loop, session.recipe
        view_state = self._view_state = ViewState(event_loop, session, self._view_state)

        def take(state: State) -> None:
            if view_state is not self._view_state:
                return
            if go_back and state.failure and state.recipe == first and not state.tried:
                self._unsubscribe()
                self._view_state, self._unsubscribe = None, lambda: None
                # The toolbar goes first, since without it the page shows no other panel.
                event_loop.remove(*panels[1:], view_state)
                go_back(state.failure)
            # An edit from the interface takes its state at once, ahead of the older ones in the queue.
            elif state.revision >= view_state.state.revision:
                view_state.take(state)
                self._summary.follow(session.title, state)

        quickest_first = (Toolbar, Strip, Inspector, Outline, Nodes, ColouringPanel, Ranges, Samples, Tradeoff)
        panels: list[Panel] = [view_state, *(kind(view_state) for kind in quickest_first)]
        panels.append(Exporter(view_state, opening))
        if not session.fixed:
            panels.append(Resume(view_state, self._resume))
            if session.baseline.has_data:
                panels += [Diagnoser(view_state), SearchPanel(view_state)]
        event_loop.post(event_loop.add, *panels)
        self._unsubscribe = session.live.subscribe(lambda state: event_loop.post(take, state))

    def _resume(self, recipe: Recipe) -> None:
        """Open the model again with a saved recipe, and replace the shown session with the new one."""
        assert self._view_state
        shown = self._view_state.session

        def reopen(job: Job) -> tuple[Session, Opening]:
            with self._event_loop.showing_warnings():
                return self._reopen(recipe, job)

        def show(opened: tuple[Session, Opening]) -> None:
            self._unsubscribe()
            shown.close()
            self.open(*opened)

        self._view_state.run("Resuming", reopen, show)

    def close(self) -> None:
        self._event_loop.close()
        self._unsubscribe()

    @property
    def selection(self) -> list[str]:
        return list(self._view_state.nodes) if self._view_state else []

    def select(self, nodes: Sequence[str]) -> None:
        if view_state := self._view_state:
            view_state.check_nodes(nodes)
            view_state.nodes = tuple(nodes)
            self._event_loop.post(view_state.on_nodes, nodes)

    def display(self, text: str) -> None:
        """Show the widget and its saved figures in the current cell, with `text` for hosts that have no widgets."""
        bundle, metadata = self._event_loop.page._repr_mimebundle_()
        display(bundle | {"text/plain": text}, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]
        self._summary.display()
