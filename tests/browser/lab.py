"""A real JupyterLab in a real browser, for the tests, the browser benchmark and the screenshots."""

import ast
import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

from jupyter_client import BlockingKernelClient
from playwright.sync_api import expect, sync_playwright

TIMEOUT_S = float(os.environ.get("QBENCH_BROWSER_TIMEOUT_S", 90))
KEY_MS = 120  # from one key to the next, as a person types
REPLY_DELAY_MS = 300
TOUR = Path(__file__).parents[2] / "notebooks" / "tour.ipynb"

_BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
}
_NOTEBOOK = "jupyterapp.shell.currentWidget"
# Each message from the kernel reaches the page `replyDelayMs` late, and in its turn.
_DELAY_REPLIES = """{
    const { set } = Object.getOwnPropertyDescriptor(WebSocket.prototype, "onmessage");
    Object.defineProperty(WebSocket.prototype, "onmessage", { set(receive) {
        let turn = Promise.resolve();
        set.call(this, (event) => {
            const due = window.replyDelayMs && new Promise((resolve) => setTimeout(resolve, replyDelayMs));
            turn = turn.then(() => due).then(() => void receive?.(event)).catch(reportError);
        });
    } });
}"""


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def _server(home, folder):
    """Serve `folder` on loopback, with none of the user's own settings. Yield the server's description."""
    for name, settings in _SETTINGS.items():
        path = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    places = {"JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data", "JUPYTER_RUNTIME_DIR": "runtime"}
    places |= {"IPYTHONDIR": "ipython", "XDG_STATE_HOME": "state"}
    environment = os.environ | {name: str(home / place) for name, place in places.items()}
    environment["JUPYTER_TOKEN"] = secrets.token_hex(16)
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
    ]
    command += ["--expose-app-in-browser", "--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    log = home / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)

    def description():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(StopIteration, ValueError):
            return json.loads(next(home.glob("runtime/jpserver-*.json")).read_text())

    try:
        yield eventually(description)
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


class Lab:
    """One open notebook. `python` asks its kernel directly, past the page."""

    def __init__(self, page, home, folder, server):
        self.page, self.home, self.folder = page, home, folder
        self.errors, self.outside_requests = [], []
        self._client, local = None, (server["url"], "blob:", "data:", "about:")
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("request", lambda r: r.url.startswith(local) or self.outside_requests.append(r.url))
        page.add_init_script(_DELAY_REPLIES)
        page.goto(f"{server['url']}lab/tree/{TOUR.name}?token={server['token']}")
        self.connect()

    def connect(self):
        kernel = f"window.jupyterapp && {_NOTEBOOK}?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"({kernel})?.status === 'idle'")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        self.disconnect()
        self._client = BlockingKernelClient()
        self._client.load_connection_file(self.home / f"runtime/kernel-{self.page.evaluate(f'({kernel}).id')}.json")
        self._client.start_channels(iopub=False, stdin=False, hb=False, control=False)

    def disconnect(self):
        if self._client:
            self._client.stop_channels()

    def notebook(self, script):
        """Run JavaScript in which `notebook` is the open notebook's panel."""
        return self.page.evaluate(f"async () => {{ const notebook = {_NOTEBOOK}; {script} }}")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => void await jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def run_cell(self, code=None):
        """Run the first code cell, as `code` if that is given. Return the workbenches that it shows."""
        self.notebook(
            f"""const cells = notebook.content.widgets, code = {json.dumps(code)};
            notebook.content.activeCellIndex = cells.findIndex((cell) => cell.model.type === "code");
            if (code) notebook.content.activeCell.model.sharedModel.setSource(code);"""
        )
        self.command("notebook:run-cell")
        assert not self.page.locator(".jp-RenderedText[data-mime-type$=stderr]:has-text('Traceback')").all_inner_texts()
        shown = self.page.locator(".qb")
        shown.first.wait_for()
        shown.first.evaluate("(element) => element.scrollIntoView({ block: 'end' })")
        return shown

    def python(self, expression="None", run=""):
        """Run statements in the kernel, and return an expression's value, which must print as a literal."""
        wanted = {"value": f"repr(({expression}))"}
        reply = self._client.execute(run, silent=True, user_expressions=wanted, reply=True, timeout=TIMEOUT_S)
        for outcome in (reply["content"], value := reply["content"].get("user_expressions", {}).get("value")):
            assert outcome["status"] == "ok", "\n".join(outcome["traceback"])
        return ast.literal_eval(ast.literal_eval(value["data"]["text/plain"]))

    def delay_replies(self, milliseconds=REPLY_DELAY_MS):
        """Make all that the kernel sends to the page arrive late, as it does over a slow network."""
        self.page.evaluate("(milliseconds) => { window.replyDelayMs = milliseconds; }", milliseconds)

    def type(self, text):
        """Type at a person's speed into whatever has the focus. A tab is the Tab key, and a newline is Enter."""
        for character in text:
            self.keys({"\t": "Tab", "\n": "Enter"}.get(character, character))

    def keys(self, *keys):
        """Press keys such as "Control+z" at a person's speed."""
        for key in keys:
            self.page.keyboard.press(key)
            self.page.wait_for_timeout(KEY_MS)

    def click(self, locator, clicks=1):
        """Click as a person does: the button stays down for a moment, and nothing waits for the target to be ready."""
        locator.scroll_into_view_if_needed()
        self.page.mouse.click(*centre(locator), click_count=clicks, delay=KEY_MS / 2)

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=4)
        self.page.mouse.up()

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.locator(f"body[data-jp-theme-name='JupyterLab {name}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")


