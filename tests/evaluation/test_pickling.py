"""Results can be saved, or sent to another process."""

import pickle

import pytest

import qbench

SAMPLES = qbench.demo.samples()[:32]


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("metric", [None, lambda outputs, labels: outputs["logits"].max(-1)])
def test_a_comparison_keeps_its_figures_and_times_nothing(metric):
    comparison = qbench.Workbench(qbench.demo.MODEL, SAMPLES, metric=metric).compare()
    copy = pickled(comparison)
    assert copy == comparison
    assert (copy.metric_name, copy.drop, copy.verdict) == (comparison.metric_name, comparison.drop, comparison.verdict)
    assert copy.latency is None


def test_a_measured_latency_survives_and_a_workbench_stays_behind(out):
    qbench.quantize(qbench.demo.MODEL, output=out, precision="w8")
    comparison = qbench.compare(qbench.demo.MODEL, out, SAMPLES)
    assert comparison.latency.float_ms > 0
    copy = pickled(pickled(comparison))
    assert type(copy) is qbench.Comparison
    assert (copy.to_dict(), str(copy)) == (comparison.to_dict(), str(comparison))
