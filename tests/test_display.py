"""Pictures, the report and notebooks."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import bayesgs as gs
from simulated import markers, network, records, term

HOSTILE = "<script>alert(1)</script> $\\frac{ & {{7*7}}"
pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += [data.strip()] if data.strip() and self.tags[-1] != "style" else []


@pytest.fixture(scope="module")
def fit():
    frame = markers(20, 30)
    data = records(frame, 50, 0).rename(columns={"y": HOSTILE, "block": "<b>"})
    frame = frame.rename(index={"L3": HOSTILE}, columns={"m0": "<i>m0"})
    data["line"] = data.line.replace("L3", HOSTILE)
    return gs.Model(data, HOSTILE, [gs.Fixed("env"), term("BayesC", frame), gs.Random("<b>")]).fit(
        seed=1
    )


def test_the_report_leads_with_the_verdict_stands_alone_and_keeps_text_as_text(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert page.text[2] == fit.verdict
    assert all(link.startswith(("data:image/png", "#")) for link in page.links)
    assert page.tags.count("img") == 9
    assert not {"script", "b", "i"} & set(page.tags)
    assert {HOSTILE, "<i>m0", "<b>"} <= set(page.text)
    with pytest.raises(gs.DataError, match="Cannot write"):
        fit.report(tmp_path / "absent" / "report.html")


def test_notebooks_show_models_and_fits_with_text_as_text(fit):
    for shown, wanted in ((fit, "bayesc_pi"), (fit.model, "bayesc_pi ~ Beta")):
        page = Page(shown._repr_html_())
        assert "script" not in page.tags
        assert any(wanted in text for text in page.text)
    assert fit.model.prior_predictive().plot()._repr_png_().startswith(b"\x89PNG")


def test_markers_are_drawn_in_the_order_of_the_map(fit):
    effects = fit.marker_effects()
    table = pd.DataFrame({"Chr": ["10"] * 15 + ["2"] * 15, "Pos": range(30, 0, -1)}, effects.index)
    axes = fit.plot.markers(map=table[:-1]).axes[0]
    x, y = (np.concatenate([line.get_data()[k] for line in axes.lines[:2]]) for k in (0, 1))
    order = [*range(28, 14, -1), *range(14, -1, -1)]
    np.testing.assert_allclose(y[np.argsort(x)][:29], effects["mean"].iloc[order])


def test_breeding_values_are_drawn_best_first(fit):
    best = fit.breeding_values().nlargest(5, "mean")
    axes = fit.plot.breeding_values(top=5).axes[0]
    np.testing.assert_allclose(axes.lines[0].get_xdata(), best["mean"])
    with pytest.raises(gs.ModelError, match="There is no 'sigma'"):
        fit.plot.trace("sigma")


def test_fits_of_several_traits_and_by_reml_are_reported(tmp_path):
    frame = markers(25, 30)
    terms = [gs.Fixed("env"), term("GBLUP", frame, by=gs.Unstructured("trait"))]
    model = gs.Model(network(frame), ["y", "height"], terms)
    for fit, has_chains in ((model.fit(100, seed=1), True), (model.fit_reml(), False)):
        fit.report(tmp_path / "report.html")
        text = Page((tmp_path / "report.html").read_text(encoding="utf-8")).text
        assert "Genetic correlations" in text
        assert ("Chains" in text) == has_chains
        image = fit.plot.genetic_correlations().axes[0].images[0].get_array()
        assert image[0, 1] == fit.genetic_correlations()["mean"].item()
