"""A verdict is `met` only if every output was judged and passed, and an intact model does not miss."""

import gc
import json
import logging
import pickle
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from onnxruntime import quantization
from PIL import Image

import qbench
from qbench import QbenchError, Scoring
from qbench.evaluation.evaluator import Evaluator
from tests.helpers import open_case, run
from tests.metrics.test_metrics import LABELS, LOGITS, detections, model_of, noisy, normal, opened
from tests.models import misjudged_models
from tests.models.awkward_models import CASES, Net
from tests.models.other_guises import GUISES

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::qbench.QbenchWarning")]


def compared(before, after, labels=None, metric=None, tail=None, batch=10, **options):
    """Two models that pick the outputs `before` and `after` from their inputs, and apply the operator `tail`."""
    sides = {f"{s}{i}": a for s, side in zip("ab", (before, after), strict=True) for i, a in enumerate(side.values())}
    types = {name: array.dtype for name, array in before.items()}
    first, second = (
        model_of([(tail or "Identity", [f"{side}{i}"], name) for i, name in enumerate(before)], sides, types)
        for side in "ab"
    )
    parts = [slice(start, start + batch) for start in range(0, len(sides["a0"]), batch)]
    feeds = [{name: array[part] for name, array in sides.items()} for part in parts]
    data = feeds if labels is None else [(feed, labels[part]) for feed, part in zip(feeds, parts, strict=True)]
    return qbench.compare(first, second, data, metric, **options)


def verdict(*arguments, **options):
    return compared(*arguments, **options).verdict


def slightly_off(values):
    return values + 0.01 * values.std(0) * normal(*values.shape, seed=7)


def with_column(values, index, column):
    changed = values.copy()
    changed[:, index] = column
    return changed


# Models that a mean KL or a pooled SQNR misjudges


class Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.feeds = ({"x": row[None]} for row in inputs)

    def get_next(self):
        return next(self.feeds, None)


def is_intact(case, path):
    return case.intact(*([a for (a,) in run(model, [{"x": case.inputs}]).values()] for model in (case.model, path)))


@pytest.mark.parametrize("name", misjudged_models.CASES)
def test_a_ruined_file_misses_and_quantize_writes_an_intact_one(name, tmp_path, out, caplog):
    caplog.set_level(logging.ERROR)
    case, floats, ruined = misjudged_models.CASES[name](), tmp_path / "float.onnx", tmp_path / "ruined.onnx"
    onnx.save(case.model, floats)
    quantization.quantize_static(floats, ruined, Reader(case.inputs), activation_type=quantization.QuantType.QUInt8)
    assert not is_intact(case, ruined)
    assert qbench.compare(floats, ruined, case.inputs).verdict.is_clear_miss
    data = case.inputs if case.labels is None else (case.inputs, case.labels)
    assert is_intact(case, qbench.quantize(floats, data, out))


NAMES = ["logits", "scores", "class_token", "embedding", "y", "boxes"]


@st.composite
def healthy_outputs(draw):
    """One to three outputs of any kind, name and scale, for 400 examples, and a quantized model's that are close."""
    rng, before, after = np.random.default_rng(draw(st.integers(0, 2**16))), {}, {}
    for name in draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=3, unique=True)):
        kind = draw(st.sampled_from(["values", "logits", "vector", "sequence", "map", "numbers", "names"]))
        if kind in ("numbers", "names"):
            classes = rng.permutation(np.r_[rng.integers(0, 3, 395), [3] * 5])
            before[name] = after[name] = classes if kind == "numbers" else np.array(list("abcd"), object)[classes]
            continue
        width = 300 if kind == "vector" else draw(st.integers(1, 12))
        values = rng.normal(size=(400, *{"sequence": (30,), "map": (6, 6)}.get(kind, ()), width))
        errors = 0.01 * rng.normal(size=values.shape)
        # Columns in units of their own, where the output is one whose columns can have them.
        scale = 10 ** rng.uniform(-3, 3, width) if kind in ("values", "sequence", "map") else 2
        offset = scale * rng.choice([0, 3, 100], width)
        sides = (np.float32(offset + scale * side) for side in (values, values + errors))
        before[name], after[name] = (np.moveaxis(side, -1, 1) if kind == "map" else side for side in sides)
    return before, after


