import os
import shutil

import pytest

from tests.browser.lab import find_chromium, open_lab, wait_for_figures

# Fewer samples than the tour has, so that each edit is scored sooner.
OPEN_DEMO = """import qbench
bench = qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:160])
bench"""


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory):
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("No Chromium was found on PATH.")
    with open_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    """JupyterLab, with no saved recipes. No test may cause a script error or an outside request."""
    shutil.rmtree(shared_lab.home / "state", ignore_errors=True)
    shared_lab.errors.clear()
    yield shared_lab
    shared_lab.delay_replies(0)
    assert shared_lab.errors == []
    assert shared_lab.outside_requests == []


@pytest.fixture
def ui(lab):
    """A new workbench on the demo, held by the kernel as `bench`."""
    shown = lab.run_cell(OPEN_DEMO)
    wait_for_figures(shown)
    return shown


@pytest.fixture
def slow_ui(lab, ui):
    """The same as `ui`, with a kernel whose replies come late."""
    lab.delay_replies()
    return ui
