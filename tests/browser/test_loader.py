"""Mistakes in the loader, and the way on from each, at a person's speed while the kernel's replies come late."""

import contextlib
import re
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect

import qbench
from tests.browser.lab import open_tab, press, type_into, type_over, wait_for_answers, wait_for_figures
from tests.example_files import WORDS, WRITERS, embedded_tokens, write_tokenizer
from tests.helpers import small_cnn
from tests.models.awkward_models import Net

OPEN_LOADER = "import qbench\nbench = qbench.Workbench()\nbench"


@pytest.fixture
def ui(lab):
    shown = lab.run_cell(OPEN_LOADER)
    lab.delay_replies()
    return shown


@pytest.fixture
def folder(lab):
    """The kernel's folder, with c.onnx, the unlabelled images in a/ and b/, and b.csv, which labels the second."""
    onnx.save(small_cnn().model, lab.folder / "c.onnx")
    for seed, name in enumerate("ab"):
        shutil.rmtree(lab.folder / name, ignore_errors=True)
        (lab.folder / name).mkdir()
        for index, pixels in enumerate(np.random.default_rng(seed).integers(0, 256, (8, 12, 12, 3), np.uint8)):
            Image.fromarray(pixels).save(lab.folder / name / f"{index}.png")
    (lab.folder / "b.csv").write_text("file,label\n" + "".join(f"{index}.png,{index % 3}\n" for index in range(8)))
    return lab.folder


def section(ui, slot):
    return ui.locator(f"section.qb-{slot}")


def error_at(place, label):
    return place.get_by_label(label, exact=True).locator("xpath=..").get_by_role("alert")


def click_open(lab, ui):
    lab.click(ui.get_by_role("button", name="Open", exact=True))


def test_a_mended_file_is_read_again_and_other_errors_stay(lab, ui, folder):
    (folder / "a/broken.png").write_bytes(b"no image")
    type_into(ui, "Quantized file (optional)", "absent.onnx")
    type_into(ui, "Model", "c.onnx")
    type_over(lab, ui, "Data", "a\n")
    expect(error_at(ui, "Data")).to_contain_text("broken.png")
    (folder / "a/broken.png").unlink()
    lab.keys("Enter")
    expect(section(ui, "data")).to_contain_text("8 samples")
    expect(error_at(ui, "Data")).to_have_count(0)

    type_over(lab, ui, "crop", "9\n")
    expect(error_at(ui, "crop")).to_contain_text("would be 9×9")
    expect(error_at(ui, "Quantized file (optional)")).to_contain_text("does not exist")
    type_over(lab, ui, "crop", "\t")
    type_over(lab, ui, "mean", "imagenet")
    click_open(lab, ui)
    wait_for_answers(ui)
    expect(error_at(ui, "Quantized file (optional)")).to_be_in_viewport()
    type_over(lab, ui, "Quantized file (optional)", "")
    click_open(lab, ui)
    wait_for_figures(ui)


def test_options_are_taken_as_people_write_them(lab, ui, folder):
    for label, path in (("Model", "c.onnx"), ("Data", '"a"'), ("Validation (optional)", "b")):
        type_into(ui, label, path)
    type_over(lab, ui, "resize", "10x12\t8px\t(.5, .4, .3)\t")
    expect(error_at(ui, "crop")).to_contain_text("whole numbers")
    expect(error_at(ui, "std")).to_contain_text("A mean needs its std")
    lab.type("1/4")
    click_open(lab, ui)
    expect(ui.locator(".qb-foot")).to_contain_text("Nothing was done")
    type_over(lab, ui, "crop", "8")

    type_over(lab, section(ui, "validation"), "labels", "c.csv\n")
    expect(error_at(section(ui, "validation"), "labels")).to_contain_text("c.csv")
    type_over(lab, section(ui, "validation"), "labels", "b.csv")
    click_open(lab, ui)
    wait_for_figures(ui)
    steps = "[getattr(bench.recipe.preprocessing, name) for name in ('resize', 'crop', 'mean', 'std')]"
    assert lab.python(steps) == [(10, 12), (8, 8), (0.5, 0.4, 0.3), (0.25,)]
    splits = "bench.session.baseline.splits"
    assert lab.python(f"{splits}.calibration.labelled, {splits}.search.labelled") == (False, True)