@given(healthy_outputs(), st.data())
def test_damage_to_any_one_output_column_or_rare_class_is_never_met(outputs, data):
    before, after = outputs
    name = data.draw(st.sampled_from(list(before)))
    damaged = after[name].copy()
    if damaged.dtype.kind == "f":
        columns = np.moveaxis(damaged, 1 if damaged.ndim == 4 else -1, 0)
        column = columns[data.draw(st.sampled_from([slice(None), *range(min(len(columns), 12))]))]
        how = data.draw(st.sampled_from(["flattened", "shuffled", "shifted"]))
        column[...] = {
            "flattened": column.mean(),
            "shuffled": np.roll(column, 1, -1 if damaged.ndim == 2 else 0 if column.ndim < damaged.ndim else 1),
            "shifted": column + column.std() / 2,
        }[how]
    else:
        damaged[damaged == max(damaged)] = min(damaged)
    found = verdict(before, after | {name: damaged}, batch=100)
    assert found.missed
    assert name in found.text


@given(healthy_outputs())
def test_a_model_against_itself_never_misses(outputs):
    assert verdict(outputs[0], outputs[0], batch=100).status == "met"


@pytest.mark.parametrize("name", [*CASES, *GUISES])
def test_nor_does_any_awkward_model(name):
    case = (CASES | GUISES)[name]()
    assert qbench.compare(case.model, case.model, case.feeds[:8]).verdict.status == "met"


@pytest.mark.parametrize("name", NAMES)
def test_no_name_waives_a_check(name):
    values = 0.1 * normal(400, 16)
    assert verdict({name: values}, {name: noisy(values, 0.003)}).status == "met"
    assert verdict({name: values}, {name: noisy(values, 0.013)}).missed


@pytest.mark.parametrize("offset", [0, 1e4])
def test_an_offset_is_no_signal(offset):
    values = normal(400, 1)
    found = verdict({"y": values + offset}, {"y": noisy(values, 0.2) + offset})
    (centred,) = (check for check in found.checks if check.label == "centred SQNR of y")
    assert centred.figure.value == pytest.approx(
        10 * np.log10(values.var() / np.square(noisy(values, 0.2) - values).mean()), abs=0.15
    )
    assert found.missed


@pytest.mark.parametrize(
    ("shape", "index", "label"),
    [
        ((5, 3), np.s_[:, 4, 2], "[:, 4, 2]"),
        ((6, 200), np.s_[:, 4], "[:, 4]"),
        ((1, 17, 3), np.s_[..., 2], "[:, :, :, 2]"),
    ],
)
def test_a_small_column_is_found_on_any_axis(shape, index, label):
    before = 100 * normal(100, *shape)
    before[index] /= 1e5
    after = before.copy()
    after[index] *= 0.5
    missed = [check for check in verdict({"y": before}, {"y": after}).checks if check.status == "missed"]
    assert f"centred SQNR of y{label}" in [check.label for check in missed]


def test_a_long_vector_may_have_many_columns_in_a_smaller_unit():
    before = normal(200, 399) * np.float32([50, 50, 0.2] * 133)
    assert verdict({"y": before}, {"y": slightly_off(before)}).status == "met"
    assert verdict({"y": before}, {"y": with_column(before, np.s_[2::3], 0)}).missed


@pytest.mark.parametrize("shape", [(300, 4), (500, 1), (1, 24, 24), (3, 16, 16)])
@pytest.mark.parametrize("batch", [1, 10])
def test_a_pattern_that_all_examples_share_is_no_signal(shape, batch):
    pattern, own = 100 * normal(1, *shape, seed=3), normal(40, *shape)
    assert verdict({"y": pattern + own}, {"y": pattern + slightly_off(own)}, batch=batch).status == "met"
    assert verdict({"y": pattern + own}, {"y": pattern + 0 * own}, batch=batch).missed


def test_every_head_gets_a_kl():
    before = {"colour_logits": 20 * normal(400, 5), "shape_logits": 20 * normal(400, 5, seed=3)}
    found = verdict(before, before | {"shape_logits": noisy(before["shape_logits"], 1.9)})
    assert found.text.startswith("missed: KL of shape_logits")


def test_a_sequence_output_is_judged(out):
    bench = open_case(GUISES["sequence_output"]())
    assert bench.compare().verdict.status == "met"
    bench.set_range("x", -0.2, 0.2)
    assert "SQNR of items" in bench.compare().verdict.text
    assert bench.compare().verdict.missed


