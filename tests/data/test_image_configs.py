"""The scaling of images, from the config files beside a model."""

import json
import shutil
import tempfile

import huggingface_hub
import numpy as np
import onnx
import pytest
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image

from qbench.data.images.source import images
from qbench.data.preprocessing import ImagePreprocessing
from qbench.data.read import read_samples
from qbench.importers.load import load
from qbench.support.errors import QbenchError
from tests.data.inputs import joined, tensor

PREPROCESSOR = "preprocessor_config.json"
COLOUR = np.array([255, 102, 0])
MEAN, STD = [0.4, 0.5, 0.6], [0.1, 0.2, 0.5]
NORMALIZED = (COLOUR / 255 - MEAN) / STD
USUAL = {"image_mean": MEAN, "image_std": STD}
FLOAT = tensor("batch", 3, 4, 4)


@pytest.fixture
def read(tmp_path, cnn):
    """Return a function that writes configs into the model's folder, and reads one image for that model."""
    for folder in ("repo/onnx", "photos"):
        (tmp_path / folder).mkdir(parents=True)
    onnx.save(cnn.model, path := tmp_path / "repo/onnx/model.onnx")
    Image.new("RGB", (4, 4), tuple(COLOUR)).save(tmp_path / "photos/a.png")

    def read(configs, wanted=FLOAT, recipe=None, model=path, **options):
        for name, content in configs.items():
            (path.parent / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return read_samples(images(tmp_path / "photos", **options), {"x": wanted}, recipe, model=load(model))

    return read


def pixel(store):
    return pytest.approx(joined(store)[0, :, 0, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (PREPROCESSOR, USUAL | {"do_normalize": True, "feature_extractor_type": "ViTFeatureExtractor"}, NORMALIZED),
        (PREPROCESSOR, USUAL | {"do_normalize": False}, COLOUR / 255),
        (PREPROCESSOR, {"do_normalize": None, "do_rescale": False, "rescale_factor": 0.5}, COLOUR),
        (PREPROCESSOR, {"rescale_factor": 1 / 127.5, "image_mean": 1, "image_std": 1}, COLOUR / 127.5 - 1),
        (PREPROCESSOR, {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": 50}, [2.7, -0.16, -2]),
        ("processor_config.json", {"image_processor": USUAL}, NORMALIZED),
        ("config.json", {"architecture": "resnet18", "pretrained_cfg": {"mean": MEAN, "std": STD}}, NORMALIZED),
    ],
)
def test_a_config_gives_the_scaling(read, name, content, expected):
    store = read({name: content})
    assert pixel(store) == list(expected)
    assert store.notes == (f"The images' scaling is from {name} beside the model.",)
    assert (store.preprocessing.assumed, store.preprocessing.scaling_is_guessed) == (("size",), None)


def test_the_nearest_config_for_images_wins(read):
    store = read({f"../{PREPROCESSOR}": USUAL, "config.json": {"model_type": "vit"}})
    assert (pixel(store), "one folder above" in store.notes[0]) == (list(NORMALIZED), True)
    assert pixel(read({PREPROCESSOR: {"do_normalize": False}})) == [1, 0.4, 0]


def test_a_config_follows_the_models_channels(read):
    assert pixel(read({PREPROCESSOR: USUAL}, channels="BGR")) == list(NORMALIZED[::-1])
    grey = tensor("batch", 1, 4, 4)
    assert read({PREPROCESSOR: USUAL}, grey).preprocessing.scaling_is_guessed
    assert read({PREPROCESSOR: {"image_mean": [0.5] * 3, "image_std": [0.2] * 3}}, grey).preprocessing.std == (0.2,)


def test_a_config_is_not_read_if_the_user_the_recipe_or_an_integer_input_decides(read):
    damaged, recipe = {PREPROCESSOR: "{"}, ImagePreprocessing(crop=(4, 4), mean=(0,), std=(2,))
    assert pixel(read(damaged, recipe=recipe)) == [0.5, 0.2, 0]
    assert pixel(read(damaged, recipe=recipe, std=0.5)) == [2, 0.8, 0]
    raw = read(damaged, tensor("batch", 3, 4, 4, dtype=np.uint8))
    assert (pixel(raw), raw.preprocessing.scaling_is_guessed) == (list(COLOUR), None)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (USUAL | {"rescale_offset": True}, "rescale_offset changes"),
        (USUAL | {"do_flip_channel_order": True}, "do_flip_channel_order changes"),
        (USUAL | {"image_processor_type": "EfficientNetImageProcessor"}, "EfficientNetImageProcessor changes"),
        ({"image_processor_type": "ViTImageProcessor"}, "the processor's own default"),
    ],
)
def test_a_config_that_cannot_be_followed_leaves_a_guess(read, content, reason):
    store = read({PREPROCESSOR: content})
    assert store.preprocessing.scaling_is_guessed
    assert reason in store.notes[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"image_mean": [0.5,', "not valid JSON"),
        ([], "not a JSON object"),
        (USUAL | {"image_std": [1, 0, 1]}, "image_std: .*greater than 0"),
        (USUAL | {"image_mean": float("nan")}, "image_mean: .*finite"),
        (USUAL | {"do_rescale": "sometimes"}, "do_rescale: "),
    ],
)
def test_a_damaged_config_is_named(read, content, cause):
    with pytest.raises(QbenchError, match=f"{PREPROCESSOR}.*{cause}.*pass mean and std"):
        read({PREPROCESSOR: content})


def test_a_model_on_the_hub_takes_its_repositorys_config(read, tmp_path, monkeypatch):
    def download(repository, name):
        assert repository == "org/repo"
        if not (tmp_path / "repo" / name).exists():
            raise EntryNotFoundError(name)
        return shutil.copy(tmp_path / "repo" / name, tempfile.mkdtemp(dir=tmp_path))  # no other file comes with it

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert pixel(read({f"../{PREPROCESSOR}": USUAL}, model="hf://org/repo/onnx/model.onnx")) == list(NORMALIZED)
