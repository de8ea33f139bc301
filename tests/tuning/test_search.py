"""Sensitivity, diagnosis and tuning. Timings are scripted where a choice depends on them."""

import numpy as np
import pytest

import qbench
from qbench import QbenchError, QbenchWarning
from qbench.backends.latency import Latency
from qbench.evaluation.stopwatch import Stopwatch
from qbench.importers.load import load
from qbench.recipe.selection import resolve
from qbench.support.progress import Job
from tests.helpers import file_sqnr_db, named, open_case, small_transformer, unequal_cnn
from tests.models.awkward_models import CASES, Net
from tests.models.other_guises import sequence_output

pytestmark = pytest.mark.slow


def layers_of(candidate):
    return [name for name, node in candidate.plan.graph.by_name.items() if node.op in ("Conv", "Gemm", "MatMul")]


@pytest.fixture
def int8_speedup(monkeypatch):
    """Makes each layer with integer activations this much faster than in float."""

    def script(factor):
        def time(self, candidates, *_):
            layers = [[c.nodes[n].precision in ("w8a8", "dynamic") for n in layers_of(c)] for c in candidates]
            times = [np.mean(np.where(is_integer, 1 / factor, 1)) for is_integer in layers]
            return [Latency(1, ms, 1 / ms) for ms in times]

        monkeypatch.setattr(Stopwatch, "time", time)

    return script


def test_sensitivity_finds_the_culprits_and_splits_their_harm():
    bench = open_case(unequal_cnn())
    table = bench.sensitivity()
    assert set(table.index) == set(bench.nodes().index)
    assert set(table.index[:2]) == {"conv1", "conv2"}
    assert table.harm.is_monotonic_decreasing
    assert table.harm.iloc[1] > 100 * table.harm.iloc[2] > 0
    assert table.activations["conv1"] > 100 * table.weights["conv1"]
    assert table.weights["conv2"] > 1000 * table.weights["conv1"]
    np.testing.assert_allclose(table.weights + table.activations, table.harm)


def test_harm_is_the_kl_with_that_node_alone_quantized(cnn):
    bench = open_case(cnn)
    harm = bench.sensitivity(exhaustive=True).harm["conv2"]
    alone = open_case(cnn)
    alone.set("*", precision="float")
    alone.set(["conv2", "relu2"], precision="w8a8")
    assert harm == pytest.approx(alone.compare().kl, rel=0.05)


def test_sensitivity_puts_avoided_harm_last():
    bench = qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:16])
    before = bench.sensitivity()
    bench.set(before.index[0], precision="float")
    after = bench.sensitivity().query("samples > 0")
    assert after.index[[0, -1]].tolist() == before.index[[1, 0]].tolist()
    assert after.index[after.avoided].tolist() == [before.index[0]]
    assert (after.harm.iloc[-1], after.precision.iloc[-1]) == (pytest.approx(before.harm.iloc[0]), "w8a8")


def test_sensitivity_agrees_with_an_exhaustive_run_and_arrives_in_parts():
    bench, partials = qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:256]), []
    quick = bench.session.call(lambda job: bench.session.sensitivity(bench.recipe, job, partials.append))
    assert len({harm.name for harm in quick[:5]} & set(bench.sensitivity(exhaustive=True).index[:5])) >= 4
    assert len(partials[0]) < len(partials[-1]) == len(quick)


def outliers():
    net = Net(0)
    x = net.input("x", [256, 32], draw=lambda shape: net.rng.standard_t(2.5, shape))
    net.output(named(net, "fc", net.gemm(x, 32, 8)), "values", [256, 8])
    return net.case()


def mask_as_input():
    net = Net(0)
    mask = net.input("bias", [8, 8], draw=lambda shape: np.triu(np.full(shape, -1e4), 1))
    scores = named(
        net, "fc", net.op("MatMul", net.op("Add", net.matmul(net.input("x", [8, 8]), 8, 8), mask), np.eye(8))
    )
    net.output(net.op("Softmax", scores), "y", [8, 8])
    return net.case()


def mixed_scales(bench):
    name = bench.nodes().query("op == 'Concat'").index[0]
    bench.set(name, precision="w8a8")
    return name