# Decisions


@pytest.mark.parametrize("form", [np.int64, np.bool_, lambda flags: np.where(flags, "fraud", "fine").astype(object)])
def test_a_rare_class_counts_beside_an_intact_score(form):
    score, flags = normal(400, 1), np.arange(400) % 100 == 0
    found = verdict({"score": score, "flag": form(flags)}, {"score": slightly_off(score), "flag": form(flags & False)})
    assert found.missed
    assert " in flag 100% (at most 10)" in found.text


def test_a_few_near_ties_among_many_classes_are_no_lost_class():
    before = np.random.default_rng(0).integers(0, 1000, 2000)
    assert verdict({"label": before}, {"label": np.where(np.arange(2000) < 10, before + 1, before)}).status == "met"


def test_one_lost_case_of_a_rare_class_is_not_enough_to_tell():
    before = np.int64(np.arange(1000) == 7)
    assert verdict({"label": before}, {"label": 0 * before}).status == "inconclusive"


def test_a_rare_class_counts_in_a_map_of_class_numbers():
    before = np.zeros((20, 32, 32), np.uint8)
    before[:, :16], before[::4, 20:22, 20:22] = 1, 7
    assert "class 7 in mask" in verdict({"mask": before}, {"mask": before % 7}).text


@pytest.mark.parametrize("name", ["logits", "out"])
def test_a_small_object_counts_in_a_map_of_scores(name):
    before = normal(40, 3, 32, 32) + np.float32([8, 0, 0])[:, None, None]
    before[:, 2, 5:7, 5:7] = before[:, 0, 5:7, 5:7] + 0.5
    lost = before.copy()
    lost[:, 2, 5:7, 5:7] -= 1
    assert f"class 2 in {name} 100%" in verdict({name: before}, {name: lost}).text


@pytest.mark.parametrize("name", ["tags", "y"])
def test_a_rare_tag_counts(name):
    before = np.float32(np.where(np.random.default_rng(0).random((400, 40)) < 0.3, 5, -5))
    before[:, 9] = np.where(np.arange(400) < 4, 0.8, -5)
    found = verdict({name: before}, {name: with_column(before, 9, np.minimum(before[:, 9], -0.2))})
    assert found.text == f"missed: changed cases of tag 9 in {name} 100% (at most 10)"


def tree_names():
    """Only a string and a ZipMap come out, and one raw feature dwarfs the rest."""
    net, units, classical = Net(27), np.r_[1e4, np.ones(63)], {"domain": "ai.onnx.ml"}
    x = net.input("X", ["batch", 64], draw=lambda shape: net.uniform(shape) * units)
    x = net.relu(net.op("MatMul", x, net.weight(64, 64, fan_in=8) / units[:, None]))
    shares, names = net.op("Softmax", net.matmul(x, 64, 4)), ["oak", "elm", "fir", "ash"]
    label = net.op("ArrayFeatureExtractor", np.array(names, object), net.op("ArgMax", shares, axis=1), **classical)
    net.output(net.op("Reshape", label, [-1]), "tree", ["batch"], object)
    net.rename(net.op("ZipMap", shares, classlabels_strings=names, **classical), "shares")
    row = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    net.outputs.append(helper.make_value_info("shares", helper.make_sequence_type_proto(row)))
    return net.case(batch=[32])


@pytest.mark.parametrize("ignored", [None, "tree", "shares"])
def test_strings_and_zipmaps_are_decisions(ignored, out):
    case = tree_names()
    checks = open_case(case, ignore_outputs=ignored).compare().verdict.checks
    missed = {check.outputs[0] for check in checks if check.check == "decisions" and check.status == "missed"}
    assert missed == {"tree", "shares"} - {ignored}
    qbench.quantize(case.model, case.feeds, out, ignore_outputs=ignored)
    before, after = (np.concatenate(run(model, case.feeds)["tree"]) for model in (case.model, out))
    assert (before == after).mean() > 0.98


def test_class_names_are_labels_for_a_model_that_gives_names(tmp_path):
    case = tree_names()
    bench = qbench.Workbench(case.model, list(zip(case.feeds, run(case.model, case.feeds)["tree"], strict=True)))
    result = bench.compare()
    assert (result.metric_name, result.float_metric, result.metric) == ("top-1", 1, result.agreement)
    assert "oak" in bench.report(tmp_path / "report.html", include_samples=True).read_text()


