"""Tasks, metrics, intervals and verdicts."""

import json
import math
import tracemalloc
import warnings

import numpy as np
import pytest
from onnx import helper, numpy_helper
from scipy import special, stats

import qbench
from qbench import QbenchError, QbenchWarning
from qbench.backends.latency import Latency
from qbench.evaluation import reference
from qbench.evaluation.formatting import limit_text
from qbench.evaluation.limits import Limit
from qbench.evaluation.verdict import judge
from qbench.metrics.intervals import Interval, examples_needed, jackknife, paired_shares, share, skewed_mean
from qbench.metrics.task import Predictions, token_mask
from qbench.metrics.tasks import Scoring, mean
from qbench.metrics.tasks.softmax import diverge, log_totals
from tests.helpers import open_case, unequal_cnn
from tests.models.awkward_models import tensor_info

pytestmark = pytest.mark.filterwarnings("error::qbench.QbenchWarning")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def model_of(nodes, feed, outputs, **constants):
    """`nodes` are (op, inputs, output) with optional attributes. `outputs` maps names to types."""

    def info(name, dtype, shape=None):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    graph = helper.make_graph(
        [helper.make_node(op, inputs, [output], **dict(*rest)) for op, inputs, output, *rest in nodes],
        "test",
        [info(name, array.dtype, [None] * array.ndim) for name, array in feed.items()],
        [info(name, dtype) for name, dtype in outputs.items()],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def opened(before, after, labels=None, metric=None, extra=None):
    """Two real models that give the outputs `before` and `after`, by picking them from their inputs."""
    feed = {
        f"{side}{i}": a
        for side, arrays in zip("ab", (before, after), strict=True)
        for i, a in enumerate(arrays.values())
    }
    feed |= extra or {}
    types = {name: array.dtype for name, array in before.items()}
    first, second = (
        model_of([("Identity", [f"{side}{i}"], name) for i, name in enumerate(before)], feed, types) for side in "ab"
    )
    data = feed if labels is None else (feed, labels)
    return qbench.Workbench(first, data, metric=metric, quantized=second)


def compared(name, before, after, labels=None, metric=None, extra=None):
    return opened({name: before}, {name: after}, labels, metric, extra).compare()


def noisy(values, size=0.5):
    return values + size * normal(*values.shape, seed=1)


def kl_of(before, after):
    return special.rel_entr(*(special.softmax(a.astype(float), -1) for a in (before, after))).sum(-1)


LOGITS = 2 * normal(40, 10)
LABELS = noisy(LOGITS, 1).argmax(1)


# Classification


@pytest.mark.parametrize("labels", [LABELS, LABELS.astype(float), np.eye(10)[LABELS]], ids=["int", "float", "one-hot"])
def test_top1_is_inferred_from_labels(labels):
    after = noisy(LOGITS, 2)
    result = compared("y", LOGITS, after, labels)
    assert (result.task, result.metric_name) == ("classification", "top-1")
    assert result.float_metric == pytest.approx((LOGITS.argmax(1) == LABELS).mean())
    assert result.metric == pytest.approx((after.argmax(1) == LABELS).mean())
    assert result.agreement == pytest.approx((after.argmax(1) == LOGITS.argmax(1)).mean())
    assert result.kl == pytest.approx(kl_of(LOGITS, after).mean(), rel=1e-4)
    assert result.sqnr_db == pytest.approx(10 * np.log10((LOGITS**2).sum() / ((after - LOGITS) ** 2).sum()), 1e-4)
    assert "Task: classification, from 'y' (inferred)" in result.notes


def test_top5_gives_ties_to_the_lower_class():
    after = np.rint(noisy(LOGITS, 3) / 4)
    best = np.argsort(-after, kind="stable")[:, :5]
    result = compared("logits", LOGITS, after, LABELS, "Top-5")
    assert result.metric == pytest.approx((best == LABELS[:, None]).any(1).mean())
    assert "Task: classification, from 'logits'" in result.notes


@pytest.mark.parametrize("squash", [lambda z: z, special.expit], ids=["logit", "probability"])
@pytest.mark.parametrize("shape", [(40,), (40, 1)])
def test_a_single_score_with_binary_labels_is_a_classifier(squash, shape):
    before = 2 * normal(40)
    before[0] = 0.3  # a logit that looks like a probability
    after, labels = noisy(before, 2), (noisy(before, -1) > 0).astype(int)
    result = compared("y", squash(before).reshape(shape), squash(after).reshape(shape), labels)
    assert result.metric == pytest.approx(((after > 0) == labels).mean())
    assert result.kl == pytest.approx(kl_of(*(np.stack([0 * z, z], 1) for z in (before, after))).mean(), rel=1e-3)


def test_class_numbers_as_the_only_output():
    after = np.where(np.arange(40) < 4, 0, LABELS + 1)
    result = compared("label", LABELS + 1, after, LABELS + 1)
    assert (result.float_metric, result.metric, result.agreement, result.kl) == (1, 0.9, 0.9, None)


def test_padding_and_negative_labels_are_not_scored():
    before = 2 * normal(20, 6, 5)
    labels, mask = before.argmax(-1), np.tile(np.array([1, 1, 1, 1, 0, 0]), (20, 1))
    labels[:, 0] = -100
    after = before.copy()
    after[:, 4:] *= -1
    result = compared("logits", before, after, labels, extra={"attention_mask": mask})
    assert (result.metric, result.agreement, result.kl, result.sqnr_db) == (1, 1, 0, math.inf)


def test_a_mask_counts_only_where_it_is_about_the_outputs_tokens():
    mask = np.array([[0, 1, 1, 1, 0]])
    assert token_mask({"attention_mask": mask, "past": np.zeros((1, 2, 3, 8))}, (1, 2, 9)).tolist() == [[1, 0]]
    assert token_mask({"attention_mask": mask}, (1, 2, 9)) is None  # audio samples against frames
    assert token_mask({"attention_mask": mask, "decoder_input_ids": mask}, (1, 5, 9)) is None


# Embeddings and regressions


def test_embeddings_are_scored_by_cosine_without_labels_or_padding():
    before, mask = normal(20, 4, 16), np.tile(np.array([1, 1, 1, 0]), (20, 1))
    after = noisy(before)
    after[:, 3] = 99
    cosines = (before * after).sum(-1) / np.linalg.norm(before, axis=-1) / np.linalg.norm(after, axis=-1)
    result = compared("last_hidden_state", before, after, extra={"attention_mask": mask})
    assert (result.task, result.metric_name, result.kl) == ("embedding", "cosine", None)
    assert (result.float_metric, result.metric) == pytest.approx((1, cosines[:, :3].mean()))


def test_an_output_that_could_be_anything_gets_no_metric_until_told():
    assert compared("y", LOGITS, noisy(LOGITS)).task is None
    told = compared("y", LOGITS, noisy(LOGITS), metric="embedding")
    assert (told.metric_name, told.kl) == ("cosine", None)


@pytest.mark.parametrize(("metric", "name", "order"), [(None, "RMSE", 2), ("mae", "MAE", 1)])
def test_regression(metric, name, order):
    before = normal(30, 2)
    after, labels = noisy(before, 1), before + 0.1 * normal(30, 2, seed=5)
    result = compared("logits", before, after, labels, metric)
    assert (result.task, result.metric_name, result.kl) == ("regression", name, None)
    assert result.metric == pytest.approx((np.abs(after - labels) ** order).mean() ** (1 / order))
    assert result.drop.low > 0


def test_the_output_to_score_can_be_named():
    before = {"first": LOGITS, "second": normal(40, 8)}
    after = {"first": LOGITS, "second": -before["second"]}
    assert opened(before, after, metric=Scoring("cosine", output="second")).compare().metric == pytest.approx(-1)


# Language models


def language_model(vocabulary, is_causal=True):
    """Favours the next token in the vocabulary. Unless causal, every position sees the whole text."""
    table = normal(vocabulary, vocabulary) + 4 * np.roll(np.eye(vocabulary, dtype=np.float32), 1, 1)
    nodes = [
        ("Gather", ["table", "input_ids"], "own"),
        ("ReduceMean", ["own", "axes"], "context"),
        ("Identity", ["own"], "logits") if is_causal else ("Add", ["own", "context"], "logits"),
    ]
    feed = dict.fromkeys(["input_ids", "attention_mask"], np.zeros((1, 1), np.int64))
    return model_of(nodes, feed, {"logits": np.float32}, table=table, axes=[1]), table


def texts(count, length, vocabulary):
    tokens = (np.arange(count)[:, None] + np.arange(length)) % vocabulary
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}


