"""The results that the workbench follows, without a browser."""

import threading

import qbench
from tests.browser.lab import TIMEOUT_S, eventually


def test_an_edit_does_not_wait_for_the_last_recipes_details(monkeypatch):
    bench = qbench.Workbench(qbench.demo.MODEL, qbench.demo.samples()[:16])
    evaluator, live = bench.session.evaluator, bench.session.live
    measure, entered, released = evaluator.errors, threading.Event(), threading.Event()

    def slow_errors(candidate, job):
        entered.set()
        released.wait()
        return measure(candidate, job)

    monkeypatch.setattr(evaluator, "errors", slow_errors)
    unsubscribe = live.subscribe(lambda _: None)
    try:
        assert entered.wait(TIMEOUT_S)
        bench.set("*", precision="float")
        eventually(lambda: "comparison" not in live.state.stale and live.state.comparison.is_final)
        assert live.state.comparison.sqnr_db > 80
        assert "errors" in live.state.stale
    finally:
        released.set()
    eventually(lambda: not live.state.stale)
    unsubscribe()
    assert live.state.errors["logits"].sqnr_db > 80
    assert [trial.label for trial in live.state.tried] == ["as opened", "59 nodes: precision float"]