@pytest.mark.parametrize(
    ("make", "prepare", "cause", "fix"),
    [
        (unequal_cnn, lambda bench: "conv1", "unequal channels", "equalize"),
        (unequal_cnn, lambda bench: "relu1", "unequal channels", "equalize"),
        (outliers, lambda bench: "fc", "outliers", ""),
        (
            small_transformer,
            lambda bench: bench.set_range("gelu_out", -0.2, 0.2) or "down",
            "clipping",
            "full range",
        ),
        (small_transformer, lambda bench: bench.set("up", precision="w4") or "up", "weights", ""),
        (CASES["boxes_and_scores"], mixed_scales, "mixed scales", "float"),
        (mask_as_input, lambda bench: "fc", "mask", "float"),
    ],
)
def test_diagnosis_names_the_cause_and_its_fix_does_what_it_says(make, prepare, cause, fix):
    bench = open_case(make())
    diagnosis = bench.diagnose(prepare(bench))
    assert diagnosis.cause == cause
    assert fix in diagnosis.fix
    assert "→" in diagnosis.effect
    before = bench.compare().verdict.share_of_limit
    bench.recipe = diagnosis.recipe
    assert bench.compare().verdict.share_of_limit < 0.5 * before


def test_tune_repairs_a_collapse_in_one_undo_step(int8_speedup, out):
    int8_speedup(2)
    case = unequal_cnn()
    bench = open_case(case)
    plain = bench.recipe
    tuning = bench.tune(max_kl=0.01)
    assert tuning.met
    assert tuning.comparison.kl < 0.01 < max(trial.comparison.kl for trial in tuning.trials)
    assert set(bench.nodes().query("multiply_adds > 0").precision) == {"w8a8"}
    assert bench.export(out).comparison.kl == pytest.approx(tuning.comparison.kl)
    assert file_sqnr_db(case, out) > 28

    splits = bench.session.baseline.splits
    assert tuning.comparison.samples == splits.confirm.examples
    assert not set(splits.confirm.sample_keys) & {*splits.search.sample_keys, *splits.calibration.sample_keys}
    assert bench.undo()
    assert bench.recipe == plain


def test_where_int8_is_slower_it_takes_the_small_model_at_float_speed(int8_speedup, bench):
    int8_speedup(0.7)
    bench.tune()
    assert set(bench.nodes().query("multiply_adds > 0").precision) == {"w8"}


def test_it_gives_up_only_the_nodes_that_it_must(int8_speedup):
    int8_speedup(2)
    bench = open_case(unequal_cnn())
    bench.set(op="Conv", equalize=False)
    assert bench.tune(max_kl=0.01).met
    precisions = bench.nodes().precision
    assert precisions[["conv3", "fc"]].tolist() == ["w8a8", "w8a8"]
    assert precisions["conv2"] == "float"


def test_it_respects_what_the_user_set_and_replaces_its_own_choices(int8_speedup, bench):
    int8_speedup(0.7)
    bench.set("conv1", precision="float")
    bench.set("conv3", precision="w8a8", rounding="nearest")
    bench.tune()
    assert bench.nodes().precision[["conv1", "conv2", "conv3"]].tolist() == ["float", "w8", "w8a8"]
    int8_speedup(2)
    bench.tune()
    assert bench.nodes().precision[["conv1", "conv2", "conv3"]].tolist() == ["float", "w8a8", "w8a8"]


@pytest.mark.parametrize("held", ["conv2", "conv?", "*"])
def test_a_node_set_back_to_auto_is_the_search_s_again(int8_speedup, bench, held):
    int8_speedup(0.7)
    bench.set(held, precision="float")
    bench.set("conv2", precision="auto")
    bench.tune()
    assert bench.nodes().precision["conv2"] == "w8"
    assert bench.nodes().precision["conv3"] == ("w8" if held == "conv2" else "float")


def test_smallest_and_size_budgets(int8_speedup):
    int8_speedup(2)
    net = Net(0)
    net.output(
        net.matmul(net.op("Tanh", net.matmul(net.input("x", [16, 256]), 256, 256)), 256, 256),
        "features",
        [16, 256],
    )
    bench = open_case(net.case())
    eight_bit = bench.compare().size_bytes
    smallest = bench.tune(min_sqnr_db=15, minimize="size").comparison
    assert smallest.size_bytes < 0.7 * eight_bit
    assert smallest.sqnr_db > 15
    assert bench.tune(min_sqnr_db=30, minimize="size").comparison.size_bytes > 0.9 * eight_bit
    assert bench.tune(max_size_mb=0.9 * eight_bit / 1e6, min_sqnr_db=15).comparison.size_bytes <= 0.9 * eight_bit


def test_max_drop_needs_labels_and_holds_on_them(bench):
    with pytest.raises(QbenchError, match="max_drop needs labelled samples"):
        bench.tune(max_drop=0.01)
    demo = qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:400])
    assert demo.tune(max_drop=0.02).comparison.drop.value <= 0.02


def test_a_budget_that_cannot_be_met_is_reported_with_the_nearest(bench):
    with pytest.warns(QbenchWarning, match="missed: size"):
        tuning = bench.tune(max_size_mb=0.001)
    assert not tuning.met
    assert tuning.comparison.size_bytes == min(trial.size_bytes for trial in tuning.trials)
    assert str(tuning).startswith("Budget missed")