@pytest.mark.parametrize("is_labelled", [False, True])
def test_perplexity_is_inferred_for_a_causal_model(is_labelled):
    (model, table), data = language_model(30), texts(8, 7, 30)
    data["attention_mask"][:, [0, 6]] = data["input_ids"][:, [0, 6]] = 0
    tokens = data["input_ids"]
    labels = {"labels": np.where(data["attention_mask"], tokens, -100)} if is_labelled else {}
    result = qbench.Workbench(model, data | labels, quantized=model).compare()
    losses = -special.log_softmax(table, -1)[tokens[:, 1:5], tokens[:, 2:6]]
    assert (result.task, result.metric_name) == ("language_model", "perplexity")
    assert result.metric == pytest.approx(np.exp(losses.mean()), rel=1e-5)
    assert result.change == (0, 0, 0)


def test_a_masked_language_model_gets_no_perplexity():
    model, _ = language_model(30, is_causal=False)
    result = qbench.Workbench(model, texts(8, 7, 30), quantized=model).compare()
    assert (result.task, result.metric) == ("classification", None)


@pytest.mark.parametrize("masked", [None, -np.inf, np.finfo(np.float32).min])
def test_wide_logits_match_the_definition(masked):
    before = 4 * normal(2, 12, 5003) - 100
    after = noisy(before, 0.3)
    if masked:
        before[..., 7] = after[..., 7] = masked
    found = diverge(before, after)
    np.testing.assert_allclose(found.kl, kl_of(before, after), atol=2e-5)
    np.testing.assert_array_equal([found.before, found.after], [before.argmax(-1), after.argmax(-1)])
    np.testing.assert_allclose(log_totals(after), special.logsumexp(after.astype(float), -1), atol=2e-5)
    assert not diverge(before, before).kl.any()