def test_open_goes_on_after_a_cancel(lab, ui):
    hold = "lambda *given: (given[3].check(600) if holds and holds.pop() else read(*given))"
    lab.python(run=f"import qbench.ui.panels.loader as m; holds, read = [1], m.read_data; m.read_data = {hold}")
    try:
        press(ui, "Use the demo")
        expect(ui.locator(".qb-progress")).to_contain_text("Reading the data")
        press(ui, "Cancel")
        expect(error_at(ui, "Data")).to_contain_text("cancelled")
        click_open(lab, ui)
        expect(ui.locator(".qb-toolbar .qb-title")).to_have_text("fashion.onnx")
    finally:
        lab.python(run="m.read_data = read; bench.close()")


def test_a_file_can_be_uploaded_again(lab, ui, tmp_path):
    def upload():
        with lab.page.expect_file_chooser() as chooser:
            press(section(ui, "model"), "Upload…")
        chooser.value.set_files(tmp_path / "up.onnx")

    (tmp_path / "up.onnx").touch()
    upload()
    expect(error_at(ui, "Model")).to_contain_text("up.onnx")
    shutil.copy(qbench.demo.MODEL, tmp_path / "up.onnx")
    for _ in range(2):
        type_over(lab, ui, "Model", "\n")
        upload()
        expect(ui.get_by_label("Model", exact=True)).to_have_value("qbench-uploads/up-2.onnx")
        expect(section(ui, "model")).to_contain_text("inputimagefloat32")


def test_a_wrong_tokenizer_and_too_long_a_text_are_named(lab, ui):
    net = Net(0)  # with six positions, which only running a longer text shows
    tokens = embedded_tokens(net)
    length = net.op("Slice", net.op("Shape", tokens), np.array([1]), np.array([2]))
    positions = net.op("Slice", net.uniform((6, 16)), np.array([0]), length)
    pooled = net.op("ReduceMean", net.op("Add", tokens, positions), axes=[1], keepdims=0)
    net.output(net.gemm(pooled, 16, 2), "logits", ["batch", 2])
    with contextlib.chdir(lab.folder):
        onnx.save(net.case(batch=[1], tokens=[1]).model, "t.onnx")
        WRITERS["tokenizer.json"]("ok.json")
        write_tokenizer("no.json", [*(f"word{index}" for index in range(9)), *WORDS])
    pairs = [f"{first},{second} film" for first in WORDS[1:] for second in ("good", "bad")]
    pairs[3] = f"a,{'very ' * 9}good film"
    (lab.folder / "t.csv").write_text("\n".join(["x,y", *pairs]))

    type_into(ui, "Model", "t.onnx")
    type_over(lab, ui, "Data", "t.csv\n")
    expect(error_at(ui, "tokenizer")).to_contain_text("needs the model's tokenizer")
    type_over(lab, ui, "tokenizer", "no.json\tx, y\n")
    expect(error_at(ui, "tokenizer")).to_contain_text("seems to be another model's")
    type_over(lab, ui, "tokenizer", "ok.json")
    click_open(lab, ui)
    expect(ui.locator(".qb-foot").get_by_role("alert")).to_contain_text(
        "lower max_tokens or window. The sample: t.csv, line 5"
    )

    type_over(lab, ui, "max_tokens", "6")
    click_open(lab, ui)
    wait_for_figures(ui)
    assert lab.python("bench.recipe.preprocessing.columns") == ("x", "y")
    expect(ui.get_by_role("alert")).to_have_count(0)


FAILS_LATE = """import qbench
allowed = [20]
def metric(outputs, labels):
    allowed[0] -= 1
    assert allowed[0] > 0, "out of order"
    return outputs["logits"].argmax(1) == labels
bench = qbench.Workbench(metric=metric)
bench"""


def test_a_failure_before_the_first_figures_comes_back_to_the_loader(lab):
    with contextlib.chdir(lab.folder):
        WRITERS["samples.npz"]("s.npz")
    ui = lab.run_cell(FAILS_LATE)
    lab.delay_replies()
    type_into(ui, "Model", "demo")
    type_over(lab, ui, "Data", "s.npz")
    click_open(lab, ui)
    expect(ui.locator(".qb-foot").get_by_role("alert")).to_contain_text(re.compile("Opening failed.*out of order"))
    expect(ui.get_by_role("alert")).to_have_count(1)
    expect(ui.get_by_label("Data", exact=True)).to_have_value("s.npz")
    assert lab.python("repr(bench)", run="allowed[0] = 1e9") == "<Workbench on no model yet>"

    click_open(lab, ui)
    wait_for_figures(ui)
    open_tab(ui, "Graph")
    expect(ui.frame_locator("iframe").locator("[id='node-name-/stem/conv/Conv']")).to_be_visible()
