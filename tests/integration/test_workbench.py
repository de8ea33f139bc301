import json
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest

import qbench
from qbench import QbenchError, QbenchWarning
from tests.helpers import (
    feeds_of,
    file_sqnr_db,
    flat,
    named,
    open_case,
    ops,
    optimized,
    preview,
    run,
    small_transformer,
    sqnr_db,
    stored,
    unequal_cnn,
)
from tests.models.awkward_models import CASES, Net


def test_the_plain_recipe_runs_on_integer_kernels(bench):
    assert bench.nodes().kernel.to_dict() == {
        **dict.fromkeys(["conv1", "conv2", "conv3"], "QLinearConv"),
        **dict.fromkeys(["relu1", "relu2"], "(in QLinearConv)"),
        "add": "QLinearAdd",
        "relu3": "(in QLinearAdd)",
        "pool": "NhwcMaxPool",
        "flatten": "Flatten",
        "fc": "QGemm",
    }
    assert bench.tensors().dtype["logits"] == "float32"


def test_figures_are_those_of_the_exported_file(cnn, bench, out):
    comparison, export = bench.compare(), bench.export(out)
    before, after = (
        np.concatenate(run(model, feeds_of(bench, "search"))["logits"]).astype(float) for model in (cnn.model, out)
    )
    p, q = (np.exp(x) / np.exp(x).sum(1, keepdims=True) for x in (before, after))
    assert comparison.sqnr_db == pytest.approx(sqnr_db([before], [after]), abs=1e-3)
    assert comparison.kl == pytest.approx((p * np.log(p / q)).sum(1).mean(), rel=0.02)
    assert comparison.agreement == (before.argmax(1) == after.argmax(1)).mean()
    assert comparison.size_bytes == out.stat().st_size
    assert export.comparison == preview(bench)
    assert comparison.latency.float_ms > 0
    assert f"{comparison.sqnr_db:.1f} dB" in str(comparison)


@pytest.mark.parametrize("format", ["qdq", "qoperator"])
@pytest.mark.parametrize(
    ("node", "kernel", "count"),
    [
        ("conv1", "QLinearConv", 2),
        ("conv2", "QLinearConv", 2),
        ("conv3", "QLinearConv", 2),
        ("add", "QLinearAdd", 0),
        ("fc", "QGemm", 0),
    ],
)
def test_a_node_set_to_float_runs_in_float_with_default_options(bench, out, tmp_path, format, node, kernel, count):
    bench.set(node, precision="float")
    bench.export(out, format=format)
    assert ops(optimized(out, tmp_path)).count(kernel) == count
    row = bench.nodes().loc[node]
    assert (row.precision, row.reason) == ("float", "set to float")
    assert not row.kernel.startswith("Q")


