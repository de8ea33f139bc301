"""The examples in the docs run, on the demo model and on stand-ins for the other files that they name."""

import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest

import qbench
from qbench.quantization import operators
from qbench.recipe.settings import Settings
from qbench.session.edits import OPTIONS
from qbench.support.signatures import described_arguments
from scripts import api_reference
from tests.example_files import write_files_named_in, write_tokenizer

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def code_of(page):
    return "\n".join(blocks(page, "python"))


def commands_of(page):
    """Those that work on a model. The others install, or start a server."""
    return re.findall(r"^qbench (?!lab).*\.onnx.*", "".join(blocks(page, "sh")).replace("\\\n", ""), re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p) or commands_of(p)], ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(operators, "OPS", dict(operators.OPS))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: write_tokenizer("from-the-hub.json"))
    code, commands = code_of(page), commands_of(page)
    write_files_named_in(code, commands)

    exec(code, {"__name__": "__main__"})
    for command in commands:
        finished = subprocess.run([sys.executable, "-m", *shlex.split(command, comments=True)])
        assert finished.returncode == 0, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_setting_option_and_operator_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES if page != api_reference.PAGE)
    assert [name for name in (*Settings.model_fields, *OPTIONS) if f"`{name}" not in text] == []
    assert [op for op in operators.OPS if op not in text] == []


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text(encoding="utf-8") == api_reference.page(), "Run scripts/api_reference.py"


@pytest.mark.parametrize(
    ("name", "found"), list(api_reference.public_objects()), ids=lambda x: x if type(x) is str else ""
)
def test_every_public_parameter_is_described(name, found):
    assert found.__doc__
    assert {parameter.name for parameter in api_reference.parameters(found) or ()} == set(described_arguments(found))


def test_signatures_show_the_options_that_are_passed_on():
    assert {"max_kl", "validation", "target", "rounding"} < set(inspect.signature(qbench.quantize).parameters)
    assert list(inspect.signature(qbench.Workbench.configure).parameters) == ["self", *OPTIONS]
