"""The loader, and workbenches on other things than the demo."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from playwright.sync_api import expect

import qbench
from qbench.ui.sources import data_kind
from tests.browser.lab import eventually, figure, open_tab, press, row, type_into, wait_for_figures
from tests.helpers import small_cnn

OPEN_LOADER = "import qbench\nbench = qbench.Workbench()\nbench"
MARKUP = '<img src="x" class="injected">$a_{$ & "b"'


def test_browse_for_data_after_uploading_a_model(lab):
    for index, (feed, label) in enumerate(qbench.demo.samples()[:40]):
        folder = lab.folder / "photos" / str(label[0])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * feed["image"][0, 0])).save(folder / f"{index}.png")
    ui = lab.run_cell(OPEN_LOADER)
    model, data = ui.locator("section.qb-model"), ui.locator("section.qb-data")

    type_into(ui, "Model", "absent.onnx")
    expect(model.get_by_role("alert")).to_contain_text("does not exist")
    with lab.page.expect_file_chooser() as chooser:
        press(model, "Upload…")
    chooser.value.set_files(qbench.demo.MODEL)
    expect(model).to_contain_text("inputimagefloat32")
    assert (lab.folder / "qbench-uploads/fashion.onnx").read_bytes() == qbench.demo.MODEL.read_bytes()

    press(data, "Browse…")
    press(data, "photos/")
    expect(data.locator(".qb-browser b")).to_contain_text("photos")
    press(data, "Use this folder")
    expect(data).to_contain_text("40 samples, with labels")
    expect(data.locator("img")).to_have_count(8)
    type_into(data, "mean", "0")
    type_into(data, "std", "2")
    expect(data).to_contain_text("std 2")

    press(ui, "Open")
    wait_for_figures(ui)
    assert lab.python("bench.recipe.preprocessing.std, bench.compare().samples") == ((2,), 10)
    open_tab(ui, "Export")
    expect(ui.locator(".qb-code")).to_contain_text("qbench.images('photos', mean=0, std=2, limit=1000)")


@pytest.fixture
def unlabelled(lab):
    """Write colour.onnx, and a folder of images for it that has no labels."""
    onnx.save(small_cnn().model, lab.folder / "colour.onnx")
    (lab.folder / "unlabelled").mkdir(exist_ok=True)
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (16, 8, 8, 3), np.uint8)):
        Image.fromarray(pixels).save(lab.folder / "unlabelled" / f"{index}.png")


@pytest.mark.usefixtures("unlabelled")
def test_the_loader_asks_for_the_scaling_of_unlabelled_images(lab):
    ui = lab.run_cell(OPEN_LOADER)
    type_into(ui, "Model", "colour.onnx")
    type_into(ui, "Data", "unlabelled")
    expect(ui).to_contain_text("This scaling is a guess")
    press(ui, "Open")
    expect(ui.locator(".qb-scaling").get_by_role("alert")).to_contain_text("Confirm this scaling")

    press(ui, "Confirm ImageNet's")
    expect(ui.get_by_role("button", pressed=True)).to_have_text("ImageNet's")
    expect(ui.get_by_role("alert")).to_have_count(0)
    press(ui, "0 to 255")
    expect(ui).to_contain_text("mean 0, std 0.00392157")
    press(ui, "ImageNet's")
    expect(ui).to_contain_text("std 0.229 0.224 0.225")

    press(ui, "Open")
    wait_for_figures(ui)
    open_tab(ui, "Export")
    expect(ui.locator(".qb-code")).to_contain_text("qbench.images('unlabelled', mean='imagenet', limit=1000)")
    press(ui, "Export model")
    eventually((lab.folder / "colour-int8.onnx").exists)


@pytest.mark.usefixtures("unlabelled")
def test_the_export_button_refuses_a_guessed_scaling(lab):
    ui = lab.run_cell("import qbench\nbench = qbench.Workbench('colour.onnx', 'unlabelled')\nbench")
    wait_for_figures(ui)
    open_tab(ui, "Export")
    (lab.folder / "colour-int8.onnx").unlink(missing_ok=True)
    press(ui, "Export model")
    expect(ui.get_by_role("alert")).to_contain_text("Nothing was written. The images' scaling")
    assert not (lab.folder / "colour-int8.onnx").exists()


@pytest.mark.parametrize(
    ("names", "kind"),
    [(["a.png", "b.png", "labels.npy"], "images"), (["day1/a.npy", "day2/a.npy", "plot.png"], "other")],
)
def test_the_loader_takes_a_folder_for_what_the_workbench_would(tmp_path, names, kind):
    for path in map(tmp_path.joinpath, names):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert data_kind(str(tmp_path)) == kind


def test_the_loader_opens_the_demo(lab):
    ui = lab.run_cell(OPEN_LOADER)
    press(ui, "Use the demo")
    expect(ui).to_contain_text("1,000 samples, with labels")
    press(ui, "Open")
    wait_for_figures(ui)
    assert lab.python("bench.compare().metric") > 0.9


def test_a_metric_given_in_the_cell_holds_unless_another_is_picked(lab):
    ui = lab.run_cell("import qbench\nbench = qbench.Workbench(metric='top5')\nbench")
    press(ui, "Use the demo")
    press(ui, "Open")
    wait_for_figures(ui)
    expect(figure(ui, "top-5")).to_be_visible()


def test_a_picked_metric_that_does_not_fit_can_be_changed(lab):
    ui = lab.run_cell(OPEN_LOADER)
    press(ui, "Use the demo")
    ui.get_by_role("combobox", name="Metric").select_option("boxes (detection)")
    press(ui, "Open")
    expect(ui.get_by_role("alert")).to_contain_text("Choose another metric")
    ui.get_by_role("combobox", name="Metric").select_option("top5 (classification)")
    press(ui, "Open")
    wait_for_figures(ui)
    assert lab.python("bench.recipe.metric, bench.compare().metric_name") == ("top5", "top-5")
    open_tab(ui, "Export")
    expect(ui.locator(".qb-code")).to_contain_text("metric='top5'")


def test_two_workbenches_do_not_interfere(lab):
    shown = lab.run_cell(
        "import qbench\n"
        "samples = qbench.demo.samples()[:80]\n"
        "first, second = (qbench.Workbench(qbench.demo.MODEL, samples) for _ in range(2))\n"
        "display(first, second)"
    )
    first, second = shown.nth(0), shown.nth(1)
    wait_for_figures(first)
    before = figure(first, "KL").inner_text()
    row(second, "/block1/Add").locator(".qb-name").click()
    row(second, "/block1/Add").get_by_label("precision").select_option("float")
    wait_for_figures(second, 1)
    assert lab.python("len(first.recipe.rules), len(second.recipe.rules)") == (0, 1)
    assert lab.python("first.selection, second.selection") == (["/stem/conv/Conv"], ["/block1/Add"])
    assert figure(first, "KL").inner_text() == before
    expect(first.get_by_role("button", name="Undo")).to_be_disabled()


def test_a_quantized_file_is_read_only(lab):
    ui = lab.run_cell(
        "import qbench\n"
        "model, samples = qbench.demo.MODEL, qbench.demo.samples()[:80]\n"
        "file = qbench.Workbench(model, samples).export('quantized.onnx')\n"
        "bench = qbench.Workbench(model, samples, quantized=file)\n"
        "bench"
    )
    wait_for_figures(ui, settled=True)
    expect(ui.locator(".qb-toolbar")).to_contain_text("read-only")
    expect(row(ui, "/stem/conv/Conv").get_by_label("precision")).to_have_value("w8a8")
    expect(ui.locator(".qb-table select:enabled, .qb-handle, [role=alert]")).to_have_count(0)
    expect(ui.locator(".qb-inspector .qb-series-limits")).to_have_count(2)
    expect(ui.locator(".qb-toolbar .qb-title")).to_have_text("quantized.onnx against fashion.onnx")
    expect(ui.locator(".qb-toolbar")).not_to_contain_text("calibration")
    open_tab(ui, "Weights")
    expect(ui.locator(".qb-inspector")).to_contain_text(re.compile(r"weight SQNR\s*4\d\.\d dB"))


@pytest.fixture
def markup_model(lab):
    weights = numpy_helper.from_array(np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32), "w")
    ports = [helper.make_tensor_value_info(n, 1, [1, size]) for n, size in (("x", 16), (f"{MARKUP} logits", 4))]
    node = helper.make_node("MatMul", ["x", "w"], [ports[1].name], MARKUP)
    graph = helper.make_graph([node], "markup", ports[:1], ports[1:], [weights])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, lab.folder / "markup.onnx")
    values = np.random.default_rng(1).normal(size=(40, 16)).astype(np.float32)
    np.savez(
        lab.folder / "markup.npz",
        x=values,
        labels=np.arange(40) % 4,
        class_names=[MARKUP + c for c in "abcd"],
    )


@pytest.mark.usefixtures("markup_model")
def test_names_stay_text(lab):
    ui = lab.run_cell("import qbench\nbench = qbench.Workbench('markup.onnx', 'markup.npz')\nbench")
    wait_for_figures(ui, settled=True)
    expect(ui.locator(".qb-tbody .qb-name")).to_have_text(MARKUP)
    expect(ui.locator(".qb-inspector-head b")).to_have_text(MARKUP)
    ui.get_by_label("precision").select_option("w8")
    wait_for_figures(ui, 1)
    for tab in ("Samples", "Trade-off", "Export"):
        open_tab(ui, tab)
        expect(ui.locator(".qb-pane:visible")).to_contain_text(MARKUP)
    expect(lab.page.locator(".injected")).to_have_count(0)


@pytest.mark.usefixtures("markup_model")
def test_a_model_without_data(lab):
    ui = lab.run_cell("import qbench\nbench = qbench.Workbench('markup.onnx')\nbench")
    wait_for_figures(ui, settled=True)
    expect(ui.locator(".qb-verdict")).to_contain_text("not measured")
    for tab in ("Ranges", "Samples", "Trade-off"):
        open_tab(ui, tab)
        expect(ui.locator(".qb-pane:visible")).to_contain_text("data")
    open_tab(ui, "Nodes")
    expect(ui.get_by_role("alert")).to_have_count(0)
    ui.get_by_label("precision").select_option("w8a8")
    expect(ui.get_by_role("alert")).to_contain_text("without data")
    expect(ui.get_by_label("precision")).to_have_value("dynamic")


def test_closing_frees_the_model_and_leaves_the_summary(lab, ui):
    lab.python(run="import gc, weakref; held = weakref.ref(bench.session.evaluator); bench.close()")
    expect(lab.page.locator(".qb-summary")).to_be_visible()
    eventually(lambda: lab.python("held() is None", run="gc.collect()"))
