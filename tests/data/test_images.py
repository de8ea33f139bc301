import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter

from qbench.data.images.source import images
from qbench.data.preprocessing import Preprocessing
from qbench.data.read import read_samples
from qbench.support.errors import QbenchError
from tests.data.inputs import joined, labels_of, tensor

FLOAT = {"x": tensor("batch", 3, 4, 4)}
RAW = {"x": tensor("batch", 4, 4, 3, dtype=np.uint8)}
COLOUR = (255, 102, 0)
RAMP = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 6), COLOUR).save(folder / name)
    return folder


def test_a_bare_folder_gets_a_default_that_says_so(tmp_path):
    fill(tmp_path, "a.png")
    for stray in ("Thumbs.db", "._a.png"):
        (tmp_path / stray).write_text("junk")
    store = read_samples(tmp_path, FLOAT)
    np.testing.assert_allclose(joined(store)[0, :, 0, 0], [2.2489, -0.25, -1.8044], atol=1e-4)
    assert store.preprocessing.describe() == (
        "RGB images, NCHW; shorter side to 4, bilinear, centre crop 4×4 (assumed); "
        "pixels/255, mean 0.485 0.456 0.406, std 0.229 0.224 0.225 (assumed)"
    )
    assert store.notes[0].startswith("2 files skipped")
    assert (store.source(0), store.labelled) == (tmp_path / "a.png", False)


def test_stated_steps_are_replayed_from_the_recipe(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "a.png")
    store = read_samples(images(tmp_path, crop=4, mean=0.5, std=0.5, channels="BGR"), FLOAT)
    expected = RAMP[1:5, 2:6, ::-1].transpose(2, 0, 1) / 127.5 - 1
    np.testing.assert_allclose(joined(store)[0], expected, atol=1e-6)
    assert "assumed" not in store.preprocessing.describe()
    stored = TypeAdapter(Preprocessing).validate_json(store.preprocessing.model_dump_json())
    assert read_samples(tmp_path, FLOAT, stored).key == store.key


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mean": "imagenet"}, [2.2489, -0.25, -1.8044]),
        ({"mean": "ImageNet", "std": "imagenet", "channels": "BGR"}, [-1.8044, -0.25, 2.2489]),
        ({"mean": "imagenet", "std": 1}, [0.515, -0.056, -0.406]),
    ],
)
def test_imagenets_scaling_has_a_name(tmp_path, options, expected):
    store = read_samples(images(fill(tmp_path, "a.png"), **options), FLOAT)
    np.testing.assert_allclose(joined(store)[0, :, 0, 0], expected, atol=1e-4)
    assert not store.preprocessing.scaling_is_guessed


@pytest.mark.parametrize(
    ("wanted", "options", "shape"),
    [
        (tensor(1, 1, 4, 4), {}, (1, 1, 4, 4)),
        (tensor(2, 3, 5, 3), {}, (2, 3, 5, 3)),
        (tensor("n", 4, 7, 1), {}, (1, 4, 7, 1)),
        (tensor("n", "c", "h", "w"), {}, (1, 3, 6, 8)),
        (tensor("n", 3, "h", "w"), {"resize": 3}, (1, 3, 3, 4)),
        (tensor("n", 3, "h", "w"), {"resize": [2, 5]}, (1, 3, 2, 5)),
        (tensor("n", 3, 4, 4), {"resize": 5}, (1, 3, 4, 4)),
    ],
)
def test_layout_size_and_batch_come_from_the_model(tmp_path, wanted, options, shape):
    store = read_samples(images(fill(tmp_path, "a.png", "b.png"), **options), {"x": wanted})
    assert store[0].feed["x"].shape == shape


def test_a_pixel_mask_is_filled_with_ones(tmp_path):
    inputs = {"x": tensor("n", 3, "h", "w"), "pixel_mask": tensor("n", "h", "w", dtype=np.int64)}
    mask = joined(read_samples(fill(tmp_path, "a.png"), inputs), "pixel_mask")
    np.testing.assert_array_equal(mask, np.ones((1, 6, 8), np.int64), strict=True)


@pytest.mark.parametrize(
    ("image", "pixel"),
    [
        (Image.new("L", (4, 4), 70), (70, 70, 70)),
        (Image.new("1", (4, 4), 1), (255, 255, 255)),
        (Image.new("RGBA", (4, 4), (*COLOUR, 128)), COLOUR),
        (Image.new("RGB", (4, 4), COLOUR).quantize(), COLOUR),
        (Image.fromarray(np.full((4, 4), 70 * 257, np.uint16)), (70, 70, 70)),
    ],
)
def test_every_colour_mode_becomes_rgb(tmp_path, image, pixel):
    image.save(tmp_path / "a.PNG")
    assert tuple(joined(read_samples(tmp_path, RAW))[0, 0, 0]) == pixel


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # shown a quarter turn clockwise
    Image.fromarray(RAMP[:4, :4]).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(joined(read_samples(tmp_path, RAW))[0], np.rot90(RAMP[:4, :4], -1))


@pytest.mark.parametrize(
    ("names", "classes", "labels", "said"),
    [
        (["cat/a.png", "dog/a.png"], None, [0, 1], "sorted order (cat = 0, dog = 1)"),
        (["007/a.png", "10/a.png"], None, [7, 10], "read as numbers"),
        (["cat/a.png", "dog/a.png"], ["dog", "fox", "Cat"], [2, 0], "as in classes="),
        (["dog/a.png"], ["cat", "dog"], [1], "as in classes="),
        (["train/dog/a.png", "val/cat/a.png"], None, [1, 0], "sorted order"),
        (["n01440764/a.png", "n03126707/a.png"], None, [0, 1], "pass classes=: a table with wnid and name columns"),
        (["n03126707/a.png"], ["n01440764 tench", "n03126707 crane"], [1], "as in classes="),
    ],
)
def test_labels_from_subfolders(tmp_path, names, classes, labels, said):
    store = read_samples(images(fill(tmp_path, *names), classes=classes), FLOAT)
    assert labels_of(store) == labels
    assert said in store.notes[0]