@pytest.mark.parametrize("format", ["qdq", "qoperator"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_max_pool_after_a_float_layer_runs_in_float(out, tmp_path, format, is_transposed):
    net = Net(0)
    x = net.relu(named(net, "first", net.conv(net.input("x", [1, 3, 8, 8]), 3, 16)))
    x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.conv(net.op("Transpose", x, perm=[0, 1, 3, 2]) if is_transposed else x, 16, 16)
    net.output(net.gemm(net.op("Flatten", x), 256, 8), "y", [1, 8])
    bench = open_case(net.case())
    bench.set("first", precision="float")
    kernels = ops(optimized(bench.export(out, format=format).path, tmp_path))
    assert kernels.index("MaxPool") < kernels.index("QuantizeLinear") < kernels.index("QLinearConv")


def test_all_float_is_the_float_model(bench):
    bench.set("*", precision="float")
    assert bench.compare().sqnr_db > 120


def test_undo_and_redo(bench):
    plain = bench.compare()
    assert not bench.undo()
    bench.set("conv2", precision="float")
    bench.set("conv2", precision="float")  # no change, so no step
    changed = bench.compare()
    assert changed.kl != plain.kl
    assert bench.undo()
    assert bench.compare() == plain
    assert bench.redo()
    assert bench.compare() == changed
    bench.undo()
    bench.set("conv1", precision="float")
    assert not bench.redo()


def test_switching_back_by_name_restores_the_plain_model(bench):
    plain = bench.compare().kl
    for name in bench.nodes().index:
        bench.set(name, precision="float")
        assert bench.nodes().precision[name] == "float"
        bench.set(name, precision="w8a8")
        assert bench.compare().kl == plain


def test_node_settings_reach_the_file(bench, out):
    plain = bench.tensors()
    bench.set("conv3", symmetric=True, signed=True, per_channel=False)
    bench.set("conv1", percentile=90)
    tensors = bench.tensors()
    assert tensors.loc[["relu2_out", "conv3_out"], ["dtype", "zero_point"]].values.tolist() == [["int8", 0]] * 2
    assert tensors.clipped["relu1_out"] == pytest.approx(0.1, abs=0.01)
    assert plain.clipped["relu1_out"] == 0
    with pytest.warns(QbenchWarning, match="missed"):
        bench.export(out)
    dequantizers = [node for node in onnx.load(out).graph.node if node.op_type == "DequantizeLinear"]
    arrays = stored(out)
    weights = [node for node in dequantizers if node.input[0] in arrays and arrays[node.input[0]].ndim == 4]
    assert [arrays[node.input[1]].shape for node in weights] == [(16,), (16,), ()]


def test_a_range_set_by_hand(cnn, bench, out):
    bench.set_range("logits", -0.5, 0.5)
    bench.set_range("flatten_out", 0, 3)
    bench.set_range("relu3_out", 0, 5.1)  # on one grid with flatten_out, whose range gives way
    assert bench.tensors().scale[["relu3_out", "pool_out", "flatten_out"]].tolist() == pytest.approx([0.02] * 3)
    with pytest.warns(QbenchWarning, match="missed"):
        bench.export(out)
    assert np.abs(flat(run(out, cnn.feeds)["logits"])).max() == pytest.approx(0.5, abs=0.003)
    bench.set_range("logits")
    assert list(bench.recipe.ranges) == ["relu3_out"]


def test_local_and_accumulated_errors(cnn, bench, out):
    bench.set_range("relu1_out", 0, 40)
    tensors = bench.tensors()
    images = [feed["image"] for feed in feeds_of(bench, "search")[:8]]
    scale, zero_point = tensors.loc["image", ["scale", "zero_point"]]
    rounded = [qbench.QTensor.quantize(image, scale, int(zero_point)).dequantize() for image in images]
    assert tensors.local_sqnr_db["image"] == pytest.approx(sqnr_db(images, rounded), abs=0.01)
    assert tensors.local_sqnr_db.idxmin() == "relu1_out"
    assert tensors.sqnr_db["relu2_out"] < tensors.local_sqnr_db["relu2_out"] - 15
    bench.export(out)
    expected, actual = (run(model, feeds_of(bench, "search")[:8])["logits"] for model in (cnn.model, out))
    assert tensors.sqnr_db["logits"] == pytest.approx(sqnr_db(expected, actual), abs=0.01)
    assert tensors["max"]["image"] == max(feed["image"].max() for feed in cnn.feeds[:16])


@pytest.mark.parametrize(
    ("case", "op", "reason"),
    [
        (CASES["mask_minus_10000"], "Add", "attention mask"),
        (CASES["mask_minus_infinity"], "Softmax", "attention mask"),
        (CASES["float_shape_arithmetic"], "Div", "shape arithmetic"),
        (small_transformer, "LayerNormalization", "normalization"),
        (CASES["boxes_and_scores"], "Concat", "very different scales"),
        (CASES["average_pool_ceil_mode"], "AveragePool", "ceil_mode"),
    ],
)
def test_what_is_left_in_float_says_why(case, op, reason):
    nodes = open_case(case()).nodes()
    assert set(nodes.precision[nodes.op == op]) == {"float"}
    assert nodes.reason[nodes.op == op].str.contains(reason).all()
    assert (nodes.reason[nodes.precision == "float"] != "").all()


def test_a_branch_that_no_sample_took_stays_in_float():
    case = CASES["if_branches"]()
    nodes = qbench.Workbench(case.model, case.feeds[:16:2], case.feeds[16:]).nodes()
    assert sorted(nodes.reason[nodes.op == "Gemm"]) == ["", "no calibration sample reached it"]


def test_a_node_that_loading_folded_says_so():
    case = CASES["conv_3d_1d_batch_norm"]()
    with pytest.raises(QbenchError, match="was folded into a neighbour"):
        open_case(case).set(case.model.graph.node[1].name, precision="float")


def test_a_real_name_is_never_a_pattern(cnn):
    cnn.model.graph.node[0].name = "conv*"
    bench = open_case(cnn)
    bench.set("conv*", precision="float")
    assert bench.nodes().precision[["conv*", "conv2"]].tolist() == ["float", "w8a8"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda b: b.set("cnv2", precision="float"), "No node is named 'cnv2'. Did you mean 'conv2'"),
        (lambda b: b.set("layer*", precision="float"), r"No node matches 'layer\*'"),
        (lambda b: b.set(op="conv", precision="float"), "Did you mean 'Conv'"),
        (lambda b: b.set("conv1", precison="float"), "Did you mean 'precision'"),
        (lambda b: b.set("conv1", precision="flaot"), "Did you mean 'float'"),
        (lambda b: b.set("conv1", precision="dynamic"), "'conv1' .Conv. cannot be dynamic"),
        (lambda b: b.set("add", precision="w4"), "'add' .Add. cannot be w4: it has no weights"),
        (lambda b: b.set("conv1"), "Give a setting"),
        (lambda b: b.set("conv1", equalize=1.0), "equalize must be"),
        (lambda b: b.set("relu1", rounding="compensated"), "'relu1' has no weights"),
        (lambda b: b.set_range(["logits"], 0, 1), "one tensor"),
        (lambda b: b.export(None), "Give the path"),
        (lambda b: b.export("x" * 300), "too long"),
        (lambda b: b.export("x.onnx", precision="w8"), r"Use set\(\)"),
        (lambda b: b.export("x.onnx", output_type="int32"), "Pass integer_io=True"),
        (lambda b: b.export("x.onnx", budget={"max_drop": 0.01}), "needs labelled samples"),
        (lambda b: b.export("x.onnx", timing={"shapes": {"image": (1, 4, 8, 8)}}), "cannot be timed"),
        (lambda b: setattr(b, "recipe", qbench.Recipe(metric="top5")), "scored by top5"),
        (lambda b: b.set(3, signed=True), "names or patterns"),
        (lambda b: b.set_range("logit", 0, 1), "Did you mean 'logits'"),
        (lambda b: b.set_range("conv1", 0, 1), "That is a node"),
        (lambda b: b.set_range("logits", 1, -1), "from low to high"),
        (lambda b: b.set_range("logits", 0, np.nan), "finite"),
        (lambda b: b.export("x.onnx", fromat="qdq"), "Did you mean 'format'"),
        (lambda b: b.export("no/such/folder.onnx", format="qoperator"), "does not exist"),
    ],
)
def test_a_refused_edit_names_the_cause_and_changes_nothing(bench, edit, message):
    before = bench.recipe
    with pytest.raises(QbenchError, match=message):
        edit(bench)
    assert bench.recipe == before


