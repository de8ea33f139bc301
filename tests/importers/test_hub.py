"""Models in the Hugging Face cache, and by name. The hub's own client fetches them from a server on this machine."""

import functools
import hashlib
import http.server
import os
import threading
from importlib.metadata import version
from pathlib import Path

import huggingface_hub
import onnx
import pytest

import qbench
from qbench.data.text.tokens import LoadedTokenizer
from qbench.importers.load import from_copy, load
from qbench.ui.sources import model_source
from tests.example_files import write_tokenizer
from tests.helpers import file_sqnr_db, small_cnn

pytestmark = pytest.mark.slow

COMMITS = {"main": "a" * 40, "v2": "b" * 40, "refs%2Fpr%2F1": "b" * 40}
MODEL = "hf://org/repo/onnx/model.onnx"


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.requests = folder, []


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        revision, _, name = self.path.removeprefix("/org/repo/resolve/").partition("/")
        commit = COMMITS.get(revision, revision)
        file = self.server.folder / commit / name
        content = file.read_bytes() if file.is_file() else b""
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("Content-Length", str(len(content)))
        self.send_header(
            *(("ETag", hashlib.sha256(content).hexdigest()) if content else ("X-Error-Code", "EntryNotFound"))
        )
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """org/repo, whose two commits each hold another model with external data."""
    for seed, revision in enumerate(("main", "v2")):
        (folder := tmp_path / "hub" / COMMITS[revision] / "onnx").mkdir(parents=True)
        options = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 256}
        onnx.save(small_cnn(seed).model, folder / "model.onnx", **options)
    with Hub(tmp_path / "hub") as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        local = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path / "cache", "token": False}
        monkeypatch.setattr(
            huggingface_hub, "hf_hub_download", functools.partial(huggingface_hub.hf_hub_download, **local)
        )
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


@pytest.mark.parametrize(("revision", "seed"), [("", 0), ("@v2", 1), ("@refs/pr/1", 1), ("@" + COMMITS["v2"], 1)])
def test_a_name_fetches_the_external_data_of_its_revision(hub, revision, seed):
    case = small_cnn(seed)
    result = qbench.quantize(f"hf://org/repo{revision}/onnx/model.onnx", case.feeds, precision="w8")
    assert result.path == Path.cwd() / "model-int8.onnx"
    assert file_sqnr_db(case, result.path) > 30


def move(link, target):
    """Move the file behind a link, and leave a link in its old place."""
    blob = link.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    blob.rename(target)
    blob.symlink_to(os.path.relpath(target, blob.parent))


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_path_in_the_cache_opens_with_no_request(hub, tmp_path, cnn, out, is_shared):
    model, data = load(MODEL).files
    assert model.is_symlink() and data.is_symlink()
    if is_shared:  # newer clients keep large files once for all repositories
        move(model, tmp_path / "cache/blobs/12/1234")
        move(data, tmp_path / "cache/blobs/ab/abcd")
    hub.requests.clear()
    bench = qbench.Workbench(model, cnn.feeds)
    assert bench.compare().latency.float_ms > 0
    assert file_sqnr_db(cnn, bench.export(out).path) > 30
    source = bench.session.baseline.source
    assert from_copy(source.name, source.copy(), str(tmp_path)).graph.key == source.graph.key
    assert hub.requests == []


@pytest.mark.parametrize("place", ["private/data", "cache/models--org--other/blobs/1234", "blobs/1234"])
def test_a_link_from_the_cache_to_anywhere_else_is_refused(hub, tmp_path, place):
    model, data = load(MODEL).files
    move(data, tmp_path / place)
    with pytest.raises(qbench.QbenchError, match="lies outside"):
        load(model)


def test_a_folder_that_is_merely_named_snapshots_is_no_cache(hub, tmp_path):
    repository = load(MODEL).path.parents[3].rename(tmp_path / "training")
    with pytest.raises(qbench.QbenchError, match="lies outside"):
        load(repository / "snapshots" / COMMITS["main"] / "onnx/model.onnx")


def test_data_outside_the_models_folder_is_not_fetched(hub):
    path = hub.folder / COMMITS["main"] / "onnx/model.onnx"
    path.write_bytes(path.read_bytes().replace(b"model.onnx_data", b"../../../../etc"))
    with pytest.raises(qbench.QbenchError, match="lies outside"):
        load(MODEL)
    assert all(request.endswith("/model.onnx") for request in hub.requests)


def test_a_name_that_is_no_file_gets_the_right_form(hub):
    # At the floor, the hub's parser refuses the name itself.
    cause = "not the name of a file" if version("huggingface_hub").startswith("0.") else "Cannot download"
    with pytest.raises(qbench.QbenchError, match=rf"(?s){cause}.*org/repo\[@revision\]/file"):
        load(f"{MODEL}@v2")


def test_missing_data_is_named(hub):
    (hub.folder / COMMITS["main"] / "onnx/model.onnx_data").unlink()
    with pytest.raises(qbench.QbenchError, match=r"Cannot download hf://org/repo@a+/onnx/model\.onnx_data"):
        load(MODEL)


def test_a_tokenizer_and_a_config_come_from_the_revision_named(hub):
    write_tokenizer(hub.folder / COMMITS["v2"] / "tokenizer.json", ["[UNK]", "only", "here"])
    assert LoadedTokenizer("hf://org/repo@v2").plain_ids("here") == [2]
    ((found, is_beside),) = load("hf://org/repo@v2/onnx/model.onnx").files_nearby(["tokenizer.json"])
    assert (found.parent.name, is_beside) == (COMMITS["v2"], False)


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ("org/repo", MODEL),
        ("hf://org/repo", MODEL),
        ("org/repo/model.onnx", "hf://org/repo/model.onnx"),
        ("https://huggingface.co/org/repo", MODEL),
        ("https://huggingface.co/org/repo/blob/main/onnx/model.onnx", MODEL),
        ("https://huggingface.co/org/repo/resolve/v2/a.onnx?download=true", "hf://org/repo@v2/a.onnx"),
        ("https://huggingface.co/org/repo/tree/main/onnx/", MODEL),
        ("hf:/org/repo/onnx/model.onnx", MODEL),
        ("modles/model.onnx", "Check the path."),
        ("hub/missing/model.onnx", "Check the path."),
    ],
)
def test_other_names_get_a_hint_and_are_not_sent_to_the_hub(hub, given, hint):
    for name in (given, model_source(given)):  # as in a call, and as typed into the loader
        with pytest.raises(qbench.QbenchError) as refusal:
            load(name)
        assert str(refusal.value).endswith(hint)
    assert hub.requests == []


@pytest.mark.parametrize("name", ["hf://", "hf://repo", "hf://org/bad name/model.onnx"])
def test_a_malformed_name_is_refused(hub, name):
    with pytest.raises(qbench.QbenchError, match="hf://"):
        load(name)
    assert hub.requests == []
