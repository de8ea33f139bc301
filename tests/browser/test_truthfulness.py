"""What the screen says of harms, samples, recipes and progress, while the kernel's replies come late."""

import re

from playwright.sync_api import expect

from tests.browser.lab import (
    eventually,
    figure,
    inspect,
    names_in,
    open_tab,
    press,
    row,
    type_over,
    wait_for_answers,
    wait_for_figures,
)

NODE = "/block1/depthwise/conv/Conv"
TENSOR = "/block1/act_1/Relu_output_0"
FEW_SAMPLES = "import qbench\nbench = qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:24])\nbench"


def test_harm_that_is_avoided_or_rough_says_so(lab):
    wait_for_figures(ui := lab.run_cell(FEW_SAMPLES))
    lab.delay_replies()
    press(ui, "Sensitivity")
    first, second = eventually(lambda: lab.python("[harm.name for harm in bench.session.harms[:2]]"))
    expect(ui.locator(".qb-inspector")).to_have_attribute("data-node", first)
    inspect(ui, first)
    lab.keys("f")
    expect(row(ui, first).locator(".qb-harm")).to_have_text("avoided")
    expect(ui.locator(".qb-diagnosis")).to_contain_text("it avoids the harm")
    assert names_in(ui)[:2] == [first, second]

    press(ui, "Sensitivity")
    expect(ui.locator(".qb-inspector")).to_have_attribute("data-node", second)
    eventually(lambda: names_in(ui)[0] == second)
    row(ui, second).get_by_label("precision").select_option("float")
    wait_for_figures(ui, 2)

    # This run waits after its first results, so that it is still under way however fast the machine is.
    show_and_wait = "lambda harms: harms[0].samples and not harms[0].avoided and (show(harms), job.check(600))"
    hold = f"lambda recipe, job, show, run=bench.session.sensitivity: run(recipe, job, {show_and_wait})"
    lab.python(run=f"bench.session.sensitivity = {hold}")
    press(ui, "Sensitivity")
    rough = ui.locator(".qb-harm[data-caveat=rough]")
    expect(rough.first).to_contain_text("≈")
    press(ui, "Cancel")
    expect(ui.get_by_role("alert")).to_contain_text("Sensitivity was cancelled")
    expect(ui.locator(".qb-tbody .qb-harm:not([data-caveat])").filter(has_text=re.compile(r"\d"))).to_have_count(0)


def test_a_large_gain_and_the_worst_sample_are_named_rightly(lab):
    code = """import numpy, qbench
images = numpy.concatenate([sample.feed["image"] for sample in qbench.demo.samples()[:80]])
bench = qbench.Workbench(qbench.demo.MODEL, images)
bench"""
    wait_for_figures(ui := lab.run_cell(code), settled=True)
    lab.delay_replies()
    inspect(ui, NODE)
    type_over(lab, ui, "Clip high", "0.1\n")
    wait_for_figures(ui, 1)
    clipped = lab.python("bench.compare().kl")
    open_tab(ui, "Samples")
    number = int(re.search(r"sample (\d+)", ui.locator(".qb-worst .qb-card").first.inner_text())[1])
    worst = "numpy.argmax([score.divergence[0, 0] for score in bench.compare().scores])"
    assert lab.python(f"bool((bench.session.live_samples[{worst}].feed['image'] == images[{number}]).all())")

    press(ui, "Undo")
    wait_for_figures(ui, 2)
    factor = float(re.search(r"KL ÷([\d,.]+)", ui.locator(".qb-effects").inner_text())[1].replace(",", ""))
    assert abs(factor * lab.python("bench.compare().kl") / clipped - 1) < 0.01


def test_trade_off_scores_a_search_in_full_and_restores_only_the_nodes(lab):
    code = """import qbench
samples = qbench.demo.samples()
bench = qbench.Workbench(qbench.demo.MODEL, samples[:16], samples[16:216])
bench"""
    wait_for_figures(ui := lab.run_cell(code))
    plain_top1 = figure(ui, "top-1").inner_text()
    lab.delay_replies()
    row(ui, NODE).get_by_label("precision").select_option("float")
    wait_for_figures(ui, 1)
    lab.python(run="bench.tune(max_kl=1e-9, time_limit_s=1e-3)")
    assert not lab.python("all(trial.comparison.is_final for trial in bench.session.live.state.tried)")
    open_tab(ui, "Trade-off")
    ui.get_by_label("Accuracy").select_option("top-1")
    recipes = ui.locator(".qb-recipes")
    expect(recipes.locator("th").nth(3)).to_have_text("top-1")
    expect(recipes).not_to_contain_text("…")
    assert lab.python("{trial.comparison.samples for trial in bench.session.live.state.tried}") == {100}
    expect(recipes.locator("tr").nth(1)).to_contain_text(plain_top1)

    count = recipes.locator("tr").count()
    press(ui, "Auto-tune…")
    type_over(lab, ui, "max_kl", "0.5")
    lab.click(ui.get_by_role("button", name="Only set the budget"))
    expect(ui.locator(".qb-strip .qb-verdict")).to_have_attribute("title", re.compile("^Budget (met|inconclusive)"))
    expect(recipes.locator("tr")).to_have_count(count)
    lab.python(run="bench.configure(format='qoperator')")
    lab.click(recipes.get_by_role("button", name="as opened"))
    wait_for_answers(ui)
    expect(ui.get_by_role("alert")).to_contain_text("Yours were kept: format: qoperator")
    assert lab.python("bench.recipe.rules, bench.recipe.budget.max_kl, bench.recipe.format") == ((), 0.5, "qoperator")


def test_a_finished_progress_bar_leaves_nothing(lab):
    code = """import qbench, time
bench = qbench.Workbench(qbench.demo.MODEL)
bench.session.call(lambda job: [time.sleep(0.5) for _ in job.track("Waiting", range(3), 3)])
bench"""
    lab.run_cell(code)
    outputs = lab.page.locator(".jp-OutputArea-child")
    expect(outputs).to_have_count(3)  # the bar, the workbench and its summary
    expect(outputs.first).to_have_text("")
    assert outputs.first.bounding_box()["height"] < 16
    expect(lab.page.locator("[data-mime-type$=stderr]")).to_have_count(0)