@pytest.mark.parametrize("classes", [10, 5003])
def test_an_output_that_is_not_a_number_misses_the_budget(classes):
    feed = {"x": np.abs(normal(3, 24, classes))}
    feed["x"][1, 2, 3] = -1
    sound, broken = (model_of([(op, ["x"], "logits")], feed, {"logits": np.float32}) for op in ("Abs", "Sqrt"))
    result = qbench.Workbench(sound, feed, quantized=broken).compare()
    assert (result.kl, result.verdict.status) == (math.inf, "missed")


def test_wide_logits_give_the_same_sqnr():
    before = normal(3, 24, 5003)
    assert compared("logits", before, noisy(before, 0.1)).sqnr_db == pytest.approx(20, abs=0.05)


def test_memory_does_not_grow_with_large_outputs(monkeypatch):
    monkeypatch.setattr(reference, "_MEMORY_BYTES", 2**20)
    monkeypatch.setattr(reference, "_KEPT_BYTES", 20 * 2**20)
    model, _ = language_model(512)
    bench = qbench.Workbench(model, texts(200, 256, 512), quantized=model)  # 105 MB of logits
    diverge(*[normal(256, 512)] * 2)  # compiling allocates
    tracemalloc.start()
    result = bench.compare()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.samples, result.kl) == (200, 0)
    assert peak < 30e6


# Segmentation


def mean_iou(found, truth):
    found, truth = found[truth != 255], truth[truth != 255]
    pairs = [(found == number, truth == number) for number in np.union1d(found, truth)]
    return np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["NCHW", "NHWC"])
def test_miou_skips_unlabelled_pixels(order):
    before = 2 * normal(6, 3, 8, 8)
    after, labels = noisy(before, 2), before.argmax(1).astype(np.uint8)
    labels[:, 0] = 255
    result = compared("out", before.transpose(order), after.transpose(order), labels)
    assert (result.task, result.float_metric) == ("segmentation", 1)
    assert result.metric == pytest.approx(mean_iou(after.argmax(1), labels))


def test_miou_with_larger_labels_and_with_none():
    before = 2 * normal(6, 3, 4, 4)
    after = noisy(before, 2)
    expected = pytest.approx(mean_iou(after.argmax(1), before.argmax(1)))
    assert compared("logits", before, after, before.argmax(1).repeat(4, 1).repeat(4, 2)).metric == expected
    assert compared("logits", before, after).metric == expected


def test_miou_of_a_binary_mask():
    before = 2 * normal(6, 1, 8, 8)
    after, labels = noisy(before, 2), np.where(before > 0, 255, 0)
    assert compared("mask", before, after, labels).metric == pytest.approx(mean_iou(after > 0, before > 0))


# Detection