def test_an_interruption_keeps_the_best_so_far(int8_speedup):
    int8_speedup(2)
    session, job, seen = open_case(unequal_cnn()).session, Job(), []

    def stop_at_the_second(trial):
        seen.append(trial)
        if len(seen) == 2:
            job.cancel()

    tuning = session.tune(job, on_trial=stop_at_the_second)
    assert tuning.was_interrupted
    assert session.recipe == min(seen, key=lambda trial: trial.share_of_limit.value).recipe


def test_an_edit_during_a_search_ends_it_and_stays(int8_speedup):
    int8_speedup(2)
    bench = open_case(unequal_cnn())
    tuning = bench.session.tune(Job(), on_trial=lambda _: bench.set("conv1", precision="float"))
    assert tuning.was_interrupted
    assert [rule.nodes for rule in bench.recipe.rules] == [("conv1",)]


def test_a_plain_method_that_the_user_chose_stays(int8_speedup, cnn, out):
    int8_speedup(2)
    qbench.quantize(cnn.model, cnn.feeds, out, rounding="nearest", range_method="minmax", time_limit_s=None)
    choices = resolve(qbench.Recipe.load(out), load(cnn.model).graph, {})
    assert {(c.settings.rounding, c.settings.range_method) for c in choices.values()} == {("nearest", "minmax")}


def test_a_replayed_search_is_still_judged_on_the_confirming_samples(int8_speedup, out):
    int8_speedup(2)
    case = unequal_cnn()
    tuning = open_case(case).tune()
    assert open_case(case, recipe=tuning.recipe).export(out).comparison.samples == tuning.comparison.samples


def test_a_search_keeps_the_layer_that_gives_int32(int8_speedup, cnn, out):
    int8_speedup(0.7)
    qbench.quantize(cnn.model, cnn.feeds, out, integer_io=True, output_type="int32")
    assert qbench.IntegerIO.load(out).outputs["logits"].dtype == "int32"


def test_the_time_limit_still_gives_a_confirmed_result(bench):
    tuning = bench.tune(time_limit_s=1e-9)
    assert "time limit" in tuning.stopped
    assert tuning.comparison.samples == bench.session.baseline.splits.confirm.examples


def test_quantize_writes_nothing_rather_than_a_collapsed_model(out):
    case = unequal_cnn()
    with pytest.raises(QbenchError, match=r"Nothing was written.* cut short by its time limit.* longer time_limit_s"):
        qbench.quantize(case.model, case.feeds, out, time_limit_s=1e-9)
    assert list(out.parent.iterdir()) == []


def unequal_inputs():
    """One input is 300 times the others, which ruins w8a8. Its weights are as large as the rest, so w8 is safe."""
    net, units = Net(0), np.r_[300, np.ones(31)]
    x = net.input("x", [8, 32], draw=lambda shape: net.uniform(shape) * units)
    net.output(net.op("MatMul", x, net.weight(32, 16, fan_in=32) * (units == 1)[:, None]), "values", [8, 16])
    return net.case()


def test_a_time_limit_leaves_room_for_weights_alone(out):
    case = unequal_inputs()
    assert open_case(case).compare().verdict.missed
    result = qbench.quantize(case.model, case.feeds, out, time_limit_s=1e-9)
    assert result.comparison.verdict.status == "met"
    assert "cut short" in result.comparison.notes[-1]
    assert file_sqnr_db(case, out) > 35


@pytest.mark.parametrize("trials", [1, 2])
def test_cancelling_a_search_keeps_the_rescue_that_it_started_from(int8_speedup, trials):
    int8_speedup(2)
    bench = open_case(unequal_cnn())
    rescued, job, seen = bench.tune(), Job(), []

    def stop(trial):
        seen.append(trial)
        if len(seen) == trials:
            job.cancel()

    assert bench.session.tune(job, on_trial=stop).was_interrupted
    assert bench.recipe == rescued.recipe


def test_a_search_that_runs_out_of_time_keeps_the_rescue_too(int8_speedup):
    int8_speedup(2)
    bench = open_case(unequal_cnn())
    assert bench.tune().recipe == bench.tune(time_limit_s=1e-9).recipe


