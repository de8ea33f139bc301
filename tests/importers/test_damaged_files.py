"""A damaged file gives a QbenchError or a valid result, and nothing else."""

import numpy as np
import onnx
import pytest

import qbench
from qbench.importers.load import load
from tests.helpers import open_case, run, small_cnn
from tests.models.awkward_models import CASES
from tests.models.other_guises import GUISES

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::qbench.QbenchWarning")]

TRIALS = 30


def damaged(content, weights=()):
    """Seeded cuts and changes of single bytes. Few land in `weights`, where they would only change a number."""
    rng = np.random.default_rng(len(content))
    odds = np.ones(len(content))
    for weight in weights:
        start = content.find(weight)
        odds[start : start + len(weight)] = 2 / len(weight)
    for trial, place in enumerate(rng.choice(len(content), TRIALS, p=odds / odds.sum())):
        byte = content[place] ^ 1 << rng.integers(8) if trial % 2 else rng.integers(256)
        yield content[:place] + (b"" if trial % 10 == 0 else bytes([byte]) + content[place + 1 :])


@pytest.mark.parametrize("has_data", [True, False], ids=["with_data", "without_data"])
@pytest.mark.parametrize(
    "build", [small_cnn, CASES["local_function"], CASES["mask_float_min"], CASES["if_branches"], GUISES["opset_9"]]
)
def test_a_damaged_model(build, has_data, tmp_path, out):
    case, path = build(), tmp_path / "model.onnx"
    weights = [tensor.raw_data for tensor in case.model.graph.initializer if len(tensor.raw_data) > 16]
    refusals = 0
    for content in damaged(case.model.SerializeToString(), weights):
        path.write_bytes(content)
        try:
            qbench.Workbench(path, *((case.feeds[:2], case.feeds[2:4]) if has_data else ())).export(out)
        except qbench.QbenchError:
            refusals += 1
        else:
            run(out, [])
    assert TRIALS // 10 <= refusals < TRIALS


def as_saved(model):
    return model.SerializeToString()


def with_unknown_fields(model):
    """A number, eight bytes, some text and four bytes, under field numbers that a later ONNX may use."""
    unknown = bytes([0xC0, 6, 0x80, 1, 0xC1, 6, *[7] * 8, 0xC2, 6, 2, 58, 58, 0xC5, 6, *[7] * 4])
    for message in (*model.graph.initializer, model.graph, model):
        message.MergeFromString(unknown)
    return model.SerializeToString()


def with_the_graph_in_two_parts(model):
    weights = onnx.ModelProto(graph=onnx.GraphProto(initializer=model.graph.initializer))
    model.graph.ClearField("initializer")
    return weights.SerializeToString() + model.SerializeToString()


def with_lists_of_floats(model):
    for tensor in (tensor for tensor in model.graph.initializer if tensor.data_type == tensor.FLOAT):
        tensor.float_data.extend(onnx.numpy_helper.to_array(tensor).ravel())
        tensor.ClearField("raw_data")
    return model.SerializeToString()


@pytest.mark.parametrize("encode", [as_saved, with_unknown_fields, with_the_graph_in_two_parts, with_lists_of_floats])
def test_any_valid_encoding_reads_as_the_library_reads_it(encode, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(encode(small_cnn().model))
    assert load(path).graph.key == load(onnx.load(path)).graph.key == load(small_cnn().model).graph.key


def test_weights_stay_as_they_were_when_the_file_is_overwritten(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(small_cnn().model, path)
    graph = load(path).graph
    with path.open("r+b") as file:
        file.write(small_cnn(seed=1).model.SerializeToString())
    assert graph.key == load(small_cnn().model).graph.key


@pytest.mark.parametrize("suffix", [".json", ".onnx"])
def test_a_damaged_recipe(bench, suffix, tmp_path):
    bench.set("conv2", precision="w8", per_channel=False)
    bench.set(op="Gemm", range_method="percentile", percentile=99.5)
    bench.set_range("relu1_out", 0, 2.5)
    path = tmp_path / f"recipe{suffix}"
    bench.export(path) if suffix == ".onnx" else bench.recipe.save(path)
    content = path.read_bytes()
    refusals = 0
    for changed in damaged(content, [onnx.load(path).graph.SerializeToString()] if suffix == ".onnx" else ()):
        path.write_bytes(changed)
        try:
            bench.recipe = path
            assert bench.compare().samples == 16
        except qbench.QbenchError:
            refusals += 1
    assert refusals >= TRIALS // 10


def test_a_damaged_quantized_file(cnn, tmp_path, out):
    open_case(cnn).export(out)
    weights = [tensor.raw_data for tensor in onnx.load(out).graph.initializer if len(tensor.raw_data) > 16]
    refusals = 0
    for content in damaged(out.read_bytes(), weights):
        out.write_bytes(content)
        try:
            assert qbench.compare(cnn.model, out, cnn.feeds[:2]).samples == 4
        except qbench.QbenchError:
            refusals += 1
    assert TRIALS // 10 <= refusals < TRIALS


@pytest.fixture(params=[True, False], ids=["with_data", "without_data"])
def open_external(request, tmp_path, out):
    """Saves models/model.onnx with its weights in models/weights.data, and opens it with their location changed."""
    case, path = CASES["external_data"](), tmp_path / "models" / "model.onnx"
    path.parent.mkdir()
    onnx.save(case.model, path, save_as_external_data=True, location="weights.data", size_threshold=0)

    def open_with(**changes):
        model = onnx.load(path, load_external_data=False)
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            entry.value = str(changes.get(entry.key, entry.value))
        path.write_bytes(model.SerializeToString())
        qbench.Workbench(path, case.feeds if request.param else None).export(out)

    return open_with


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder"])
def test_external_data_cannot_leave_the_folder(open_external, way, tmp_path, out):
    outside = (tmp_path / "models" / "weights.data").rename(tmp_path / "weights.data")
    (tmp_path / "models" / "link.data").symlink_to(outside)
    (tmp_path / "models" / "up").symlink_to(tmp_path)
    locations = {
        "parent": "../weights.data",
        "absolute": outside,
        "link": "link.data",
        "linked folder": "up/weights.data",
    }
    with pytest.raises(qbench.QbenchError, match="outside"):
        open_external(location=locations[way])
    assert not out.exists()


def test_missing_external_data_is_named(open_external, tmp_path):
    (tmp_path / "models" / "weights.data").unlink()
    with pytest.raises(qbench.QbenchError, match=r"weights\.data.* is missing"):
        open_external()


@pytest.mark.parametrize("size", [0, 100, 5000])
def test_short_external_data_is_named(open_external, size, tmp_path):
    path = tmp_path / "models" / "weights.data"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(qbench.QbenchError, match=r"weights\.data.* is cut short"):
        open_external()


@pytest.mark.parametrize("changes", [{"offset": -8}, {"offset": 2**62}, {"offset": "x"}, {"location": "."}])
def test_senseless_places_of_external_data_are_refused(open_external, changes):
    with pytest.raises(qbench.QbenchError):
        open_external(**changes)