def test_export_warns_of_a_collapse_and_quantize_avoids_it(out):
    case = unequal_cnn()
    with pytest.warns(QbenchWarning, match="default budget it missed: KL"):
        open_case(case).export(out)
    assert file_sqnr_db(case, out) < 10
    assert qbench.quantize(case.model, case.feeds, out) == out
    assert file_sqnr_db(case, out) > 25


def test_a_size_budget_does_not_waive_accuracy(out):
    with pytest.warns(QbenchWarning, match="missed: KL"):
        open_case(unequal_cnn()).export(out, budget={"max_size_mb": 1})


def test_too_few_samples_neither_confirm_a_model_nor_excuse_a_collapse(cnn, out):
    assert qbench.Workbench(cnn.model, cnn.feeds[:2]).export(out).comparison.verdict.status == "inconclusive"
    case = unequal_cnn()
    assert qbench.Workbench(case.model, case.feeds[0]["image"][:4]).compare().verdict.is_clear_miss


def test_export_keeps_the_interface_and_metadata(cnn, out):
    onnx.helper.set_model_props(cnn.model, {"author": "me"})
    cnn.model.doc_string = "About it"
    open_case(cnn).export(out)
    model = onnx.load(out)
    assert (model.graph.input, model.graph.output) == (cnn.model.graph.input, cnn.model.graph.output)
    assert (model.metadata_props[0].value, model.doc_string, model.opset_import[0].version) == (
        "me",
        "About it",
        17,
    )


