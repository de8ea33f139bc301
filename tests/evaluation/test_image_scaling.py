"""No model is written on a guess at how its images are scaled."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import qbench
from qbench import QbenchError, Recipe
from qbench.evaluation.reference import Reference
from qbench.session.session import Session
from tests.helpers import run

pytestmark = pytest.mark.slow

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BYTES = (0,), (1 / 255,)


def save_model(mean, std, path="model.onnx", batch="batch"):
    """Save the demo classifier behind nodes that make it take colour images with this scaling."""
    model = onnx.load(qbench.demo.MODEL)
    graph = model.graph
    for name, values in (("mean", mean), ("std", std)):
        graph.initializer.append(numpy_helper.from_array(np.float32(values).reshape(-1, 1, 1), name))
    graph.initializer.append(numpy_helper.from_array(np.full((1, 3, 1, 1), 1 / 3, np.float32), "thirds"))
    graph.node.insert(0, helper.make_node("Mul", ["pixels", "std"], ["centred"]))
    graph.node.insert(1, helper.make_node("Add", ["centred", "mean"], ["colour"]))
    graph.node.insert(2, helper.make_node("Conv", ["colour", "thirds"], ["image"]))
    graph.input[0].CopyFrom(helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, [batch, 3, 28, 28]))
    onnx.save(model, path)
    return path


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    """Fill the folders labelled/ and unlabelled/, and return other images, from 0 to 255, with their labels."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    samples = qbench.demo.samples()[:328]
    pixels = np.uint8(np.rint(255 * np.concatenate([sample.feed["image"] for sample in samples])))
    labels = np.concatenate([sample.label for sample in samples])
    for index in range(128):
        folder = Path("unlabelled") if index < 64 else Path("labelled", str(labels[index]))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[index, 0]).save(folder / f"{index}.png")
    return np.float32(pixels[128:]).repeat(3, 1), labels[128:]


def top1(path, photos):
    ((logits,),) = run(path, [{"pixels": photos[0]}]).values()
    return (logits.argmax(1) == photos[1]).mean()


def is_guessed(*arguments, **options):
    return qbench.Workbench(*arguments, **options).session.evaluator.baseline.scaling.is_guessed


def test_a_guess_is_refused_before_any_search(monkeypatch):
    monkeypatch.setattr(Session, "tune", lambda *_, **__: pytest.fail("A search was started."))
    with pytest.raises(QbenchError, match=r'only a guess. There are no labels.*mean="imagenet".*std=1/255'):
        qbench.quantize(save_model(*BYTES), "unlabelled", "out.onnx", precision="w8a8")
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("source", ["user", "recipe", "config"])
def test_a_stated_scaling_keeps_the_real_accuracy(photos, source):
    model, data, recipe = save_model(*BYTES), "unlabelled", None
    if source == "user":
        data = qbench.images(data, std=1 / 255)
    elif source == "recipe":
        recipe = Recipe(preprocessing={"kind": "image", "mean": [0], "std": [1 / 255]})
    else:
        Path("preprocessor_config.json").write_text('{"do_rescale": false, "do_normalize": false}')
    bench = qbench.Workbench(model, data, recipe=recipe)
    bench.set("*", precision="w8a8")
    assert top1(bench.export("out.onnx").path, photos) > top1(model, photos) - 0.02 > 0.85


def test_a_workbench_compares_on_a_guess_but_neither_exports_it_nor_passes_it_on():
    bench = qbench.Workbench(model := save_model(*BYTES), "unlabelled")
    comparison = bench.compare()
    assert comparison.samples == 16
    assert any("only a guess" in note for note in comparison.notes)
    bench.recipe = bench.recipe.save("recipe.json")
    for write in (
        lambda: bench.export("out.onnx"),
        lambda: qbench.quantize(model, "unlabelled", "out.onnx", recipe=bench.recipe),
        lambda: qbench.quantize(model, "unlabelled", "out.onnx", recipe="recipe.json"),
    ):
        with pytest.raises(QbenchError, match="only a guess"):
            write()
    assert not Path("out.onnx").exists()


def test_a_recipes_guess_gives_way_to_a_config_and_says_nothing_of_arrays(photos):
    recipe = qbench.Workbench(model := save_model(*BYTES), "unlabelled").recipe
    Path("preprocessor_config.json").write_text('{"do_rescale": false, "do_normalize": false}')
    with pytest.warns(qbench.QbenchWarning, match="other samples"):
        steps = [qbench.Workbench(model, data, recipe=recipe).recipe.preprocessing for data in ("unlabelled", photos)]
    assert (steps[0].mean, steps[0].std, steps[1]) == (*BYTES, None)