def detector_outputs(layout, picture, is_damaged):
    """Three objects among 20 anchors. Damage moves one away, and leaves the others."""
    centres = np.column_stack([np.arange(20) * 30 + 20 + picture, [50] * 20, [20] * 20, [20] * 20]).astype(float)
    centres[2, 1] += 15 * is_damaged
    scores = np.full((20, 3), 0.01)
    scores[[0, 1, 2], [0, 1, 2]] = 0.9
    if layout.startswith("yolo"):  # a second anchor on the first object, to be suppressed
        centres[3], scores[3, 0] = centres[0] + 1, 0.6
    corners = np.hstack([centres[:, :2] - 10, centres[:, :2] + 10])
    best, classes = scores.max(1), scores.argmax(1)
    outputs = {
        "yolov8": {"output0": np.hstack([centres, scores]).T},
        "yolov5": {"output0": np.column_stack([centres, best, scores])},
        "rows": {"output0": np.column_stack([corners, best, classes])},
        "corners": {"boxes": corners, "labels": classes, "scores": best},
        "detr": {"logits": np.log(np.column_stack([scores, 1 - best])), "pred_boxes": centres},
        "detr_sigmoid": {"logits": special.logit(scores), "pred_boxes": centres},
    }[layout]
    return {name: a.astype(np.float32) if a.dtype.kind == "f" else a for name, a in outputs.items()}


def detections(layout, is_damaged):
    pictures = [detector_outputs(layout, picture, is_damaged) for picture in range(4)]
    return {name: np.stack([outputs[name] for outputs in pictures]) for name in pictures[0]}


@pytest.mark.parametrize("layout", ["yolov8", "yolov5", "rows", "corners", "detr", "detr_sigmoid"])
def test_boxes_are_matched_to_the_float_models(layout):
    sides = detections(layout, False), detections(layout, True)
    result = opened(*sides).compare()
    assert f"in the {layout} layout (inferred)" in result.notes[0]
    assert (result.float_metric, result.metric) == pytest.approx((1, 2 / 3))
    assert opened(*sides, metric=Scoring(box_layout=layout, min_iou=0.1)).compare().metric == 1


@pytest.mark.parametrize("form", [lambda rows: rows, lambda rows: {"boxes": rows[:, :4], "labels": rows[:, 4]}])
def test_boxes_are_matched_to_labels(form):
    rows = [np.array([[10 + i, 40, 30 + i, 60, 0], [70 + i, 40, 90 + i, 60, 2]]) for i in range(4)]
    labels = np.fromiter(map(form, [*rows[:3], rows[3][:1]]), object)
    result = opened(detections("yolov8", False), detections("yolov8", True), labels).compare()
    assert (result.float_metric, result.metric) == pytest.approx((2 * 7 / 19, 2 * 4 / 19))


def test_a_detector_that_finds_nothing_is_called_out():
    outputs = detections("corners", False)
    with pytest.warns(QbenchWarning, match="finds no box"):
        opened(outputs, outputs, metric=Scoring(min_score=0.95)).compare()


# The user's own function


def test_a_function_of_each_feed():
    def margin(outputs, labels):
        return outputs["y"].max(1) - outputs["y"][np.arange(len(labels)), labels]

    after = noisy(LOGITS, 3)
    result = compared("y", LOGITS, after, LABELS, Scoring(margin, higher_is_better=False))
    changes = margin({"y": after}, LABELS) - margin({"y": LOGITS}, LABELS)
    assert result.metric_name == "margin"
    assert result.drop == pytest.approx((changes.mean(), *stats.ttest_1samp(changes, 0).confidence_interval()), 1e-3)


def test_one_number_for_a_batch_is_weighted_by_its_size():
    model = model_of([("Relu", ["x"], "y")], {"x": LOGITS}, {"y": np.float32})
    feeds = [{"x": LOGITS[:30]}, {"x": LOGITS[30:]}]
    bench = qbench.Workbench(model, feeds, metric=lambda outputs, _: outputs["y"].mean(), quantized=model)
    assert bench.compare().metric == pytest.approx(LOGITS.clip(0).mean())


def test_a_function_of_the_whole_set():
    before = normal(60, 3)
    after, labels = noisy(before, 2), before[:, 0] + 0.2 * normal(60, seed=3)
    choice = Scoring(
        lambda kept, y: stats.spearmanr(kept, y)[0], whole_set=True, keep=lambda o: o["y"][:, 0], name="rho"
    )
    result = compared("y", before, after, labels, choice)
    assert (result.metric_name, result.metric) == (
        "rho",
        pytest.approx(stats.spearmanr(after[:, 0], labels)[0]),
    )
    assert -1 < result.change.low < result.change.value < result.change.high < 0