def wait_for_figures(ui, revision=0, settled=False):
    """Wait for the whole comparison after a number of edits and, with `settled`, for errors and times too."""
    phases = "[data-phase=settled]" if settled else ":is([data-phase=final], [data-phase=settled])"
    ui.locator(f".qb-strip[data-revision='{revision}']{phases}").wait_for()


@contextlib.contextmanager
def open_lab(home, width=1280, height=900, scale=1):
    """Yield a `Lab` on a copy of the tour, in a new folder under `home`."""
    folder = home / "work"
    folder.mkdir()
    shutil.copy(TOUR, folder)
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with _server(home, folder) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_BROWSER_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
        page.set_default_timeout(TIMEOUT_S * 1000)
        lab = Lab(page, home, folder, server)
        try:
            yield lab
        finally:
            lab.disconnect()
            browser.close()


def wait_for_answers(ui):
    """Wait until the kernel has answered all that was done in a workbench, and the page shows the outcome."""
    expect(ui).not_to_have_attribute("data-waiting", "")


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def row(ui, name):
    return ui.locator(f".qb-tr[data-name={json.dumps(name)}]")


def figure(ui, label):
    return ui.locator(f".qb-strip [data-label='{label}'] b")


def press(ui, label):
    ui.get_by_role("button", name=label, exact=True).click()


def open_tab(ui, label):
    ui.get_by_role("tab", name=label, exact=True).click()


def type_into(ui, label, text):
    field = ui.get_by_label(label, exact=True)
    field.click(click_count=3)
    field.press_sequentially(text)
    field.press("Enter")


def type_over(lab, ui, label, text):
    """Select a field's text, and type over it at a person's speed. The text is as for `Lab.type`."""
    ui.get_by_label(label, exact=True).click(click_count=3)
    lab.keys("Backspace")
    lab.type(text)


def inspect(ui, name):
    row(ui, name).locator(".qb-name").click()
    expect(ui.locator(".qb-inspector")).to_have_attribute("data-node", name)


def names_in(ui):
    return ui.locator(".qb-tbody .qb-tr").evaluate_all("(rows) => rows.map((row) => row.dataset.name)")
