"""The inspector, and the Graph, Ranges, Samples and Trade-off tabs."""

import pytest
from playwright.sync_api import expect

from tests.browser.lab import centre, eventually, figure, inspect, open_tab, press, row, type_into, wait_for_figures

NODE = "/block1/depthwise/conv/Conv"
TENSOR = "/block1/act_1/Relu_output_0"


def chart_titles(ui):
    return ui.locator(".qb-inspector .qb-chart:visible .qb-chart-head b")


def test_drag_type_and_reset_a_clip_range(lab, ui):
    wait_for_figures(ui, settled=True)
    inspect(ui, NODE)
    calibrated = float(ui.get_by_label("Clip high").input_value())
    (zero, y), (high, _) = (centre(ui.locator(f".qb-handle[data-side='{side}']")) for side in (0, 1))
    lab.drag((high, y), ((zero + high) / 2, y))
    wait_for_figures(ui, 1)
    assert lab.python("dict(bench.recipe.ranges)") == {TENSOR: pytest.approx((0, calibrated / 2), rel=0.05)}

    expect(ui.get_by_role("button", name="Reset")).to_be_enabled()
    type_into(ui, "Clip high", "1.5")
    wait_for_figures(ui, 2)
    assert lab.python(f"float(bench.tensors().range_max[{TENSOR!r}])") == pytest.approx(1.5)

    type_into(ui, "Clip high", "-3")
    expect(ui.get_by_role("alert")).to_contain_text("must be 0 or more")
    press(ui, "Reset")
    wait_for_figures(ui, 3)
    assert lab.python("dict(bench.recipe.ranges)") == {}


def test_inspector_charts_and_settings(lab, ui):
    inspect(ui, NODE)
    shared = ["Error", "Against float", "Range by channel", "Error by channel"]
    expect(chart_titles(ui)).to_have_text(["Values", *shared])
    bars = ui.locator(".qb-inspector .qb-series-steps").first
    on_log_scale = bars.get_attribute("d")
    open_tab(ui, "linear")
    expect(bars).not_to_have_attribute("d", on_log_scale)
    open_tab(ui, "Weights")
    expect(chart_titles(ui)).to_have_text(["Weights", *shared])

    open_tab(ui, "Settings")
    settings = ui.locator(".qb-settings")
    expect(settings.locator(".qb-field")).to_have_count(lab.python("len(dict(bench.recipe.defaults))"))
    settings.get_by_label("per_channel").click()
    wait_for_figures(ui, 1)
    settings.get_by_label("range_method").select_option("percentile")
    wait_for_figures(ui, 2)
    type_into(settings, "percentile", "99.5")
    wait_for_figures(ui, 3)
    settings.get_by_label("equalize").select_option("on")
    wait_for_figures(ui, 4)
    rules = lab.python("[(rule.nodes, dict(rule.settings)) for rule in bench.recipe.rules]")
    wanted = {"per_channel": False}, {"range_method": "percentile", "percentile": 99.5}, {"equalize": True}
    assert rules == [((NODE,), setting) for setting in wanted]


def test_the_graph_shares_the_selection(lab, ui):
    inspect(ui, NODE)
    open_tab(ui, "Graph")
    frame = ui.frame_locator("iframe")
    expect(frame.locator(f"[id='node-name-{NODE}']")).to_be_in_viewport()
    open_tab(ui, "precision")
    expect(ui.locator(".qb-graph-legend")).to_contain_text("w8a8")

    frame.locator("[id='node-name-/block1/act_1/Relu'] .node-item-type").click()
    expect(ui.locator(".qb-inspector")).to_have_attribute("data-node", "/block1/act_1/Relu")
    assert lab.python("bench.selection") == ["/block1/act_1/Relu"]
    open_tab(ui, "Nodes")
    expect(row(ui, "/block1/act_1/Relu")).to_have_attribute("aria-selected", "true")


def test_a_click_in_ranges_selects_the_tensor(lab, ui):
    wait_for_figures(ui, settled=True)
    open_tab(ui, "Ranges")
    frame = ui.locator(".qb-ranges .qb-frame").first
    left, width = frame.evaluate("(path) => ['left', 'width'].map((key) => path.getBoundingClientRect()[key])")
    tensors = lab.python("list(bench.tensors().index)")
    lab.page.mouse.click(left + width * (tensors.index(TENSOR) + 0.5) / len(tensors), centre(frame)[1])
    expect(ui.get_by_label("Tensor", exact=True)).to_have_value(f"output: {TENSOR}")
    assert lab.python("bench.selection") == [NODE]


def test_samples_show_each_changed_prediction(lab, ui):
    lab.python(run=f"bench.set_range({TENSOR!r}, 0, 0.2)")
    wait_for_figures(ui, 1)
    open_tab(ui, "Samples")
    changed = lab.python("round((1 - (c := bench.compare()).agreement) * c.samples)")
    assert changed > 0
    expect(ui.locator(".qb-changed h4")).to_have_text(f"Changed predictions ({changed})")
    classes = ui.locator(".qb-changed .qb-card").first.locator(".qb-line .qb-grow").all_inner_texts()
    assert set(classes) <= set(lab.python("qbench.demo.CLASSES"))
    assert classes[1] != classes[2]

    worst = ui.locator(".qb-worst .qb-card")
    largest_kl = lab.python("max(float(score.divergence[0, 0]) for score in c.scores)")
    expect(worst.first).to_contain_text(f"KL {largest_kl:.2g}")
    eventually(lambda: worst.first.locator("img").evaluate("(image) => image.naturalWidth") == 28)
    expect(ui.locator(".qb-page .qb-grid")).to_contain_text(f"logits{lab.python('c.sqnr_db'):.1f}")
    press(ui.locator(".qb-worst"), "Show more")
    expect(worst).to_have_count(36)


