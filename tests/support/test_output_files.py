"""Which files an output may replace, and what it keeps of them."""

import os
import resource
import shutil
import stat
from pathlib import Path

import onnx
import pytest
from typer.testing import CliRunner

import qbench
from qbench import QbenchError
from qbench.cli.commands import app
from qbench.graph import serialize
from qbench.importers.load import load
from tests.example_files import WRITERS
from tests.helpers import small_cnn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("files")]


@pytest.fixture
def bench(files):
    return qbench.Workbench("model.onnx", "samples.npy")


def writers(bench):
    return {
        "out.onnx": bench.export,
        "out.json": bench.recipe.save,
        "out.html": bench.report,
        "out.csv": bench.save_table,
    }


@pytest.mark.parametrize("name", ["reviews.csv", "tokenizer.json", "labels.csv", "config.json", "link.json"])
def test_no_file_that_was_read_is_replaced_even_after_closing(files, name, monkeypatch):
    for example in ("sentiment.onnx", "reviews.csv", "tokenizer.json", "model.onnx", "photos"):
        WRITERS[example](example)
    Path("config.json").write_text('{"pretrained_cfg": {"mean": [0], "std": [1]}}')
    Path("link.json").symlink_to("tokenizer.json")
    with qbench.Workbench("model.onnx", qbench.images("photos", labels="labels.csv")):
        pass
    bench = qbench.Workbench("sentiment.onnx", qbench.texts("reviews.csv", tokenizer="."))
    before = Path(name).read_bytes()
    monkeypatch.chdir("photos")
    for write in writers(bench).values():
        with pytest.raises(QbenchError, match=r"never overwritten|a file of another kind"):
            write(f"../{name}")
    assert (files / name).read_bytes() == before


def test_another_open_workbench_s_model_is_not_replaced(bench):
    other = qbench.Workbench(shutil.copy("model.onnx", "other.onnx"))
    with pytest.raises(QbenchError, match="never overwritten"):
        bench.export("other.onnx")
    other.close()
    bench.export("other.onnx")


def test_a_recipe_is_replaced_by_a_recipe_but_not_by_a_table(bench):
    bench.recipe.save("recipe.json")
    reopened = qbench.Workbench("model.onnx", "samples.npy", recipe="recipe.json")
    with pytest.raises(QbenchError, match="would replace a recipe"):
        reopened.save_table("recipe.json")
    reopened.configure(format="qoperator")
    assert qbench.Recipe.load(reopened.recipe.save("recipe.json")).format == "qoperator"


def test_a_default_name_replaces_only_an_export_of_the_same_model():
    default = Path("model-int8.onnx")
    onnx.save(small_cnn(seed=1).model, "other.onnx")
    theirs = qbench.quantize("other.onnx", precision="w8").read_bytes()
    for content in (theirs, Path("other.onnx").read_bytes(), b"notes"):
        default.write_bytes(content)
        with pytest.raises(QbenchError, match="qbench did not make it from this version of model"):
            qbench.quantize("model.onnx", precision="w8")
        assert default.read_bytes() == content
    first = qbench.quantize("model.onnx", output=default, precision="w8").read_bytes()
    assert qbench.quantize("model.onnx", precision="dynamic").read_bytes() != first


def test_the_default_report_replaces_only_one_of_the_same_model():
    onnx.save(small_cnn(seed=1).model, "other.onnx")
    for _ in range(2):
        assert CliRunner().invoke(app, ["report", "model.onnx"]).exit_code == 0
    before = Path("report.html").read_bytes()
    assert "qbench did not make it" in str(CliRunner().invoke(app, ["report", "other.onnx"]).exception)
    assert Path("report.html").read_bytes() == before


def test_a_link_is_written_through_and_its_file_keeps_its_permissions(bench):
    Path("store").mkdir()
    for (name, write), mode in zip(writers(bench).items(), (0o600, 0o664, 0o400, 0o640), strict=True):
        (target := Path("store", name)).write_text("old")
        os.utime(target, (0, 0))
        target.chmod(mode)
        Path(name).symlink_to(target)
        write(name)
        assert Path(name).is_symlink() and target.stat().st_size > 100
        assert stat.S_IMODE(target.stat().st_mode) == mode and target.stat().st_mtime > 0
    assert len(list(Path("store").iterdir())) == 4


def test_a_new_file_has_the_usual_permissions_and_a_private_one_s_draft_is_private(cnn, out):
    graph, usual = load(cnn.model).graph, Path("model.onnx").stat().st_mode
    serialize.save(graph, out)
    assert out.stat().st_mode == usual
    out.chmod(0o600)
    with serialize.saving(graph, out) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600


def test_links_that_lead_nowhere_or_to_another_kind_of_file(bench, cnn):
    Path("notes.txt").write_text("precious")
    for name, write in writers(bench).items():
        Path(name).symlink_to("notes.txt")
        with pytest.raises(QbenchError, match=r"notes\.txt would replace a file of another kind"):
            write(name)
    Path("loop.json").symlink_to("loop.json")
    with pytest.raises(QbenchError, match="loop of symbolic links"):
        bench.recipe.save("loop.json")
    Path("dangling.json").symlink_to("new.json")
    bench.recipe.save("dangling.json")
    assert qbench.Recipe.load("new.json") == bench.recipe
    Path("large.onnx").symlink_to("../elsewhere.onnx")
    with pytest.raises(QbenchError, match="needs its weights in a file beside it"):
        serialize.save(load(cnn.model).graph, Path("large.onnx"), limit=5000)


@pytest.mark.parametrize("step", ["kernels", "times"])
def test_a_temporary_file_that_cannot_be_written_is_named_as_the_cause(bench, step):
    session = bench.session
    candidate = session.call(lambda job: session.candidate(bench.recipe, job))
    work = session.evaluator.kernels if step == "kernels" else session.evaluator.stopwatch.node_times
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))  # writes then fail as they do on a full disk
    try:
        with pytest.raises(QbenchError, match=r"Cannot write a temporary file: File too large\. Free some space"):
            work(candidate)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert work(candidate)
