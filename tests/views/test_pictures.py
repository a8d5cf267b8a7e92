"""Plots show the posterior's numbers, and users' text stays text wherever it is shown."""

import io
import shutil

import numpy as np
import pytest
from defusedxml import ElementTree
from playwright.sync_api import sync_playwright

import previse as pv

LABELS = ["<script>document.title = 'run'</script>", r"$\frac{1$", 'a"b\\', "\x1b[31mred"]


@pytest.fixture(scope="module")
def rates():
    model = pv.parse('rate = Beliefs(1, 0.8, corr=0.3, marginal="gamma", over=unit)\ncount = Poisson(rate[unit])')
    return model.update({"unit": LABELS, "count": [0, 1, 5, None]})


def drawn(figure):
    """Every coordinate of every line and marker."""
    figure.savefig(io.BytesIO(), format="png")
    lines = [line.get_xydata() for axes in figure.axes for line in axes.lines]
    points = [each.get_offsets() for axes in figure.axes for each in axes.collections]
    return np.concatenate([np.ravel(each) for each in lines + points])


def shows(figure, values):
    return np.isclose(np.ravel(values)[:, None], drawn(figure)).any(axis=1).all()


def test_revised_means_are_plotted(rates):
    assert shows(rates.plot("rate"), rates["rate"].mean)


def test_a_chain_and_its_innovations():
    posterior = pv.parse("x = RandomWalk(1)\ny = Normal(x, 1)").update({"y": np.sin(np.arange(50))})
    assert shows(posterior.plot("x"), posterior["x"].mean)
    assert shows(posterior.plot(kind="innovations"), posterior["y"].innovations[1:])


def test_a_fit_and_its_traces(root):
    folder = root / "examples/relaxometry"
    posterior = pv.load(folder / "relaxometry.pv").update(folder / "voxel.csv", "mcmc")
    assert shows(posterior.plot(kind="fit"), np.loadtxt(folder / "voxel.csv", delimiter=",", skiprows=1)[:, 2])
    assert len(posterior.plot("T1", "T2", kind="joint").axes) >= 3
    assert posterior.plot("T1", kind="trace").axes[0].lines
    with pytest.raises(pv.PreviseError, match="joint"):
        posterior.plot(kind="jiont")


def test_a_drawing_names_every_node(rates, tmp_path):
    rates.draw(tmp_path / "graph.svg")
    text = " ".join(ElementTree.parse(tmp_path / "graph.svg").getroot().itertext())
    assert "rate" in text and "count" in text


def test_a_terminal_gets_no_control_characters(rates):
    assert "\x1b" not in str(rates) and "<script>" not in rates._repr_html_()


def test_the_report_in_a_browser(rates, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed.")
    rates.report(tmp_path / "report.html", title="<b>Rates</b>")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.title() == page.inner_text("h1") == "<b>Rates</b>"
        assert LABELS[0] in page.inner_text("body") and not page.query_selector("script")
        assert page.evaluate("document.images.length > 1 && [...document.images].every(each => each.naturalWidth)")
        assert [each for each in requests if not each.startswith("data:")] == [page.url]
        for width in (1400, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