def test_compare_and_restore_recipes(lab, ui):
    plain_kl = figure(ui, "KL").inner_text()
    row(ui, NODE).get_by_label("precision").select_option("float")
    wait_for_figures(ui, 1)
    float_kl = figure(ui, "KL").inner_text()
    open_tab(ui, "Trade-off")
    for number in (1, 2):
        ui.get_by_label(f"Compare {number}").click()
    expect(ui.locator(".qb-comparison")).to_contain_text(f"KL{plain_kl}{float_kl}")
    expect(ui.locator(".qb-comparison")).to_contain_text(f"{NODE}: precision float")

    first_dot = """(path) => {
        const [x, y] = path.getAttribute("d").match(/[\\d.]+/g);
        const box = path.ownerSVGElement.getBoundingClientRect();
        return [box.left + +x, box.top + +y];
    }"""
    lab.page.mouse.click(*ui.locator(".qb-tradeoff .qb-series-dots").evaluate(first_dot))
    wait_for_figures(ui, 2)
    assert lab.python("bench.recipe.rules") == ()
    assert figure(ui, "KL").inner_text() == plain_kl


# Return the parts that stick out of the workbench, and whether the inspector covers the view.
MISPLACED = """(root) => {
    const box = (part) => part.getBoundingClientRect();
    const parts = [...root.querySelectorAll("button, input, select, svg, td, .qb-cell, .qb-figure")];
    const tab = box(root.querySelector(".qb-main > .qb-tabs > :last-child"));
    const inspector = box(root.querySelector(".qb-inspector"));
    const isCovered = inspector.width > 0 && tab.right > inspector.left && tab.bottom > inspector.top;
    return [parts.filter((part) => box(part).right > box(root).right).map((part) => part.outerHTML), isCovered];
}"""


def test_every_tab_fits_its_width_and_follows_the_theme(lab, ui):
    wait_for_figures(ui, settled=True)
    for width in (400, 500, 650, 800, None):
        ui.evaluate("(root, width) => { root.style.width = width ? `${width}px` : ''; }", width)
        for tab in ("Ranges", "Samples", "Trade-off", "Export", "Nodes"):
            open_tab(ui, tab)
            ui.locator(".qb-pane:visible").locator(".qb-frame, .qb-card, .qb-field, .qb-tr").first.wait_for()
            assert ui.evaluate(MISPLACED) == [[], False], (width, tab)
        for column in ("name", "precision", "sqnr", "ms", "bytes"):
            assert row(ui, NODE).locator(f".qb-{column}").bounding_box()["width"] >= (100 if column == "name" else 40)

    press(ui, "Fill the window")
    assert ui.bounding_box() == {"x": 0, "y": 0, **lab.page.viewport_size}
    lab.page.keyboard.press("Escape")
    lab.set_theme("Dark")
    expect(ui).to_have_css("background-color", "rgb(33, 33, 33)")
    lab.set_theme("Light")
    expect(ui).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_failure_while_scoring_shows_and_can_be_undone(lab):
    ui = lab.run_cell(
        "import qbench\n"
        "faults = []\n"
        "def metric(outputs, labels):\n"
        "    assert not faults, faults[0]\n"
        "    return outputs['logits'].argmax(1) == labels\n"
        "bench = qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:40], metric=metric)\n"
        "bench"
    )
    wait_for_figures(ui, settled=True)
    lab.python(run="faults.append('out of order')")
    row(ui, NODE).get_by_label("precision").select_option("float")
    expect(ui.get_by_role("alert")).to_contain_text("out of order")
    press(ui, "Undo")
    wait_for_figures(ui, 2)
    expect(ui.get_by_role("alert")).to_have_count(0)


TWO_OUTPUTS = """import onnx, qbench
model = onnx.load(qbench.demo.MODEL)
model.graph.node.append(onnx.helper.make_node("ArgMin", ["logits"], ["least_likely"], axis=1, keepdims=0))
model.graph.output.append(onnx.helper.make_tensor_value_info("least_likely", onnx.TensorProto.INT64, None))
bench = qbench.Workbench(model, qbench.demo.samples()[:400], recipe=qbench.Recipe(budget={"max_kl": 5}))
bench"""


def test_an_output_is_left_out_of_the_verdict_by_a_tick(lab):
    wait_for_figures(ui := lab.run_cell(TWO_OUTPUTS))
    verdict = ui.locator(".qb-strip .qb-verdict")
    expect(verdict).to_contain_text("missed: changed decisions of least_likely")
    open_tab(ui, "Samples")
    ui.get_by_label("Judge least_likely").click()
    wait_for_figures(ui, 1)
    expect(verdict).to_contain_text("met: KL of logits")
    assert lab.python("bench.recipe.ignore_outputs") == ("least_likely",)
    ui.get_by_label("Judge logits").click()
    expect(ui.get_by_role("alert")).to_contain_text("every output")
    expect(ui.get_by_label("Judge logits")).to_be_checked()
    press(ui, "Undo")
    expect(ui.get_by_label("Judge least_likely")).to_be_checked()


def test_the_header_says_which_weights_are_left_in_float(lab, ui):
    lab.python(run=f"bench.set({NODE!r}, precision='float')")
    wait_for_figures(ui, 1)
    expect(ui.locator(".qb-notes")).to_contain_text("weight bytes are left in float. The largest is")
    expect(ui.locator(".qb-notes")).to_contain_text(NODE)