def test_tables_are_saved_with_names_as_text(cnn, tmp_path):
    cnn.model.graph.node[0].name = "=1+1"
    bench = open_case(cnn)
    assert bench.save_table(tmp_path / "nodes.csv").read_text(encoding="utf-8").splitlines()[1].startswith("'=1+1,Conv")
    assert json.loads(bench.save_table(tmp_path / "t.json", "tensors").read_text())[0]["dtype"] == "uint8"


def test_edits_return_while_the_worker_is_busy_and_only_the_last_is_shown(bench):
    states, gate, done = [], threading.Event(), threading.Event()

    def note(state):
        states.append(state)
        if state.revision == 3 and not state.stale:
            done.set()

    bench.session.submit(lambda job: gate.wait(60))
    bench.session.live.subscribe(note)
    for name in ("conv1", "conv2", "conv3"):
        bench.set(name, precision="float")
    gate.set()
    assert done.wait(60)
    assert {state.revision for state in states if state.comparison} == {3}
    assert states[-1].comparison.kl == bench.compare().kl


def test_scripted_use_loads_no_notebook_libraries():
    code = (
        "import sys, qbench\n"
        "assert 'numpy' not in sys.modules\n"
        "qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:8]).compare()\n"
        "print([name for name in ('pandas', 'matplotlib', 'IPython', 'ipywidgets', 'torch') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_demo_is_small_and_accurate():
    assert sum(path.stat().st_size for path in qbench.demo.MODEL.parent.glob("fashion.*")) < 3e6
    samples = qbench.demo.samples()
    logits = np.concatenate(run(qbench.demo.MODEL, [sample.feed for sample in samples])["logits"])
    assert len(samples) == 1000
    assert (logits.argmax(1) == np.concatenate([sample.label for sample in samples])).mean() >= 0.9


def test_a_residual_sum_stays_out_of_the_slow_fused_normalization(out, tmp_path):
    bench = open_case(small_transformer())
    bench.set("*", precision="dynamic")
    assert bench.export(out).comparison.sqnr_db > 25
    assert "SkipLayerNormalization" not in ops(optimized(out, tmp_path))
    assert bench.nodes().kernel["residual"] == "Sum"


def test_a_misspelt_keyword_gets_the_nearest_right_one(cnn, bench):
    with pytest.raises(qbench.QbenchError, match=r"no option 'executer'\. Did you mean 'executor'"):
        open_case(cnn, executer=None)
    with pytest.raises(qbench.QbenchError, match=r"no option 'max_k'\. Did you mean 'max_kl'"):
        bench.tune(max_k=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m, out: qbench.quantize(m, None, out, "w8", metirc="top1"),
            "no option 'metirc'. Did you mean 'metric'",
        ),
        (lambda m, out: qbench.quantize(m, None, out, "w8", zzz=1), "no option 'zzz'. The options are .*max_kl"),
        (lambda m, out: qbench.convert(m, out, fromat="qdq"), "no option 'fromat'. Did you mean 'format'"),
        (lambda m, out: qbench.quantize(m, None, out, "w8", budget={"max_kl": 0.1}), "needs samples"),
        (lambda m, out: qbench.quantize(m, None, out, "w8", budget={"max_size_mb": 1}, max_size_mb=2), "not both"),
    ],
)
def test_one_call_jobs_ignore_no_option(cnn, out, call, message):
    with pytest.raises(QbenchError, match=message):
        call(cnn.model, out)
    assert not out.exists()


