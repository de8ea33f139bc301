"""A smoke test in marimo, which has its own protocols for showing an object and for talking to a widget."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.browser.lab import TIMEOUT_S, eventually, inspect, open_tab, press, row, type_into, wait_for_figures

NODE = "/stem/conv/Conv"
NOTEBOOK = """import marimo

app = marimo.App(width="full")


@app.cell
def _():
    import qbench

    qbench.Workbench()
    return
"""


@pytest.fixture
def url(tmp_path):
    (tmp_path / "notebook.py").write_text(NOTEBOOK)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "marimo", "run", "notebook.py", "--headless", "--host=127.0.0.1", f"--port={port}"]
    environment = os.environ | dict.fromkeys(("XDG_STATE_HOME", "XDG_CONFIG_HOME"), str(tmp_path))

    def is_up():
        assert server.poll() is None
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL) as server:
        try:
            eventually(is_up)
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.kill()


def test_load_edit_and_see_the_graph(lab, url):
    with lab.page.context.browser.new_page() as page:
        page.set_default_timeout(TIMEOUT_S * 1000)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.goto(url)
        ui = page.locator(".qb")
        press(ui, "Use the demo")
        press(ui, "Open")
        wait_for_figures(ui)
        inspect(ui, NODE)
        type_into(ui, "Clip high", "2")
        wait_for_figures(ui, 1)
        inspect(ui, NODE)
        page.keyboard.press("f")
        expect(row(ui, NODE).get_by_label("precision")).to_have_value("float")
        open_tab(ui, "Graph")
        expect(ui.frame_locator("iframe").locator(f"[id='node-name-{NODE}']")).to_be_visible()
