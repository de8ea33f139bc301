"""The report in a browser."""

import onnx
import pytest

import qbench

LONG = "/" + "a_very_long_scope_name" * 6


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    model = onnx.load(qbench.demo.MODEL)
    model.graph.node[0].name = LONG
    with qbench.Workbench(model, qbench.demo.samples()[:16]) as bench:
        bench.compare()
        bench.set(LONG, precision="float")
        bench.compare()
        bench.sensitivity()
        return bench.report(tmp_path_factory.mktemp("report") / "report.html", include_samples=True)


def test_the_report_never_scrolls_sideways(lab, report):
    with lab.page.context.browser.new_page() as page:
        page.goto(report.as_uri())
        for width in (320, 390, 660, 800, 1100):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
