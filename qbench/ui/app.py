"""The workbench in a notebook: a loader until a model is open, and then its panels."""

import functools
from collections.abc import Callable, Sequence

from IPython.display import display

from qbench.recipe.recipe import Recipe
from qbench.session.live import State
from qbench.session.resuming import Reopen
from qbench.session.script import Opening
from qbench.session.session import Session
from qbench.support.progress import Job
from qbench.ui.event_loop import Desk, Panel
from qbench.ui.page import Page
from qbench.ui.panels.export import Exporter
from qbench.ui.panels.graph import Colouring
from qbench.ui.panels.header import Resume, Strip, Toolbar
from qbench.ui.panels.inspector import Inspector
from qbench.ui.panels.loader import Loader, Opener
from qbench.ui.panels.ranges import Ranges
from qbench.ui.panels.samples import Samples
from qbench.ui.panels.search import Diagnoser, Search
from qbench.ui.panels.table import Nodes, Outline
from qbench.ui.panels.tradeoff import Tradeoff
from qbench.ui.summary import Summary
from qbench.ui.view_state import Scene


class App:
    def __init__(self, reopen: Reopen) -> None:
        self._desk, self._reopen = Desk(), reopen
        self._summary = Summary(self._desk.page.model_id)
        self._desk.page.summary_id = self._desk.page.model_id
        self._scene: Scene | None = None
        self._unsubscribe: Callable[[], None] = lambda: None

    @property
    def page(self) -> Page:
        return self._desk.page

    def ask_for_model(self, opener: Opener, recipe: Recipe | None, discard: Callable[[Session], None]) -> None:
        """Show the loader. `discard` closes a session that the loader opened and cannot use."""

        def show(session: Session, opening: Opening) -> None:
            def go_back(failure: str) -> None:
                discard(session)
                loader.show_failure(failure)

            self.open(session, opening, go_back)

        loader = Loader(self._desk, opener, recipe, show, discard)
        self._desk.post(functools.partial(self._desk.add, loader))

    def open(self, session: Session, opening: Opening, go_back: Callable[[str], None] | None = None) -> None:
        """Show a session. With `go_back`, one that fails before its first figures is taken off the page again."""
        desk, first = self._desk, session.recipe
        scene = self._scene = Scene(desk, session, self._scene)

        def take(state: State) -> None:
            if scene is not self._scene:
                return
            if go_back and state.failure and state.recipe == first and not state.tried:
                self._unsubscribe()
                self._scene, self._unsubscribe = None, lambda: None
                desk.remove(*panels[1:], scene)  # the toolbar first, since without it the page shows no other
                go_back(state.failure)
            # An edit from the interface takes its state at once, ahead of the older ones in the queue.
            elif state.revision >= scene.state.revision:
                scene.take(state)
                self._summary.follow(session.title, state)

        quickest_first = (Toolbar, Strip, Inspector, Outline, Nodes, Colouring, Ranges, Samples, Tradeoff)
        panels: list[Panel] = [scene, *(kind(scene) for kind in quickest_first), Exporter(scene, opening)]
        if not session.fixed:
            panels += [
                Resume(scene, self._resume),
                *([Diagnoser(scene), Search(scene)] if session.baseline.has_data else []),
            ]
        desk.post(functools.partial(desk.add, *panels))
        self._unsubscribe = session.live.subscribe(lambda state: desk.post(functools.partial(take, state)))

    def _resume(self, recipe: Recipe) -> None:
        """Put a session that is opened on the recipe in the place of the one that is shown."""
        assert self._scene
        shown = self._scene.session

        def reopen(job: Job) -> tuple[Session, Opening]:
            with self._desk.showing_warnings():
                return self._reopen(recipe, job)

        def show(opened: tuple[Session, Opening]) -> None:
            self._unsubscribe()
            shown.close()
            self.open(*opened)

        self._scene.run("Resuming", reopen, show)

    def close(self) -> None:
        self._desk.close()
        self._unsubscribe()

    @property
    def selection(self) -> list[str]:
        return list(self._scene.nodes) if self._scene else []

    def select(self, nodes: Sequence[str]) -> None:
        if scene := self._scene:
            scene.check_nodes(nodes)
            scene.nodes = tuple(nodes)
            self._desk.post(functools.partial(scene.on_nodes, nodes))

    def display(self, text: str) -> None:
        bundle, metadata = self._desk.page._repr_mimebundle_()
        display(bundle | {"text/plain": text}, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]
        self._summary.display()