@pytest.mark.parametrize(
    "table",
    [
        "file,label\nb.png,3\na.png,7\n",
        "\ufeffMy photos;;\r\n\r\nLabel;Author;File Name\r\n7;Ann;A.PNG\r\n;;\r\n3.0;Bo;b.png\r\n",
        "photo\tkind\nC:\\photos\\a.png\t7\nC:\\photos\\b.png\t3\n",
        "a.png 7\nb.png 3\n",
        "id,label\na,7\nb,3\nc,9\n",
    ],
)
def test_labels_from_a_table(tmp_path, table):
    (tmp_path / "labels.txt").write_bytes(table.encode())
    source = images(fill(tmp_path, "a.png", "b.png"), labels=tmp_path / "labels.txt")
    store = read_samples(source, FLOAT)
    assert labels_of(store) == [7, 3]
    assert not any("skipped" in note for note in store.notes)


@pytest.mark.parametrize("names", [["2024/a.png", "misc/a.png"], ["a.png", "cat/a.png", "dog/a.png"]])
def test_subfolders_that_are_not_classes_give_no_labels(tmp_path, names):
    store = read_samples(fill(tmp_path, *names), FLOAT)
    assert (len(store), store.labelled) == (len(names), False)
    assert store.notes[0].startswith("No labels")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.tsv", "index\twnid\tname\n0\tn01440764\ttench, Tinca\n1\tn02012849\tcrane\n2\tn03126707\tcrane\n"),
        ("classes.csv", "Name;Synset\ntench, Tinca;N01440764\ncrane;N02012849\ncrane;N03126707\n"),
        ("synset_words.txt", "n01440764 tench, Tinca\nn02012849 crane\nn03126707\tcrane\n"),
    ],
)
def test_wnids_are_numbered_by_a_file_of_classes(tmp_path, name, text):
    (classes := tmp_path / name).write_text(text)
    fill(tmp_path, "n01440764-tench/a.png", "n03126707/b.png")
    for labels, expected in ((None, [0, 2]), ({"a.png": "n02012849", "b.png": "tench, Tinca"}, [1, 0])):
        store = read_samples(images(tmp_path, labels=labels, classes=classes), FLOAT)
        assert (labels_of(store), store.class_names) == (expected, ("tench, Tinca", "crane", "crane"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tench\ncrane\n", "It is a wnid, so pass classes= a table with a wnid column"),
        ("ImageNet\nn01440764 tench\nn03126707 crane\n", "line 1 has no wnid"),
        ("n01440764 tench\nn03126707 crane\nn01440764 tench\n", "line 3 repeats the wnid n01440764"),
        ("n01440764 tench\nn02012849 crane\n", "'n03126707' is not one of the classes"),
    ],
)
def test_classes_that_do_not_number_the_wnids_are_refused(tmp_path, text, message):
    (tmp_path / "classes.txt").write_text(text)
    source = images(fill(tmp_path, "n01440764/a.png", "n03126707/a.png"), classes=tmp_path / "classes.txt")
    with pytest.raises(QbenchError, match=message):
        read_samples(source, FLOAT)


def test_classes_are_numbered_by_the_whole_table(tmp_path):
    store = read_samples(images(fill(tmp_path, "b.png"), labels={"a.png": "cat", "b.png": "dog"}), FLOAT)
    assert (labels_of(store), store.class_names) == ([1], ("cat", "dog"))


def test_labels_from_a_function_with_a_limit_and_a_file_of_classes(tmp_path):
    (tmp_path / "classes.tsv").write_text("index\tname\n0\ttench\n1\tgoldfish\n")
    fill(tmp_path, *(f"{number}.png" for number in range(12)))
    source = images(tmp_path, labels=lambda path: int(path.stem), classes=tmp_path / "classes.tsv", limit=3)
    store = read_samples(source, FLOAT)
    assert (labels_of(store), store.class_names) == ([0, 4, 8], ("tench", "goldfish"))


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"mean": (123.7, 116.3, 103.5)}, FLOAT, "Divide it by 255"),
        ({"mean": (0.5, 0.5)}, FLOAT, "mean has 2 values"),
        ({"mean": "clip"}, FLOAT, "or 'imagenet'"),
        ({"std": 0}, FLOAT, "std=.*greater than 0"),
        ({"resize": -1}, FLOAT, "resize=-1"),
        ({"mean": 0.5}, RAW, "Leave out mean and std"),
        ({"crop": 5}, FLOAT, "would be 5×5"),
        ({"resize": 2}, FLOAT, "smaller than the crop"),
        ({"labels": {"cat/a.png": 1}}, FLOAT, "no label for dog"),
        ({"labels": {"a.png": 1}}, FLOAT, "could mean"),
        ({"labels": [0, 1]}, FLOAT, "which image"),
        ({"classes": ["cat", "dogs"]}, FLOAT, "Did you mean 'dogs'"),
        ({}, {"x": tensor(1, 16)}, "not that of a batch of images"),
        ({}, {"x": tensor(1, 5, 4, 4)}, "would be RGB"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, inputs, message):
    with pytest.raises(QbenchError, match=message):
        read_samples(images(fill(tmp_path, "cat/a.png", "dog/a.png"), **options), inputs)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("share", [0, 0.1, 0.6])
def test_a_truncated_image_is_named(tmp_path, name, share):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(QbenchError, match=f"Cannot read the image .*{name}"):
        read_samples(tmp_path, FLOAT)