@pytest.mark.parametrize(("slowdown", "is_equalized"), [(1, True), (1.06, True), (1.2, False)])
def test_far_less_error_is_worth_a_few_percent_of_speed(monkeypatch, slowdown, is_equalized):
    def time(self, candidates, *_):
        is_integer = [c.nodes["up"].precision in ("w8a8", "dynamic") for c in candidates]
        times = [
            (slowdown if c.plan.affines else 1) / 2 if fast else 1
            for c, fast in zip(candidates, is_integer, strict=True)
        ]
        return [Latency(1, ms, 1 / ms) for ms in times]

    monkeypatch.setattr(Stopwatch, "time", time)
    net, units = Net(0), np.r_[8, np.ones(63)]
    x = net.input("x", [16, 64], draw=lambda shape: net.uniform(shape) * units)
    named(net, "up", net.op("MatMul", net.op("Abs", x), net.weight(64, 512, fan_in=64) / units[:, None]))
    net.output("up_out", "values", [16, 512])
    bench = open_case(net.case())
    tuning = bench.tune(min_sqnr_db=10)
    assert max(trial.share_of_limit.high for trial in tuning.trials) < 1
    assert ("equalized" in tuning.label) == is_equalized


def voice_model():
    """Each sound is repeated for its predicted duration, rounded up, and a vocoder turns the frames into audio."""
    net = Net(0)
    sounds = net.input("sounds", ["length", 16])
    hidden = net.relu(named(net, "encoder", net.gemm(sounds, 16, 32)))
    durations = net.op("Ceil", net.op("Exp", net.op("Add", named(net, "durations", net.gemm(hidden, 32, 1)), 1.5)))
    ends = net.op("CumSum", net.op("Reshape", durations, [-1]), np.int64(0))
    frames = net.op("Range", np.float32(0), net.op("ReduceMax", ends, keepdims=0), np.float32(1))
    is_past = net.op("Cast", net.op("GreaterOrEqual", net.op("Unsqueeze", frames, [1]), ends), to=7)
    x = net.op("Gather", hidden, net.op("ReduceSum", is_past, [1], keepdims=0))
    x = named(net, "vocoder", net.gemm(net.relu(named(net, "widen", net.gemm(x, 32, 128))), 128, 64))
    net.output(net.op("Reshape", x, [1, -1]), "audio", [1, "time"])
    return net.case(length=[40, 60, 80])


def test_the_layers_that_decide_a_shape_stay_in_float(int8_speedup, out):
    int8_speedup(2)
    case = voice_model()
    bench = open_case(case)
    assert "changed shapes of audio" in bench.compare().verdict.text
    assert bench.tune().comparison.verdict.status == "met"
    precisions = bench.nodes().precision
    assert set(precisions[["encoder", "durations"]]) == {"float"}
    assert set(precisions[["widen", "vocoder"]]) <= {"w8a8", "dynamic"}
    bench.export(out)
    assert file_sqnr_db(case, out) > 30


def test_the_search_repairs_the_head_that_writes_a_small_column(int8_speedup):
    int8_speedup(2)
    net, units = Net(0), np.r_[300, np.ones(15)]
    large = named(
        net, "large", net.gemm(net.relu(named(net, "body", net.gemm(net.input("a", [8, 16]), 16, 64))), 64, 1)
    )
    small = net.input("b", [8, 16], draw=lambda shape: net.uniform(shape) * units)
    small = named(net, "small", net.op("MatMul", small, net.weight(16, 1, fan_in=16) / units[:, None]))
    net.output(net.op("Concat", net.op("Mul", large, 1e4), small, axis=1), "values", [8, 2])
    bench = open_case(net.case())
    bench.set("*", equalize=False)
    assert bench.sensitivity().index[0] == "small"
    assert bench.tune().met
    assert bench.nodes().precision[["body", "small"]].tolist() in (["w8a8", "float"], ["dynamic", "float"])


def test_sensitivity_measures_a_sequence_output():
    table = open_case(sequence_output()).sensitivity()
    assert table.harm[table.op == "Gemm"].between(1e-6, 1e-3).all()


def test_diagnosis_frees_a_range_that_was_set_on_a_tensor_of_the_same_grid(bench):
    bench.set_range("relu3_out", 0, 0.2)
    diagnosis = bench.diagnose("fc")
    assert (diagnosis.fix, diagnosis.recipe.ranges) == ("use the full range", {})


def test_diagnosis_frees_the_worse_of_two_clipped_tensors(bench):
    bench.set_range("relu1_out", 0, 0.2)
    bench.set_range("relu2_out", 0, bench.tensors()["max"]["relu2_out"] / 3)
    diagnosis = bench.diagnose("conv2")
    assert "its input's values are clipped" in diagnosis.text
    assert (diagnosis.fix, list(diagnosis.recipe.ranges)) == ("use the full range", ["relu2_out"])


def test_diagnosis_passes_over_fixes_that_the_options_rule_out(bench):
    bench.configure(integer_io=True, output_type="int32")
    diagnosis = bench.diagnose("fc")
    assert diagnosis.fix not in ("keep its activations in float", "set it to float")


def test_diagnosis_is_of_one_node(bench):
    with pytest.raises(QbenchError, match="one node"):
        bench.diagnose(["fc"])