# No false alarms


def text_map(jitter):
    """Logits for a few lines of text on each page. The margins are blank, and far below the threshold."""
    logits = np.full((24, 1, 32, 64), -14, np.float32)
    logits[:, :, 8:28] = -7
    logits[:, :, 10:26:4, 8:56] = 5 + 2 * normal(24, 1, 4, 48)
    return logits + jitter * normal(*logits.shape, seed=2)


def test_a_probability_map_is_a_mask():
    result = compared({"map": text_map(0)}, {"map": text_map(0.6)}, tail="Sigmoid", batch=1)
    assert (result.task, list(result.outputs), result.verdict.status) == ("segmentation", ["map"], "met")
    lost = text_map(0)
    lost[:, :, 22] = -7
    assert verdict({"map": text_map(0)}, {"map": lost}, tail="Sigmoid", batch=1).missed


@pytest.mark.parametrize(("tail", "mean"), [("Sigmoid", -9), ("Softmax", -9), ("Relu", -3)])
def test_classes_and_features_that_the_samples_never_show_do_not_miss(tail, mean):
    before = with_column(3 * normal(400, 40), np.s_[20:], mean + normal(400, 20, seed=4))
    after = with_column(slightly_off(before), np.s_[20:], noisy(before[:, 20:], 0.1 if tail == "Relu" else 0.5))
    assert verdict({"y": before}, {"y": after}, tail=tail).status == "met"


@pytest.mark.parametrize("examples", [1, 2, 4, 8])
def test_a_few_examples_do_not_make_a_column_look_quiet(examples):
    values = normal(examples, 100)
    assert not verdict({"features": values}, {"features": noisy(values, 0.02)}, batch=1).missed


# Labels


def test_with_labels_the_metric_is_a_part_of_the_default_budget():
    before = normal(400, 1)
    sides, labels = ({"y": before}, {"y": noisy(before, 0.06)}), before + 0.03 * normal(400, 1, seed=5)
    assert verdict(*sides).status == "met"
    assert verdict(*sides, labels).text.startswith("missed: RMSE rise of y")
    assert verdict(*sides, before + 0.5 * normal(400, 1, seed=5)).status == "met"


def test_a_drop_that_luck_explains_is_no_miss():
    before = np.float32(6 * np.eye(4)[np.arange(200) % 4]) + 0.1 * normal(200, 4)
    before[:20, :2] = [3.01, 3]
    before[:20, 2:] = 0
    labels = before.argmax(1)

    def flipping(count):
        after = before.copy()
        after[:count, 1] += 0.02
        return verdict({"logits": before}, {"logits": after}, labels)

    assert flipping(5).status == "met", flipping(5).text
    assert flipping(20).text.startswith("missed: top-1 drop of logits 10 points (at most 2)")


@pytest.mark.parametrize("count", [8, 200])
def test_a_limit_on_a_metric_near_chance_passes_nothing(count, recwarn):
    before = 3 * normal(count, 2)
    swapped = before.argmin(1)
    assert verdict({"logits": before}, {"logits": -before}, swapped, max_drop=0.01).missed
    intact = verdict({"logits": before}, {"logits": before}, swapped, max_drop=0.01)
    assert intact.status == "inconclusive"
    assert "the float model's" in intact.text


def blind_metrics():
    """Ruined outputs, with labels or a function by which the score stays as it was."""
    classes, values = np.arange(240) % 12, normal(240, 1)
    logits = np.float32(8 * np.eye(12)[classes]) + normal(240, 12)
    in_text_order = np.argsort(sorted(range(12), key=str))[classes]
    shifted = np.where(classes[:, None] < 2, logits, np.c_[logits[:, :2], np.roll(logits[:, 2:], 1, 1)])
    yield pytest.param(logits, shifted, in_text_order, None, 0.01, id="classes in another order")
    yield pytest.param(logits, -logits, classes, lambda o, y: o["y"].argmax(1) == 99, 0.01, id="a score of 0")
    yield pytest.param(values, -values, 1000 * values, "rmse", 10, id="labels in another unit")
    rare = np.float32(8 * np.eye(2)[np.int64(np.arange(240) % 20 == 0)]) + normal(240, 2)
    unrelated = np.int64(np.arange(240) % 40 < 2)
    yield pytest.param(rare, 0 * rare + np.float32([8, 0]), unrelated, None, 0.01, id="one common class")