def test_the_interval_of_a_whole_set_mean_is_students():
    before = normal(20, 1)
    after = noisy(before)
    result = compared("y", before, after, metric=Scoring(lambda o, _: o["y"].mean(), whole_set=True))
    expected = stats.ttest_1samp((after - before).ravel(), 0).confidence_interval()
    assert result.change[1:] == pytest.approx(tuple(expected), rel=1e-3)


def test_a_whole_set_function_that_fails_on_a_part_has_no_interval():
    def rarest(outputs, labels):
        return outputs["y"][labels == 1].max()

    result = compared("y", LOGITS, noisy(LOGITS), (np.arange(40) == 3).astype(int), Scoring(rarest, whole_set=True))
    assert result.change[1:] == (-math.inf, math.inf)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["intervals"]["change"] == [None, None]


# Refusals and warnings


@pytest.mark.parametrize(
    ("labels", "metric", "message"),
    [
        (LABELS + 10, None, "has classes 0 to 9"),
        (LABELS + 0.5, "top1", "which is no class"),
        (np.ones((40, 10), int), None, r"one class number for each prediction.*shaped \[1, 10\]"),
        (None, "top1", "has no label"),
        (LABELS.astype(str), "top1", "one class number"),
        (LABELS, "rmse", "a number for each value of 'logits'"),
        (LABELS, "miou", r"needs a map of class scores.*'logits' \[1, 10\]"),
        (None, "perplexity", "batch, tokens, vocabulary"),
        (None, "detection", "boxes and scores"),
        (None, "cosin", "Did you mean 'cosine'"),
        (None, Scoring(output="logit"), "Did you mean 'logits'"),
        (None, Scoring("top1", class_axis=4), "class_axis=4"),
        (None, lambda outputs, _: outputs["nope"], "KeyError: 'nope'"),
        (None, lambda outputs, _: None, "returned None"),
        (None, lambda outputs, _: outputs["logits"], "10 numbers for a batch of 1"),
        (None, Scoring(lambda outputs, _: 1 / 0, whole_set=True), "ZeroDivisionError"),
        (None, Scoring(max, whole_set=True, keep=lambda _: np.zeros(2**20)), "`keep` function"),
    ],
)
def test_what_does_not_fit_is_refused_on_opening(labels, metric, message):
    with pytest.raises(QbenchError, match=message):
        opened({"logits": LOGITS}, {"logits": LOGITS}, labels, metric)


@pytest.mark.parametrize(
    "options",
    [
        {"task": "detect"},
        {"metric": "top1", "task": "regression"},
        {"whole_set": True},
        {"min_iou": 0},
        {"keep": dict},
    ],
)
def test_contradictory_scoring_is_refused(options):
    with pytest.raises(QbenchError):
        Scoring(**options)


def test_labels_can_be_ignored():
    assert compared("logits", LOGITS, LOGITS, LABELS + 10, "none").metric is None


@pytest.mark.parametrize("labels", [(LABELS + 1) % 10, 5 + normal(40, 10, seed=9)], ids=["classes", "values"])
def test_a_float_model_near_chance_is_called_out_once(labels):
    bench = opened({"logits": LOGITS}, {"logits": noisy(LOGITS)}, labels)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = bench.compare(), bench.compare()
    assert [warning.category for warning in caught] == [QbenchWarning]
    assert all("near chance" in result.notes[0] for result in results)


# Intervals and verdicts


def coverage(draw, truth, trials=1500):
    rng = np.random.default_rng(0)
    return np.mean([low <= truth <= high for _, low, high in (draw(rng) for _ in range(trials))])


@pytest.mark.parametrize(("rate", "count"), [(0.5, 30), (0.9, 64), (0.99, 256)])
def test_a_share_is_covered(rate, count):
    assert 0.93 < coverage(lambda rng: share(rng.binomial(count, rate), count), rate) < 0.99


@pytest.mark.parametrize(("lost", "gained", "count"), [(0.01, 0, 64), (0.02, 0.005, 256), (0.2, 0.1, 50)])
def test_a_paired_change_is_covered(lost, gained, count):
    def draw(rng):
        luck = rng.random(count)
        return paired_shares(luck < lost, luck > 1 - gained)

    assert coverage(draw, gained - lost) > 0.93


@pytest.mark.parametrize("count", [3, 5, 40])
def test_a_mean_is_covered(count):
    def draw(rng):
        return jackknife(np.column_stack([rng.standard_normal(count), np.ones(count)]), mean)

    assert 0.93 < coverage(draw, 0) < 0.97


