"""Netron's files, repacked for a frame that loads everything from memory.

Netron's own start-up script is left out: it asks outside hosts for consent and telemetry, and it locks the
page once the release is half a year old.
"""

import functools
import gzip
import json
import re
from importlib.metadata import distribution
from pathlib import Path

_MODULES = (
    *("view", "browser", "base", "grapher", "dagre", "worker", "onnx", "onnx-proto", "protobuf"),
    # Netron probes every file for these formats before it tries ONNX.
    *("flatbuffers", "text", "json", "xml", "zip", "tar", "hdf5"),
)
_POLICY = "default-src 'none'; script-src blob: 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_LOADS_OR_LINKS = re.compile(
    r'<link [^>]*>|<script.*?</script>|<meta http-equiv="Content-Security-Policy"[^>]*>| href="https:[^"]*"'
)


def _netron_file(name: str) -> str:
    return Path(str(distribution("netron").locate_file(f"netron/{name}"))).read_text(encoding="utf-8")


def _own_file(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _page() -> str:
    policy = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    styles = f"<style>{_netron_file('grapher.css')}</style><style>{_own_file('frame.css')}</style>"
    page = _LOADS_OR_LINKS.sub("", _netron_file("index.html"))
    return page.replace("<head>", f"<head>{policy}", 1).replace("</head>", f"{styles}</head>", 1)


@functools.cache
def bundle() -> bytes:
    """Return gzipped JSON of Netron's page, its modules by file name, and the data files that it asks for."""
    modules = {f"{name}.js": _netron_file(f"{name}.js") for name in _MODULES}
    # Netron puts shapes in brackets that only East Asian fonts have.
    modules["view.js"] = modules["view.js"].replace(r"\u3008", " [").replace(r"\u3009", "]")
    content = {
        "page": _page(),
        "modules": modules | {"frame.js": _own_file("frame.js")},
        "assets": {"onnx-metadata.json": _netron_file("onnx-metadata.json")},
    }
    return gzip.compress(json.dumps(content).encode(), compresslevel=3)