def test_tensors_in_half_precision_say_so(cnn, bench, out):
    bench.set("*", precision="fp16")
    bench.set("conv3", precision="float")
    names = ["image", "relu1_out", "conv3_out", "pool_out", "logits"]
    expected = ["float32", "float16", "float32", "float16", "float32"]
    assert bench.tensors().dtype[names].tolist() == expected
    assert qbench.compare(cnn.model, bench.export(out), cnn.feeds).tensors().dtype[names].tolist() == expected


@pytest.mark.parametrize(
    ("precision", "name"), [("dynamic", "int8"), ("w8", "int8"), ("w4", "w4"), ("fp16", "fp16"), ("float", "float")]
)
def test_the_default_output_is_named_int8_only_with_8_bit_weights(files, precision, name):
    assert qbench.quantize("model.onnx", precision=precision) == files / f"model-{name}.onnx"


def test_a_failed_export_leaves_the_history_as_it_was(out):
    bench = open_case(CASES["boxes_and_scores"]())
    bench.configure(format="qoperator")
    edited = bench.recipe
    bench.undo()
    with pytest.raises(QbenchError, match="cannot be int32"):
        bench.export(out, integer_io=True, output_type="int32")
    assert bench.redo()
    assert bench.recipe == edited


def test_the_options_of_an_export_are_one_step_and_no_edit_that_samples_guided(bench, out):
    export = bench.export(out, format="qoperator")
    assert not any("each edit's effect" in note for note in export.comparison.notes)
    assert bench.recipe == qbench.Recipe.load(out)
    assert bench.undo()
    assert bench.recipe.format == "qdq"


def test_a_limit_given_as_an_option_is_pointed_to_the_budget(bench, out):
    with pytest.raises(QbenchError, match="max_drop belongs in budget"):
        bench.export(out, max_drop=0.01)
    with pytest.raises(QbenchError, match="threads belongs in timing"):
        bench.configure(threads=1)


def test_a_limit_on_accuracy_is_not_met_without_data(cnn):
    bench = qbench.Workbench(cnn.model)
    for budget, status in [
        ({"max_size_mb": 1}, "met"),
        ({"max_size_mb": 1, "max_kl": 1e-9}, "unmeasured"),
        ({"max_size_mb": 1e-6, "max_kl": 1e-9}, "missed"),
    ]:
        bench.configure(budget=budget)
        assert bench.compare().verdict.status == status


def test_the_error_of_a_tensor_in_half_precision_is_measured(bench):
    bench.set("*", precision="fp16")
    assert bench.nodes().sqnr_db[["conv1", "conv3", "pool", "fc"]].between(55, 85).all()


@pytest.mark.parametrize("nodes", ["*", "product"])
@pytest.mark.parametrize("has_data", [True, False])
def test_a_bias_too_large_for_half_precision_stays_in_float(nodes, has_data, out):
    net = Net(0)
    product = named(net, "product", net.matmul(net.input("x", [2, 16]), 16, 16))
    net.output(named(net, "bias", net.op("Add", product, np.full(16, 1e5))), "y", [2, 16])
    case = net.case()
    bench = qbench.Workbench(case.model, case.feeds if has_data else None)
    bench.set(nodes, precision="fp16")
    assert file_sqnr_db(case, bench.export(out).path) > 100
    assert bench.nodes().precision.to_dict() == {"product": "fp16", "bias": "float"}


def test_a_node_in_half_precision_is_not_given_a_later_nodes_error(bench):
    bench.set("*", precision="fp16")
    outputs = bench.nodes().output[["conv3", "pool", "fc"]]
    assert outputs.tolist() == ["conv3_out", "pool_out", "logits"]
