"""Sensitivity, diagnosis and auto-tune, from their buttons."""

from playwright.sync_api import expect

from tests.browser.lab import eventually, figure, names_in, press, row, type_into, wait_for_figures

NODE = "/block1/depthwise/conv/Conv"
TENSOR = "/block1/act_1/Relu_output_0"


def test_sensitivity_sorts_the_table_and_selects_the_worst(lab, ui):
    press(ui, "Sensitivity")
    worst = eventually(lambda: lab.python("[harm.name for harm in bench.session.harms[:3]]"))
    eventually(lambda: names_in(ui)[:3] == worst)
    expect(ui.locator(".qb-inspector")).to_have_attribute("data-node", worst[0])
    expect(ui.locator(".qb-diagnosis")).to_contain_text("Harm")


def test_a_diagnosis_has_its_fix_on_a_button(lab, ui):
    lab.python(run=f"bench.set_range({TENSOR!r}, 0, 0.2)")
    wait_for_figures(ui, 1)
    clipped_kl = float(figure(ui, "KL").inner_text())
    row(ui, NODE).locator(".qb-name").click()
    press(ui, "Diagnose")
    expect(ui.locator(".qb-diagnosis")).to_contain_text("clipped")
    ui.get_by_role("button", name="Fix:").click()
    wait_for_figures(ui, 2)
    assert lab.python("dict(bench.recipe.ranges)") == {}
    assert lab.python("bench.compare().kl") < clipped_kl / 10


def test_auto_tune_keeps_its_best_when_cancelled(lab, ui):
    # The search waits after its first trial, so that it is still running however fast the machine is.
    wait = "lambda trial: trials.append(trial) or job.check(600)"
    hold = f"lambda job, tune=bench.session.tune, **given: tune(job, on_trial={wait}, **given)"
    lab.python(run=f"trials = []; bench.session.tune = {hold}")
    press(ui, "Auto-tune…")
    type_into(ui, "max_kl", "0.02")
    ui.get_by_label("minimize").select_option("size")
    press(ui, "Start")
    expect(ui.locator(".qb-progress")).to_contain_text("Auto-tune")
    expect(ui.locator(".qb-tradeoff")).to_be_visible()
    eventually(lambda: lab.python("len(trials)"))
    press(ui, "Cancel")
    expect(ui.get_by_role("alert")).to_contain_text("interrupted")
    wait_for_figures(ui, 1)
    assert lab.python("bench.recipe == bench.session.tuning.recipe, bench.recipe.budget.max_kl") == (
        True,
        0.02,
    )
    expect(ui.locator(".qb-strip .qb-verdict")).to_contain_text("at most 0.02")