@pytest.mark.parametrize(("before", "after", "labels", "metric", "max_drop"), list(blind_metrics()))
def test_a_metric_that_does_not_show_the_damage_replaces_no_check(before, after, labels, metric, max_drop, recwarn):
    result = compared({"y": before}, {"y": after}, labels, metric, max_drop=max_drop)
    assert result.drop.value <= max_drop
    assert result.verdict.missed
    assert any("has changed far more than" in note for note in result.notes)


def test_a_function_that_takes_no_output_by_name_replaces_no_check():
    def accuracy(outputs, labels):
        return next(iter(outputs.values())).argmax(1) == labels

    before, after = two_outputs({"depth": 0.5})
    assert "SQNR of depth" in verdict(before, after, before["logits"].argmax(1), accuracy, max_drop=0.1).text


def test_a_function_that_clearly_gains_is_no_measure_of_damage():
    before = 3 * normal(200, 2)

    def accuracy(outputs, labels):
        return outputs["y"].argmax(1) == labels

    assert verdict({"y": before}, {"y": -before}, before.argmin(1), accuracy, max_drop=0.01).missed


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize(
    "form",
    [lambda z: z, lambda z: np.stack([-z, z], 1), lambda z: np.int64(z > 0), lambda z: np.where(z > 0, 1, -1)],
    ids=["score", "two logits", "0 or 1", "sign"],
)
def test_labels_of_minus_and_plus_one_are_two_classes(form, dtype):
    scores = 3 * normal(200)
    labels = np.where(scores > 0, 1, -1).astype(dtype)
    result = compared({"y": form(scores)}, {"y": form(0 * scores + 1)}, labels)
    assert (result.float_metric, result.metric) == (1, pytest.approx((scores > 0).mean()))


def test_minus_one_beside_more_classes_is_refused_or_counted():
    logits = LOGITS[:, :3]
    with pytest.raises(QbenchError, match="labels run from −1 to 1, but the model has the classes 0 to 2"):
        opened({"logits": logits}, {"logits": logits}, logits.argmax(1) - 1)
    labels = np.where(np.arange(40) < 7, -1, logits.argmax(1))
    assert "top-1 skips 7 of the labels, which are negative." in compared({"y": logits}, {"y": logits}, labels).notes


# The user's limits


def two_outputs(damage):
    before = {"logits": 2 * normal(400, 10), "depth": normal(400, 3, seed=3)}
    return before, {name: noisy(values, damage.get(name, 0.01)) for name, values in before.items()}


@pytest.mark.parametrize(
    "limit",
    [{"max_kl": 5}, {"max_drop": 0.9}, {"max_drop": 0.9, "metric": lambda o, y: o["logits"].argmax(1) == y}],
    ids=["KL", "top-1", "function"],
)
def test_a_limit_replaces_the_default_only_for_what_it_measures(limit):
    labels = two_outputs({})[0]["logits"].argmax(1)
    assert verdict(*two_outputs({"logits": 1}), labels, **limit).status == "met"
    assert "SQNR of depth" in (found := verdict(*two_outputs({"depth": 0.5}), labels, **limit)).text
    assert found.missed


def test_a_limit_on_sqnr_leaves_decisions_judged():
    before = {"y": LOGITS, "label": LABELS}
    assert "decisions of label" in verdict(before, before | {"label": LABELS[::-1]}, min_sqnr_db=5).text


@pytest.mark.parametrize("limit", [{"max_kl": 0.01}, {"min_sqnr_db": 25}, {"min_sqnr_db": 15}, {"max_kl": 0.05}])
def test_a_tight_limit_does_not_let_a_lost_column_through(limit):
    before = with_column(normal(400, 4), 0, 100)
    assert "logits[:, 2]" in (found := verdict({"logits": before}, {"logits": with_column(before, 2, 0)}, **limit)).text
    assert found.missed


