"""Fields, Custom terms and subclasses, as users meet them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesgs as gs
from simulated import markers, records, student_blocks, term
from smooth_trend import Trend

FRAME = markers(50, 40)
DATA = records(FRAME, 120).assign(day=np.arange(120) % 6)
DATA["y"] += 2 * np.sin(DATA.day)
pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.ConvergenceWarning")


def model(*terms, data=DATA, **options):
    return gs.Model(data, "y", [gs.Fixed("env + age"), term("GBLUP", FRAME), *terms], **options)


def test_a_subclass_fits_predicts_validates_and_is_reported(tmp_path):
    own = model(Trend("day", 5, scale=1))
    fit = own.fit(seed=1)
    assert fit.converged
    rows = pd.DataFrame({"line": "L49", "env": "dry", "age": 30.0, "day": range(6)})
    assert np.corrcoef(fit.predict(rows)["mean"], np.sin(rows.day))[0, 1] > 0.9
    cv = gs.cross_validate({"trend": own, "flat": model()}, gs.KFold(3, seed=1), cores=1)
    errors = cv.summary().groupby("model")["rmse"].mean()
    assert errors["trend"] < 0.9 * errors["flat"]
    assert fit.variance_shares().loc["trend", "lower"] > 0.1
    fit.report(tmp_path / "report.html")
    assert "step_variance" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_custom_matches_levels_by_label_and_draws_new_ones_from_the_prior():
    data = DATA.assign(y=DATA.y + 4 * (DATA.block == "c"))
    own = model(gs.Custom("blocks", student_blocks), data=data)
    fit = own.fit(300, seed=1, chains=2)
    rows = pd.DataFrame({"line": "L1", "env": "dry", "age": 30.0, "block": ["new", "c", "a"]})
    new, high, low = (row for _, row in fit.predict(rows).iterrows())
    drawn = fit.idata["posterior"]["block_t"] * fit.idata["posterior"]["block_scale"]
    gap = float((drawn.sel(block="c") - drawn.sel(block="a")).mean())
    assert high["mean"] - low["mean"] == pytest.approx(gap, 1e-3)
    assert new["sd"] > 2 * high["sd"]
    assert "block_scale" in fit.sensitivity().table
    assert "block_scale" in own.prior_predictive(50).draws
    cv = gs.cross_validate(own, gs.KFold(2, seed=1), cores=1)
    assert cv.predictions.observed.corr(cv.predictions.predicted) > 0.6


def test_an_additive_subclass_gives_breeding_values_to_lines_without_records():
    scores = pd.Series(np.arange(50) % 6, FRAME.index)
    data = pd.DataFrame({"line": FRAME.index, "day": scores.to_numpy()})
    data["y"] = (data.day + np.random.default_rng(0).normal(0, 0.3, 50)).mask(data.index > 44)
    own = Trend("day", 5, 1)
    own.role = "additive"
    values = gs.Model(data, "y", [own]).fit(seed=1).breeding_values()
    assert values["mean"].corr(scores) > 0.98
    assert len(values) == 50


def _centred(records):
    return pm.Normal("slope") * (records["age"] - records["age"].mean()).to_numpy() ** 2


def _per_row(records):
    return pm.Normal("noise", shape=len(records))


@pytest.mark.parametrize(("function", "cause"), [(_centred, "adding them"), (_per_row, "dims=")])
def test_a_function_whose_draws_cannot_be_matched_is_refused_in_prediction(function, cause):
    class Still(gs.Custom):
        def update(self, records, state, target, rng):
            return state

    fit = model(Still("own", function)).fit(10, 10, seed=1)
    with pytest.raises(gs.DataError, match=cause):
        fit.predict(DATA[:3].assign(age=50.0))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda records: pm.Normal("a") * records["y"].to_numpy(), "KeyError"),
        (lambda records: pm.Normal("a", dims="block"), "one value for each"),
        (lambda records: pm.Bernoulli("a", 0.5) * np.ones(len(records)), "discrete"),
        (lambda records: records["age"].to_numpy(), "declares no variable"),
        (lambda records: pm.Normal("h2") * records["age"].to_numpy(), "already has"),
    ],
)
def test_a_wrong_function_is_named_with_its_cause(function, cause):
    with pytest.raises(gs.ModelError, match=cause):
        model(gs.Custom("own", function))


def test_a_field_trend_is_recovered_and_improves_validation():
    row, column = np.divmod(np.arange(120), 12)
    trend = 2 * np.sin(row / 2) + 2 * np.cos(column / 3)
    data = DATA.assign(row=row, column=column, env="dry", y=DATA.y - 2 * np.sin(DATA.day) + trend)
    own = model(gs.AR1(), data=data)
    fit = own.fit(seed=1)
    assert fit.converged
    assert np.corrcoef(fit.effects("ar1")["mean"], trend.reshape(10, 12).T.ravel())[0, 1] > 0.9
    cv = gs.cross_validate({"field": own, "flat": model(data=data)}, gs.KFold(2, seed=1), cores=1)
    errors = cv.summary().set_index("model")["rmse"]
    assert errors["field"] < 0.8 * errors["flat"]
    with pytest.raises(gs.DataError, match="outside their field"):
        fit.predict(data[:1].assign(row=40))
    with pytest.raises(gs.DataError, match="whole numbers"):
        model(gs.AR1(), data=data.assign(row=row / 2))


def test_step_methods_refuse_edits_that_they_cannot_honour():
    declared = model().to_pymc()
    with declared:
        pm.Potential("pull", -(declared["intercept"] ** 2))
    with pytest.raises(gs.ModelError, match="integrate out"):
        gs.step_methods(declared)
    declared = model().to_pymc()
    with declared:
        pm.Normal("other trait", declared["gblup_value"], observed=np.zeros(50))
    with pytest.warns(gs.BayesGSWarning, match="'gblup_sd', 'gblup_z'"):
        (step,) = gs.step_methods(declared)
    assert not any(variable.name.startswith("gblup") for variable in step.vars)
    with pytest.raises(gs.ModelError, match="does not come from"):
        gs.step_methods(pm.Model())


@pytest.mark.filterwarnings("ignore:PyMC's own")
def test_step_methods_leave_only_what_an_edit_of_a_prior_bears_on():
    declared = gs.Model(DATA, "y", [gs.Fixed("env"), term("BayesC", FRAME)]).to_pymc()
    for edit, left in (
        ({"bayesc_pi": 0.1}, set()),
        ({"residual_variance": 5.0}, {"residual_sd_log__"}),
        ({"bayesc_sd": 0.7 * declared["residual_sd"]}, {"residual_sd_log__"}),
    ):
        edited = pm.do(declared, edit)
        (step,) = gs.step_methods(edited)
        assert {x.name for x in edited.value_vars} - {x.name for x in step.vars} == left
        assert step.step(edited.initial_point())[0]["bayesc_z"].any()
    held = pm.do(declared, {"residual_variance": 5.0})["y"].owner.inputs[-1]
    np.testing.assert_allclose(held.eval(mode="FAST_COMPILE"), 5**0.5)
