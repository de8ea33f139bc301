"""Writing a notebook to the working folder without replacing another, and opening it in JupyterLab."""

import itertools
import os
from collections.abc import Mapping
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from typing import Any

from qbench.cli.options import Data
from qbench.support.errors import QbenchError, suggestion
from qbench.support.files import replacing


def _write(path: Path, content: bytes) -> Path:
    with replacing(path) as draft:
        draft.write_bytes(content)
    print(f"Wrote {path}", flush=True)
    return path


def copy_demo() -> Path:
    """Copy the demo notebook to the working folder unless it is there already, and return its path."""
    path = Path("qbench-demo.ipynb")
    if path.exists():
        print(f"Keeping your {path}. Delete it for a fresh copy.", flush=True)
        return path
    return _write(path, files("qbench").joinpath("demo/tour.ipynb").read_bytes())


def write_for(model: str | None, sources: Mapping[str, Any], others: Mapping[str, Any]) -> Path:
    """Write a notebook that opens the model, unless one already starts with the same cell, and return its path.

    The model is opened here first, so that options that cannot work are refused and leave no notebook behind.
    """
    import nbformat

    from qbench.importers.load import locate
    from qbench.session.script import as_code
    from qbench.workbench import Workbench

    if model is None and sources:
        raise QbenchError("Give the model that the data is for.")
    Workbench(model, **sources, **others).close()
    stem = f"qbench-{locate(model).stem}" if model else "qbench"
    arguments = [repr(model)] if model else []
    arguments += [f"{name}={as_code(source)}" for name, source in sources.items()]
    arguments += [f"{name}={value!r}" for name, value in others.items()]
    lines = "".join(f"\n    {argument}," for argument in arguments)
    code = f"import qbench\n\nbench = qbench.Workbench({lines and lines + chr(10)})\nbench"

    for number in itertools.count(1):
        path = Path(f"{stem}{f'-{number}' * (number > 1)}.ipynb")
        if not path.exists():
            break
        if _starts_with(path, code):
            print(f"Keeping your {path}.", flush=True)
            return path
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata={"kernelspec": kernel})
    return _write(path, nbformat.writes(notebook).encode())


def _starts_with(path: Path, code: str) -> bool:
    import nbformat

    try:
        return bool(nbformat.read(path, as_version=4).cells[0].source == code)
    except (OSError, ValueError, LookupError, nbformat.ValidationError):
        return False


def check_jupyter_options(words: list[str]) -> None:
    """Refuse an option that JupyterLab would only warn about, since it may be one of qbench's, misspelt."""
    from jupyter_server.serverapp import aliases, flags
    from jupyterlab.labapp import LabApp

    keys = *aliases, *flags, *LabApp.aliases, *LabApp.flags
    known = {name.replace("_", "-") for key in keys for name in ((key,) if isinstance(key, str) else key)}
    for word in words:
        name = word.lstrip("-").partition("=")[0]
        if word.startswith("-") and "." not in name and name.replace("_", "-") not in known:
            ours = [field.name.replace("_", "-") for field in fields(Data)] + ["validation", "recipe", "no-launch"]
            hint = suggestion(word, [f"--{option}" for option in (*ours, *known)])
            raise QbenchError(f"{word} is an option of neither this command nor JupyterLab.{hint}")


def launch(path: Path, jupyter_options: list[str]) -> None:
    """Start JupyterLab on a notebook."""
    from jupyterlab.labapp import main

    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # as in a container
    main([str(path), *["--allow-root"] * is_root, *jupyter_options])
