"""What a recipe brings with it when a model is opened on it."""

import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import qbench
from qbench import QbenchError, Recipe
from qbench.session.resuming import needs_reopening
from qbench.session.script import script
from qbench.support.progress import Job
from qbench.ui.sources import data_source
from tests.example_files import WRITERS
from tests.helpers import open_case

pytestmark = pytest.mark.filterwarnings("error::qbench.QbenchWarning")


@pytest.mark.parametrize("metric", ["embedding", "Cosine", "regression", "rmse", "MAE", qbench.Scoring("mae")])
def test_a_metric_that_needs_no_labels_comes_back_with_its_recipe(cnn, metric):
    first = open_case(cnn, metric=metric)
    first.configure(budget={"max_drop": 0.1})
    assert open_case(cnn, recipe=first.recipe).compare() == first.compare()


def test_a_metric_that_needs_labels_is_left_out_without_them(cnn):
    assert open_case(cnn, recipe=Recipe(metric="Top-5")).compare().metric is None


@pytest.mark.parametrize("ours", [None, "top-1", "classification"])
def test_a_recipe_is_assigned_whatever_the_same_metric_is_called(ours):
    bench = qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:16], metric=ours)
    bench.recipe = Recipe(metric="top1", format="qoperator")
    assert bench.recipe.format == "qoperator"
    for other in ("top5", "none", "rmse"):
        with pytest.raises(QbenchError, match=f"scored by {other}"):
            bench.recipe = Recipe(metric=other)


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return folder


HALVES = Recipe(preprocessing={"kind": "image", "mean": [0.5], "std": [0.5]})


def test_validation_images_take_the_recipes_preprocessing_beside_arrays(cnn, photos):
    bench = qbench.Workbench(cnn.model, cnn.feeds, photos, recipe=HALVES)
    assert bench.session.live_samples.preprocessing == HALVES.preprocessing


def test_preprocessing_that_the_samples_did_not_have_is_refused(cnn, bench, photos):
    with pytest.raises(QbenchError, match="already read"):
        qbench.Workbench(cnn.model, photos).configure(preprocessing=HALVES.preprocessing)
    bench.configure(preprocessing=HALVES.preprocessing)  # of arrays, it tells how they were made
    assert bench.recipe.preprocessing == HALVES.preprocessing


def through_the_loader(bench, model, data):
    """Choose and open, as the browser would. The loader opens once it has read both."""
    event_loop, deadline = bench._interface()._event_loop, time.monotonic() + 30

    def wait_until(condition):
        while not condition():
            assert not event_loop._notice
            assert time.monotonic() < deadline
            time.sleep(0.01)

    wait_until(lambda: "loader" in event_loop._panels)
    loader = event_loop._panels["loader"]
    event_loop.post(lambda: (loader.on_choose("model", model), loader.on_choose("data", data)))
    event_loop.post(loader.on_open)
    wait_until(lambda: "selection" in event_loop._panels)
    samples = bench.session.live_samples
    bench.close()
    return samples


def test_the_loader_reads_samples_as_the_recipe_says(files, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    samples = through_the_loader(qbench.Workbench(recipe=HALVES), "model.onnx", str(photos))
    assert samples.preprocessing == HALVES.preprocessing


def test_the_loader_takes_the_recipes_tokenizer_if_it_can_be_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    for name in ("model/tokenizer.json", "mine.json"):
        (tmp_path / name).touch()

    def given(recorded):
        recipe = Recipe(preprocessing={"kind": "text", "tokenizer": recorded})
        return data_source("lines.txt", "texts", {}, "model/model.onnx", recipe).tokenizer

    assert [given("hf://org/repo"), given("mine.json")] == ["hf://org/repo", "mine.json"]
    assert Path(given("gone.json")) == Path("model/tokenizer.json")


def test_images_for_a_torch_module_are_read_as_the_recipe_says(cnn, photos, monkeypatch):
    def export_torch(module, names, arrays):
        assert [array.shape for array in arrays] == [(1, 3, 8, 8)]
        cnn.model.graph.input[0].name = cnn.model.graph.node[0].input[0] = "input"
        return cnn.model

    monkeypatch.setattr("qbench.session.opening.is_torch_module", lambda _: True)
    monkeypatch.setattr("qbench.session.opening.export_torch", export_torch)
    assert qbench.Workbench(object(), photos, recipe=HALVES).recipe.preprocessing == HALVES.preprocessing


def resumed(bench, recipe):
    assert needs_reopening(recipe, bench.session)
    return bench._resume(recipe, Job())[1]


@pytest.mark.parametrize(("then", "now"), [("top5", None), (None, "top5"), ("none", "top1")])
def test_resuming_restores_the_metric_even_of_samples_that_were_read_once(then, now):
    samples = qbench.demo.samples()[:16]
    first = qbench.Workbench(qbench.demo.MODEL, samples, metric=then)
    bench = qbench.Workbench(qbench.demo.MODEL, iter(samples), metric=now)
    resumed(bench, first.recipe)
    assert (bench.recipe, bench.compare()) == (first.recipe, first.compare())


@pytest.mark.parametrize("options", [{"max_tokens": 9}, {"columns": "other"}, {"tokenizer": "second.json"}])
def test_resuming_reads_text_as_it_was_read_and_so_does_the_generated_code(files, options):
    for name in ("sentiment.onnx", "tokenizer.json"):
        WRITERS[name](name)
    Path("second.json").write_text(Path("tokenizer.json").read_text().replace("very", "so"))
    rows = (f"a {'very ' * count}good film,the {'bad ' * count}book" for count in range(12))
    Path("rows.csv").write_text("\n".join(["text,other", *rows]))
    usual = {"tokenizer": "tokenizer.json", "columns": "text", "max_tokens": 50}
    first, bench = (
        qbench.Workbench("sentiment.onnx", qbench.texts("rows.csv", **usual | own)) for own in (options, {})
    )
    opening = resumed(bench, first.recipe)
    names = {}
    exec(script(opening, bench.recipe, bench.recipe, bench.session.baseline.planner, "out.onnx"), names)
    assert bench.recipe == first.recipe == names["bench"].recipe
    assert bench.export("resumed.onnx").read_bytes() == first.export("first.onnx").read_bytes()


def test_resuming_does_not_put_a_guess_in_the_place_of_a_stated_scaling(cnn, photos):
    guessed = qbench.Workbench(cnn.model, qbench.images(photos, resize=12)).recipe
    bench = qbench.Workbench(cnn.model, qbench.images(photos, mean=0.5, std=0.5))
    with pytest.warns(qbench.QbenchWarning, match="other samples"):
        resumed(bench, guessed)
    assert (bench.recipe.preprocessing.resize, bench.recipe.preprocessing.mean) == (12, (0.5,))