def test_a_skewed_kl_is_covered():
    def draw(rng):
        return skewed_mean(np.column_stack([rng.gamma(0.1, 1, 128), np.ones(128)]))

    assert coverage(draw, 0.1) > 0.92


@pytest.mark.parametrize("metric", [None, Scoring(lambda o, y: (o["y"].argmax(1) == y).mean(), whole_set=True)])
def test_no_flips_is_not_plus_or_minus_zero(metric):
    result = compared("y", LOGITS, 1.001 * LOGITS, LABELS, metric)
    assert result.change == pytest.approx((0, -0.066, 0.066), abs=1e-3)
    assert result.agreement_interval == pytest.approx((1, 0.912, 1), abs=1e-3)


def verdict_on_drop(lost, count):
    change = paired_shares(np.ones(count), np.arange(count) >= lost)
    return judge([Limit("top-1 drop", change.negated(), 0.01, " points")], count)


@pytest.mark.parametrize(
    ("lost", "count", "start"),
    [
        (0, 1000, "met: "),
        (0, 50, "inconclusive, about "),
        (2, 100, "missed, within sampling"),
        (30, 100, "missed: "),
    ],
)
def test_verdicts(lost, count, start):
    assert verdict_on_drop(lost, count).text.startswith(start)


@pytest.mark.parametrize(("lost", "count"), [(0, 50), (0, 200), (1, 200)])
def test_about_the_samples_said_to_be_needed_settle_the_verdict(lost, count):
    needed = int(verdict_on_drop(lost, count).text.split()[2].replace(",", ""))
    enough = round(1.1 * needed)
    assert verdict_on_drop(lost * enough // count, enough).status == "met"
    assert verdict_on_drop(math.ceil(lost * needed / 3 / count), needed // 3).status != "met"


def test_no_count_is_promised_for_a_figure_past_its_limit():
    assert examples_needed(Interval(1.2, 0.8, 1.6), 1, 100) is None


def test_scoring_takes_a_tasks_name_as_its_metric():
    values = normal(8, 6)
    assert compared("y", values, noisy(values), metric=Scoring("embedding", output="y")).metric_name == "cosine"
    with pytest.raises(QbenchError, match="is for embedding, not regression"):
        Scoring("embedding", task="regression")


def test_thousands_are_written_out():
    comparison = qbench.Comparison(999_900, 4_000_000, known_latency=Latency(2468, 1234, 2))
    assert "2,468 → 1,234 ms" in str(comparison)
    assert "1,000 kB" in str(comparison)
    assert limit_text(Limit("size", Interval(1234, 1234, 1234), 1500, " MB")) == "size 1,234 MB (at most 1500)"


def test_many_changed_decisions_miss_the_default_budget():
    decisions = np.arange(40) % 4
    verdict = compared("y", decisions, np.where(np.arange(40) < 20, decisions, 0)).verdict
    assert verdict.text.startswith("missed: changed decisions of y 37.5% (at most 2)")


def test_a_diagnosis_of_a_model_with_only_decisions_gives_agreement():
    case = unequal_cnn()
    case.model.graph.node.append(helper.make_node("ArgMax", ["logits"], ["class"], axis=1, keepdims=0))
    case.model.graph.output[0].CopyFrom(tensor_info("class", ["batch"], np.int64))
    diagnosis = open_case(case).diagnose("conv2")
    assert diagnosis.after.agreement > diagnosis.before.agreement
    assert f"agreement {diagnosis.before.agreement:.1%} → " in str(diagnosis)


@pytest.mark.parametrize(
    ("misspelt", "nearest"),
    [("cosin", "cosine"), ("clasification", "classification"), ("language-model", "language_model")],
)
def test_a_misspelt_metric_is_refused_even_where_it_would_not_be_used(cnn, misspelt, nearest):
    recipe = qbench.Recipe(metric=misspelt)
    for arguments in ({"metric": misspelt}, {"recipe": recipe}, {"recipe": recipe, "data": cnn.feeds}):
        with pytest.raises(QbenchError, match=f"no metric .* Did you mean '{nearest}'"):
            qbench.Workbench(cnn.model, **arguments)


def test_top5_of_too_few_classes_says_how_many_there_are():
    with pytest.raises(QbenchError, match="more than 5 classes, and this model has 3"):
        compared("logits", LOGITS[:, :3], LOGITS[:, :3], LABELS % 3, "top5")


def test_the_class_axis_of_an_output_with_no_batch_is_0():
    assert Predictions("y", 0, False, True).scores({"y": np.zeros(5)}).shape == (1, 1, 5)