def test_a_limit_on_kl_does_not_pass_lost_boxes():
    before = detections("detr", False)
    assert verdict(before, before | {"pred_boxes": before["pred_boxes"][:, ::-1]}, batch=1, max_kl=0.01).missed


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        ({"class_token": LOGITS / np.linalg.norm(LOGITS, axis=1, keepdims=True)}, {"max_kl": 1}, "class scores"),
        ({"logits": LOGITS, "label": LABELS}, {"max_kl": 1, "ignore_outputs": "logits"}, "apart from those left out"),
        ({"logits": LOGITS, "label": LABELS}, {"ignore_outputs": "logit"}, "Did you mean 'logits'"),
        ({"logits": LOGITS, "label": LABELS}, {"ignore_outputs": "l*"}, "every output"),
        (
            {"y": LOGITS, "z": LOGITS},
            {"max_drop": 1, "ignore_outputs": "y", "metric": Scoring("cosine", output="y")},
            "left out",
        ),
    ],
)
def test_what_cannot_apply_is_refused(outputs, options, message):
    with pytest.raises(QbenchError, match=message):
        compared(outputs, outputs, **options)


@pytest.mark.parametrize("ignored", ["depth", ["d*"]])
def test_outputs_can_be_left_out(ignored):
    result = compared(*two_outputs({"depth": 0.5}), ignore_outputs=ignored)
    assert (result.verdict.status, result.sqnr_db) == ("met", result.outputs["logits"].value)
    assert "Left out of the verdict: depth." in result.notes
    shown = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert {name for check in shown["verdict"]["checks"] for name in check["outputs"]} == {"logits"}


def test_leaving_out_is_a_part_of_the_recipe_and_outlasts_a_search(out):
    bench = open_case(CASES["output_feeds_relu"](), ignore_outputs="features")
    assert not bench.undo()
    bench.tune(min_sqnr_db=20)
    assert qbench.Recipe.load(bench.export(out)).ignore_outputs == ("features",)
    bench.configure(ignore_outputs="y")
    assert bench.compare().ignored == ("y",)
    assert "ignore_outputs: y" in bench.report(out.with_suffix(".html")).read_text()
    bench.configure(ignore_outputs=[])
    assert "ignore_outputs" not in bench.recipe.to_json()


# Samples, and the result of quantize


def test_edits_never_see_the_samples_that_confirm(cnn, out, tmp_path):
    seen = []
    numbered = [(feed, np.array([index] * 2)) for index, feed in enumerate(cnn.feeds[16:])]
    bench = qbench.Workbench(cnn.model, cnn.feeds[:16], numbered, lambda _, labels: seen.append(labels[0]) or 0)
    bench.set("conv1", precision="float")
    bench.compare()
    guiding, first = set(seen), bench.export(out).comparison
    assert len(guiding) == len(set(seen) - guiding) == 8
    bench.sensitivity()
    page = bench.report(tmp_path / "report.html").read_text()
    assert f"{first.samples} labelled samples, kept apart from editing and tuning" in page
    assert f"{first.kl:.3g}" in page


def test_quantize_gives_a_path_that_shows_its_verdict(files, monkeypatch):
    evaluators, original = weakref.WeakSet(), Evaluator.__init__
    monkeypatch.setattr(Evaluator, "__init__", lambda self, *a, **k: (evaluators.add(self), original(self, *a, **k))[1])
    result = qbench.quantize("model.onnx", "samples.npy")
    assert isinstance(result, Path)
    assert (result, str(result), result.path) == (files / "model-int8.onnx", str(files / "model-int8.onnx"), result)
    assert type(result.parent) is type(result.with_suffix(".json")) is type(result.resolve().parent) is type(files)
    assert result.recipe == qbench.Recipe.load(result)
    assert result.comparison.verdict.text in repr(result) == repr(pickle.loads(pickle.dumps(result)))

    replayed = qbench.quantize("model.onnx", "samples.npy", "again.onnx", recipe=result.recipe)
    gc.collect()
    assert not evaluators
    assert replayed.comparison.latency.speedup > 0


def test_a_guessed_scaling_is_never_met(files, cnn):
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (32, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(files / f"{index}.png")
    guessed = qbench.compare(cnn.model, cnn.model, qbench.images(files)).verdict
    assert guessed.text.startswith("inconclusive, since the images' scaling is a guess")
    assert qbench.compare(cnn.model, cnn.model, qbench.images(files, mean="imagenet")).verdict.status == "met"
