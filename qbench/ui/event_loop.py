"""The thread that handles the browser's actions and redraws panels, so that the kernel and the worker never wait."""

import contextlib
import dataclasses
import functools
import queue
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

from qbench.session.live import explain_failure, log_if_internal
from qbench.session.worker import Pending
from qbench.support.errors import QbenchError, collecting_warnings
from qbench.support.progress import Cancelled, Job, Progress
from qbench.ui.answers import Answers
from qbench.ui.page import Page


class Panel(ABC):
    """A part of the page. The browser's action "x" calls its method `on_x`."""

    name: ClassVar[str]

    def inputs(self) -> object:
        """Return all that `draw` depends on. While this stays equal, or is None, the panel is not drawn again."""
        return self.draw()

    @abstractmethod
    def draw(self) -> object:
        """Return the plain data that the panel's JavaScript module shows."""


class EventLoop(Panel):
    """Runs posted actions in order on its own thread, and then redraws each panel whose inputs have changed.

    It is also the status panel, which shows progress, the tasks that can be cancelled, and messages.
    """

    name = "status"

    def __init__(self) -> None:
        self.page = Page()
        self.progress: Progress | None = None
        self.failure = ""  # of the current recipe, so it cannot be dismissed
        self.is_used = False  # whether anything was done in the browser, beyond choosing a model and looking at it
        self._notice: tuple[str, str] | None = None
        self._is_closed = False
        self._answers = defaultdict[str, Answers](Answers)  # by view
        self._tasks: dict[Job, str] = {}
        self._panels: dict[str, Panel] = {self.name: self}
        self._drawn: dict[str, object] = {}
        self._queue = queue.SimpleQueue[Callable[[], object]]()
        self.page.on_msg(lambda _, message, buffers: self.post(self._act, message, buffers))
        self._thread = threading.Thread(target=self._serve, name="qbench-interface", daemon=True)
        self._thread.start()

    def add(self, *panels: Panel) -> None:
        """Put panels on the page. They are drawn in this order, before the status panel, which shows their errors."""
        self._panels |= {panel.name: panel for panel in panels}
        self._panels[self.name] = self._panels.pop(self.name)
        self._drawn.clear()

    def remove(self, *panels: Panel) -> None:
        """Take panels off the page, in this order, and cancel the tasks."""
        self.on_cancel()
        self.progress, self.failure = None, ""
        for panel in panels:
            del self._panels[panel.name]
            self.page.publish(panel.name, None)

    def post[**P](self, action: Callable[P, object], *arguments: P.args, **keywords: P.kwargs) -> None:
        """Run an action on the event loop's thread. Only this and `close` may be called from other threads."""
        self._queue.put(functools.partial(action, *arguments, **keywords))

    def tell(self, kind: Literal["note", "warning", "failure"], text: str) -> None:
        """Show a message in the status panel, in place of the last one."""
        self._notice = kind, text

    def watch[T](self, label: str, pending: Pending[T], then: Callable[[T], object]) -> None:
        """Show pending work as a task that can be cancelled, and call `then` with its result on this thread."""

        def finish() -> None:
            del self._tasks[pending.job]
            with contextlib.suppress(Cancelled):
                then(pending.future.result())

        self._tasks[pending.job] = label
        pending.future.add_done_callback(lambda _: self.post(finish))

    @contextlib.contextmanager
    def showing_warnings(self) -> Iterator[None]:
        """Show the block's warnings in the status panel. Jupyter would put them under whichever cell ran last."""
        with collecting_warnings() as texts:
            yield
        if texts:
            self.post(lambda: self.tell("warning", " ".join(texts)))

    def close(self) -> None:
        """Cancel the tasks, remove the widgets, and wait for the loop's thread to end. Call it from another thread."""
        self.post(self._clear)
        self._thread.join()

    def _clear(self) -> None:
        self._is_closed = True
        self.on_cancel()
        self._panels.clear()
        for widget in (self.page.graph, self.page):
            widget.unobserve_all()  # anywidget keeps a widget whose module is a file, and with it its observers
            widget.close()

    def on_cancel(self) -> None:
        for job in self._tasks:
            job.cancel()

    def on_dismiss(self) -> None:
        self._notice = None

    def on_report(self, text: str) -> None:
        """Show an error that happened in the browser."""
        self.tell("failure", text)

    def draw(self) -> object:
        task = next(iter(self._tasks.values()), None)
        return {
            "progress": self.progress,
            "task": task,
            "notice": self._notice,
            "failure": self.failure,
            "answers": {view: dataclasses.asdict(answers) for view, answers in self._answers.items()},
        }

    def _act(self, message: Mapping[str, Any], buffers: Sequence[memoryview]) -> None:
        """Run an action that `send` in kernel.js sent, and answer it."""
        name, ticket, answers = message["panel"], message["ticket"], self._answers[message["view"]]
        answers.forget(message["heard"])
        if name != "selection":  # looking around should not clear a message that is being read
            self._notice = None
        self.is_used |= name not in ("selection", "loader")
        self._drawn.pop(name, None)
        try:
            if answers.has_refused(message["needs"]):
                raise QbenchError("Nothing was done, since a value that it needs was refused.")
            if panel := self._panels.get(name):  # or it was removed while the action was on its way
                getattr(panel, f"on_{message['action']}")(*buffers, **message["arguments"])
        except Exception as error:
            answers.refusals[ticket] = explain_failure(error)
            if not (message["inPlace"] and isinstance(error, QbenchError)):
                raise
        finally:  # through the queue, so that it comes after the new state that an edit has put there
            self.post(setattr, answers, "answered", ticket)

    def _redraw(self, panel: Panel) -> None:
        inputs = panel.inputs()
        if inputs is not None and inputs != self._drawn.get(panel.name):
            self._drawn[panel.name] = inputs
            self.page.publish(panel.name, panel.draw())

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:  # Jupyter would hide it, and the thread would end
            log_if_internal(error, "The workbench failed")
            self.tell("failure", explain_failure(error))

    def _serve(self) -> None:
        while not self._is_closed:
            self._guarded(self._queue.get())
            for _ in range(self._queue.qsize()):
                self._guarded(self._queue.get())
            for panel in self._panels.values():
                self._guarded(functools.partial(self._redraw, panel))
