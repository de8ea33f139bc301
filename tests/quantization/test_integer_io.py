import numpy as np
import onnx
import pytest
from PIL import Image

import qbench
from qbench import IntegerIO, QbenchError
from tests.helpers import flat, open_case, ops, preview, run, small_transformer, sqnr_db
from tests.models.awkward_models import Net

MEAN, STD = np.array([230, 128, 25]) / 255, np.array([0.2, 0.25, 0.4])
FLOAT_WORK = {"Cast", "Mul", "Div", "Sub", "Add"}


def run_integers(path, feeds):
    io = IntegerIO.load(path)
    outputs = run(path, map(io.quantize, feeds))
    return {name: [io.dequantize({name: value})[name] for value in values] for name, values in outputs.items()}


def element_types(values):
    return [onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name for value in values]


@pytest.mark.parametrize("format", ["qdq", "qoperator"])
@pytest.mark.parametrize("input_type", ["uint8", "int8"])
@pytest.mark.parametrize("output_type", ["uint8", "int8", "int32"])
def test_with_nothing_folded_it_is_the_float_io_model_within_a_step(cnn, bench, out, format, input_type, output_type):
    expected = flat(run(bench.export(out), cnn.feeds[:16])["logits"])
    export = bench.export(out, integer_io=True, format=format, input_type=input_type, output_type=output_type)
    onnx.checker.check_model(out, full_check=True)
    graph = onnx.load(out).graph
    assert element_types([*graph.input, *graph.output]) == [input_type, output_type]
    assert [value.name for value in (*graph.input, *graph.output)] == ["image", "logits"]
    steps = IntegerIO.load(out).outputs["logits"].scale
    assert len(steps) == (10 if output_type == "int32" else 1)
    assert np.abs(flat(run_integers(out, cnn.feeds[:16])["logits"]) - expected).max() <= max(steps)
    assert export.comparison == preview(bench)


def camera_model(preprocess, scale=1):
    net = Net(1)
    x = net.input("pixels", [2, 10, 10, 3], draw=lambda shape: net.rng.integers(0, 256, shape) * scale)
    net.output(
        net.op("Conv", preprocess(net, x), net.weight(8, 3, 5, 5, fan_in=75), pads=[2] * 4),
        "y",
        [2, 8, 10, 10],
    )
    return net.case()


def to_nchw(net, x):
    return net.op("Transpose", x, perm=[0, 3, 1, 2])


PREPROCESSING = {
    "before the transpose": (lambda n, x: to_nchw(n, n.op("Div", n.op("Sub", n.op("Div", x, 255.0), MEAN), STD)), 1),
    "after it": (
        lambda n, x: n.op("Add", n.op("Mul", to_nchw(n, x), 1 / STD[:, None, None]), -(MEAN / STD)[:, None, None]),
        1 / 255,
    ),
    "negative factors": (lambda n, x: to_nchw(n, n.op("Mul", n.op("Sub", 255 * MEAN, x), [0.02, -0.01, 0.03])), 1),
    "one factor for all": (lambda n, x: to_nchw(n, n.op("Sub", n.op("Div", x, 127.5), 1.0)), 1),
}


@pytest.mark.parametrize("format", ["qdq", "qoperator"])
@pytest.mark.parametrize("name", PREPROCESSING)
def test_leading_preprocessing_folds_and_borders_stay_right(name, format, out):
    preprocess, scale = PREPROCESSING[name]
    case = camera_model(preprocess, scale)
    open_case(case).export(out, integer_io=True, format=format)
    assert not FLOAT_WORK & set(ops(out))
    raw = [{"pixels": np.rint(feed["pixels"] / scale).astype(np.uint8)} for feed in case.feeds[:16]]
    actual = IntegerIO.load(out).outputs["y"].dequantize(np.concatenate(run(out, raw)["y"]))
    expected = np.concatenate(run(case.model, case.feeds[:16])["y"])
    assert sqnr_db([expected], [actual]) > 34
    errors = (actual - expected) ** 2
    # Padding is a whole pixel value, so a mean of 127.5 is off by half a step there.
    assert (
        errors[:, :, [0, -1]].mean() < (1.5 if name == "one factor for all" else 1.1) * errors[:, :, 2:-2, 2:-2].mean()
    )


def test_where_zero_is_no_pixel_value_the_arithmetic_stays_in_float(out):
    case = camera_model(lambda n, x: to_nchw(n, n.op("Add", n.op("Div", x, 255.0), [1.0, 2.0, 3.0])))
    assert open_case(case).export(out, integer_io=True).comparison.sqnr_db > 35
    assert "Cast" in ops(out)


def test_a_fold_that_would_be_wrong_is_refused(out):
    def preprocess(net, x):
        x = net.op("Mul", to_nchw(net, x), np.linspace(0.005, 0.01, 10))
        net.nodes[-1].name = "vignette"
        return x

    bench = open_case(camera_model(preprocess))
    with pytest.raises(QbenchError, match=r"'vignette' .* varies along another axis"):
        bench.export(out, integer_io=True)
    assert not out.exists()
    assert not bench.recipe.integer_io
    assert bench.export(out, integer_io=True, fold_preprocessing=False).comparison.sqnr_db > 30


def test_the_image_loader_s_mean_and_deviation_fold_in(cnn, tmp_path, out):
    photos = np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), np.uint8)
    (tmp_path / "photos").mkdir()
    for number, photo in enumerate(photos):
        Image.fromarray(photo).save(tmp_path / "photos" / f"{number}.png")
    qbench.Workbench(cnn.model, qbench.images(tmp_path / "photos", mean=MEAN, std=STD)).export(out, integer_io=True)
    io = IntegerIO.load(out)
    floats = ((photos / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
    np.testing.assert_array_equal(io.quantize({"image": floats})["image"], photos)
    actual = io.outputs["logits"].dequantize(run(out, [{"image": photos}])["logits"][0])
    assert sqnr_db(run(cnn.model, [{"image": floats}])["logits"], [actual]) > 28


def test_per_channel_inputs_keep_small_channels(out):
    net, sizes = Net(0), np.geomspace(1, 1e-3, 8)
    x = net.input("x", [32, 8], draw=lambda shape: net.uniform(shape) * sizes)
    net.output(net.op("MatMul", x, net.weight(8, 4, fan_in=8) / sizes[:, None]), "y", [32, 4])
    bench = open_case(net.case())
    bench.configure(integer_io=True, output_type="int32")
    assert bench.compare().sqnr_db < 15
    assert bench.export(out, input_per_channel=True).comparison.sqnr_db > 35
    assert len(IntegerIO.load(out).inputs["x"].scale) == 8


def test_token_ids_stay_as_they_are(out):
    assert open_case(small_transformer()).export(out, integer_io=True).comparison.sqnr_db > 28
    graph = onnx.load(out).graph
    assert element_types([*graph.input, *graph.output]) == ["int64", "uint8"]


def test_int32_needs_a_last_layer(bench, out):
    bench.set("fc", precision="float")
    with pytest.raises(QbenchError, match="'logits' cannot be int32: node 'fc'"):
        bench.export(out, integer_io=True, output_type="int32")