def test_a_stored_recipe_whose_scaling_is_marked_assumed_replays_unchanged():
    steps = {"kind": "image", "resize": 28, "crop": [28, 28], "interpolation": "bilinear"}
    steps |= {"mean": list(IMAGENET[0]), "std": list(IMAGENET[1]), "layout": "NCHW", "channels": "RGB"}
    steps |= {"assumed": ["size", "scaling"]}
    Path("recipe.json").write_text(json.dumps({"format_version": 1, "preprocessing": steps}))
    qbench.quantize(save_model(*IMAGENET), "unlabelled", "out.onnx", recipe="recipe.json")
    metadata = {entry.key: entry.value for entry in onnx.load("out.onnx").metadata_props}
    assert json.loads(metadata["qbench.recipe"])["preprocessing"] == steps


@pytest.mark.parametrize("folders", [("labelled", None), ("unlabelled", "labelled"), ("labelled", "unlabelled")])
def test_labels_confirm_the_default_and_the_recipe_keeps_that(folders):
    bench = qbench.Workbench(model := save_model(*IMAGENET), *folders)
    export = bench.export("out.onnx")
    assert any("48 labelled images confirms" in note for note in export.comparison.notes)
    data, validation = (folder and qbench.images(folder, labels=False) for folder in folders)
    again = qbench.quantize(model, data, "again.onnx", recipe=export, validation=validation)
    assert again.read_bytes() == export.path.read_bytes()


@pytest.mark.parametrize(("scaling", "name"), [(BYTES, "0 to 255"), (((0,), (1,)), "0 to 1")])
def test_labels_name_the_scaling_that_does_better(scaling, name):
    with pytest.raises(QbenchError, match=rf"scores [\d.]+ with it, but 0.[89]\d* with {name}\."):
        qbench.quantize(save_model(*scaling), "labelled", precision="w8a8")


@pytest.mark.parametrize(
    ("options", "metric", "reason"),
    [
        ({"labels": lambda path: (int(path.parent.name) + 3) % 10}, None, "not surely above chance"),
        ({"limit": 15}, None, "there are 15"),
        ({}, "none", "does not use the labels"),
    ],
)
def test_labels_that_show_nothing_do_not_confirm(options, metric, reason):
    with pytest.raises(QbenchError, match=reason):
        qbench.quantize(save_model(*IMAGENET), qbench.images("labelled", **options), metric=metric)


def test_a_model_that_always_gives_the_only_label_is_not_above_chance():
    model = save_model((0,), (0,))  # which blanks every image
    ((logits,),) = run(model, [{"pixels": np.zeros((1, 3, 28, 28), np.float32)}]).values()
    assert is_guessed(model, qbench.images("unlabelled", labels=lambda _: int(logits.argmax())))


def test_labels_do_not_confirm_a_guess_for_a_model_that_does_as_well_on_larger_values():
    model = onnx.load(save_model(*IMAGENET))
    graph = model.graph
    for name, value in (("gain", 0.35), ("level", 0.29)):  # the spread and the mean of the demo's images
        graph.initializer.append(numpy_helper.from_array(np.float32([value]), name))
    del graph.node[:3]
    graph.node.insert(0, helper.make_node("Conv", ["pixels", "thirds"], ["grey"]))
    graph.node.insert(1, helper.make_node("InstanceNormalization", ["grey", "gain", "level"], ["image"]))
    onnx.save(model, "model.onnx")
    with pytest.raises(QbenchError, match="does about as well with 0 to 255"):
        qbench.quantize("model.onnx", "labelled", precision="w8a8")


def errors(outputs, labels):
    return next(iter(outputs.values())).argmax(-1) != labels


@pytest.mark.parametrize(
    ("metric", "batch"),
    [
        (None, 64),
        (qbench.Scoring(errors, higher_is_better=False), "batch"),
        (qbench.Scoring(lambda *both: 1 - errors(*both).mean(), whole_set=True), "batch"),
    ],
)
@pytest.mark.filterwarnings("ignore:The float model scores near chance")
def test_any_metric_and_batch_size_can_confirm(metric, batch):
    models = [save_model(*scaling, f"{n}.onnx", batch) for n, scaling in enumerate((IMAGENET, BYTES))]
    assert [is_guessed(model, "labelled", metric=metric) for model in models] == [False, True]


def test_the_check_runs_few_images_and_none_for_a_stated_scaling(monkeypatch):
    runs, real_run = [], Reference.run
    monkeypatch.setattr(Reference, "run", lambda self, feed: runs.append(feed) or real_run(self, feed))
    assert not is_guessed(save_model(*IMAGENET), qbench.images("labelled", mean="imagenet"))
    assert len(runs) < 4
    assert not is_guessed("model.onnx", "labelled")
    assert 96 <= len(runs) < 128
