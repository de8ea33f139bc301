"""The generated code, autosave, summaries and uploads, which need no browser."""

import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import qbench
from qbench.recipe.recipe import Rule
from qbench.session.autosave import Autosave
from qbench.session.live import State
from qbench.session.script import opening_of, script
from qbench.session.tried import differences
from qbench.tuning.trials import Trial
from qbench.ui import files
from qbench.ui.panels.tradeoff import Tradeoff
from qbench.ui.summary import SavedFigures

NODE, TENSOR = "/block1/depthwise/conv/Conv", "/block1/act_1/Relu_output_0"
DATA = np.stack([sample.feed["image"][0] for sample in qbench.demo.samples()[:16]])


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return qbench.Workbench(qbench.demo.MODEL, DATA)


def replay(bench, plain, first=None):
    opening = opening_of(qbench.demo.MODEL, DATA, first)
    code = script(opening, bench.recipe, plain, bench.session.baseline.planner, "out.onnx")
    names = {"data": DATA}
    exec(code.removesuffix("bench.export('out.onnx')"), names)
    assert names["bench"].recipe == bench.recipe
    return code


def test_edits_are_written_as_calls(bench):
    plain = bench.recipe
    bench.set("*", range_method="minmax")
    bench.set("/block2/*", op="Conv", precision="w8")
    bench.set([NODE, "/stem/conv/Conv"], per_channel=False)
    bench.set_range(TENSOR, 0, 3)
    bench.configure(format="qoperator", budget={"max_kl": 0.5})
    code = replay(bench, plain)
    assert "# Define data as before." in code
    assert "bench.set('/block2/*', op='Conv', precision='w8')" in code
    assert "qbench.Recipe" not in code
    assert f"{TENSOR}: range 0 to 3" in differences(plain, bench.recipe, bench.session.baseline.graph)


def test_a_recipe_that_calls_cannot_make_is_written_whole(bench):
    plain = bench.recipe
    bench.recipe = plain.with_rule(Rule(nodes=(NODE,), settings={"precision": "float"}, tuned=True))
    assert "recipe = qbench.Recipe(" in replay(bench, plain)


def test_autosave_keeps_the_latest_work_of_each_workbench(bench):
    plain = bench.recipe
    first, second = Autosave(plain), Autosave(plain)
    first.save(plain)
    assert not first.path.exists()
    recipes = [plain.replace(max_opset=opset) for opset in (19, 20, 21)]
    first.save(recipes[0])
    second.save(recipes[1])
    first.save(recipes[2])
    first.path.with_name("damaged.json").write_text("{")
    assert {saved.recipe for saved in Autosave(plain).earlier()} == set(recipes[1:])


def run_a_notebook(plain, *recipes, by_hand=False):
    autosave = Autosave(plain)
    for recipe in recipes:
        autosave.save(recipe, by_hand)
    time.sleep(0.005)  # the file system's clock is coarse


def test_repeats_push_out_no_other_work(bench):
    plain = bench.recipe
    first, step, last = (plain.replace(max_opset=opset) for opset in (19, 20, 21))
    run_a_notebook(plain, first)
    run_a_notebook(plain, step)
    for number in range(30):
        run_a_notebook(plain, step, last.replace(made_on=dict(plain.made_on) | {"data": str(number)}))
    assert [saved.recipe.max_opset for saved in Autosave(plain).earlier()] == [21, 20, 19]
    assert len(list(Autosave(plain).path.parent.iterdir())) <= 5


def test_what_code_makes_never_pushes_out_work_by_hand(bench):
    plain = bench.recipe
    by_hand = Autosave(plain)
    by_hand.save(plain.replace(max_opset=18))
    by_hand.save(plain.replace(max_opset=19), by_hand=True)
    for opset in range(20, 50):
        run_a_notebook(plain, plain.replace(max_opset=opset))
    assert [saved.recipe.max_opset for saved in Autosave(plain).earlier()] == [19, *range(49, 38, -1)]


def test_autosave_says_when_it_cannot_write(bench, tmp_path):
    (tmp_path / "state").write_text("a file in the folder's place")
    with pytest.raises(qbench.QbenchError, match="cannot be saved automatically"):
        Autosave(bench.recipe).save(bench.recipe.replace(max_opset=21))


def summary_of(bench, monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.DisplayHandle.display", lambda _, bundle, raw: shown.append(bundle))
    summary = SavedFigures("id")
    summary.follow("model.onnx", State(bench.recipe, comparison=bench.compare(), stale=frozenset()))
    summary.display()
    return shown[0]["text/plain"]


def test_the_summary_says_whose_budget_it_is(bench, monkeypatch):
    assert "\nDefault budget " in summary_of(bench, monkeypatch)
    bench.configure(budget={"max_kl": 0.5})
    assert "\nBudget " in summary_of(bench, monkeypatch)


def test_without_data_the_summary_claims_no_samples_and_no_budget(monkeypatch):
    lines = summary_of(qbench.Workbench(qbench.demo.MODEL), monkeypatch).splitlines()
    assert (lines[0], lines[-1]) == ("model.onnx, quantized", "Accuracy is not measured without data")


def test_recipes_of_a_model_with_no_float_output_are_listed_by_agreement(bench):
    comparison = replace(bench.compare(), kl_interval=None, sqnr_interval=None)
    state = State(bench.recipe, tried=[Trial(bench.recipe, "as opened", comparison)])
    shown = Tradeoff(SimpleNamespace(event_loop=None, session=bench.session, state=state)).draw()
    assert (shown["errorName"], shown["rows"][0][1]) == ("agreement", f"{comparison.agreement:.1%}")


def test_an_upload_comes_in_pieces_and_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert files.receive("../m.onnx", 0, memoryview(b"ab"), 3) is None
    first = files.receive("../m.onnx", 2, memoryview(b"c"), 3)
    second = files.receive("m.onnx", 0, memoryview(b"z"), 1)
    assert {path.name: path.read_bytes() for path in (first, second)} == {"m.onnx": b"abc", "m-2.onnx": b"z"}
    assert first.parent == files.UPLOADS
    assert files.receive("m.onnx", 0, memoryview(b"z"), 1) == second
    assert sorted(files.UPLOADS.iterdir()) == [second, first]


def test_the_code_opens_on_the_recipe_whose_shapes_cut_the_samples():
    first = qbench.Recipe(shapes={"image": (2, *DATA.shape[1:])})
    shaped = qbench.Workbench(qbench.demo.MODEL, DATA, recipe=first)
    replay(shaped, shaped.recipe.replace(shapes={}), first)


def test_the_code_keeps_a_percentile_apart_from_its_method(bench):
    plain = bench.recipe
    bench.recipe = qbench.Recipe(defaults={"percentile": 99, "range_method": "minmax"})
    replay(bench, plain)
