"""Running chains, and reading their results."""

import functools
import io

import arviz
import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from rich.console import Console
from scipy import stats

import bayesgs as gs
from bayesgs import sampling
from bayesgs.diagnostics.convergence import slowest
from proofs.oracles import UNCOMPILED
from simulated import METHODS, centred, markers, records, term

FRAME = markers(40, 60, missing=0.02)
DATA = records(FRAME)
pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")


def model(method, frame=FRAME, data=DATA, **options):
    terms = [gs.Fixed("env + age"), term(method, frame), gs.Random("env:block")]
    return gs.Model(data, "y", terms, **{"weights": "weight"} | options)


@functools.cache
def fitted(method):
    return model(method).fit(seed=1)


def pooled(fit, name):
    draws = fit.idata["posterior"][name].values
    return draws.reshape(-1, *draws.shape[2:]).astype(float)


@pytest.mark.parametrize("method", METHODS)
def test_a_default_fit_meets_arvizs_criteria(method):
    fit = fitted(method)
    posterior = fit.idata["posterior"].to_dataset()
    scalars = [name for name, draws in posterior.items() if draws.ndim == 2]
    table = arviz_stats.summary(fit.idata, var_names=scalars, kind="diagnostics", round_to="none")
    assert fit.converged
    assert fit.check()
    assert posterior.sizes["chain"] == 4
    assert {"h2", "residual_variance", f"{method.lower()}_variance"} <= set(scalars)
    assert table["r_hat"].max() <= 1.01
    assert table[["ess_bulk", "ess_tail"]].min(axis=None) >= 400


@pytest.mark.parametrize("method", METHODS)
def test_draws_fit_the_declaration(method):
    """Every deterministic, recomputed by PyMC from our free variables, equals what we stored."""
    fit = fitted(method)
    declared, draw = fit.model.to_pymc(), fit.idata["posterior"].isel(chain=2, draw=77)
    given = {rv: draw[rv.name].values.astype(rv.dtype) for rv in declared.free_RVs}
    for variable in declared.deterministics:
        recomputed = variable.eval(given, mode=UNCOMPILED, on_unused_input="ignore")
        np.testing.assert_allclose(recomputed, draw[variable.name], atol=3e-4, rtol=1e-4)


def for_pymc(idata):
    """PyMC 5, which Python 3.11 gets, predates DataTree."""
    return arviz.from_datatree(idata) if pm.__version__.startswith("5.") else idata


def test_pymcs_helpers_accept_the_draws():
    fit, options = fitted("BayesB"), {"progressbar": False, "compile_kwargs": {"mode": UNCOMPILED}}
    few = fit.idata.copy()
    few["posterior"] = few["posterior"].isel(draw=slice(5))
    with fit.model.to_pymc():
        likelihood = pm.compute_log_likelihood(for_pymc(few), extend_inferencedata=False, **options)
    assert np.isfinite(likelihood["y"]).all()
    assert likelihood["y"].shape == (4, 5, len(DATA))
    np.testing.assert_array_equal(fit.idata["observed_data"]["y"], DATA.y)


@pytest.mark.parametrize("method", METHODS)
def test_results_follow_their_definitions(method):
    fit, name = fitted(method), method.lower()
    grown = FRAME.index.isin(DATA.line)
    values = pooled(fit, f"{name}_value")
    values -= values[:, grown].mean(axis=1, keepdims=True)
    table = fit.breeding_values()
    assert list(table.index) == list(FRAME.index)
    assert list(table.columns) == ["mean", "sd", "lower", "upper", "reliability"]
    expected = [
        values.mean(axis=0),
        values.std(axis=0, ddof=1),
        *np.quantile(values, [0.025, 0.975], axis=0),
    ]
    np.testing.assert_allclose(table.iloc[:, :4].T, expected, atol=1e-5)

    x = centred(FRAME) - centred(FRAME)[grown].mean()
    per_marker = pooled(fit, f"{name}_variance").mean() / x[grown].var(ddof=0).sum()
    if method in ("BayesB", "BayesC"):
        squares = np.mean(pooled(fit, f"{name}_effect") ** 2, axis=0)
        per_marker = np.average(squares, weights=x[grown].var())
    reliability = 1 - table["sd"] ** 2 / (per_marker * (x**2).sum(axis=1))
    np.testing.assert_allclose(table["reliability"], reliability.clip(0), atol=1e-3)
    np.testing.assert_allclose(x @ fit.marker_effects()["mean"], table["mean"], atol=1e-4)

    genetic, residual = (
        values[:, grown].var(axis=1),
        pooled(fit, "residual_variance") * np.mean(1 / DATA.weight),
    )
    blocks = fit.idata["posterior"]["env:block_value"].sel(
        {"env:block": (DATA.env + ":" + DATA.block).to_numpy(object)}
    )
    h2 = genetic / (genetic + blocks.values.var(axis=2).ravel() + residual)
    np.testing.assert_allclose(pooled(fit, "h2"), h2, atol=1e-5)
    assert fit.heritability().loc["y", "mean"] == pytest.approx(h2.mean(), abs=1e-5)

    frequencies = FRAME.mean() / 2
    additive = (
        pooled(fit, f"{name}_variance")
        / x[grown].var(ddof=0).sum()
        * np.sum(2 * frequencies * (1 - frequencies))
    )
    component = additive / (additive + pooled(fit, "env:block_coefficient") + residual)
    assert fit.heritability("component").loc["y", "mean"] == pytest.approx(component.mean())


def test_marker_summaries_match_the_draws_and_cover_constant_markers():
    fit = model("BayesC", FRAME.assign(constant=1)).fit(seed=1)
    effects, table = pooled(fit, "bayesc_effect"), fit.marker_effects()
    expected = [effects.mean(axis=0), effects.std(axis=0, ddof=1), (effects != 0).mean(axis=0)]
    np.testing.assert_allclose(table[["mean", "sd", "pip"]].iloc[:-1].T, expected, atol=1e-6)
    assert not table.loc["constant"].any()
    assert "pip" not in fitted("BayesA").marker_effects()


@pytest.mark.parametrize("count", [10, 60])
def test_gblup_has_the_marker_effects_of_ridge_regression(count):
    frame, data = FRAME.iloc[:, :count], DATA[DATA.env == "dry"]
    fit = gs.Model(
        data, "y", [term("GBLUP", frame, variance=0.8)], residual=gs.Residual(variance=0.5)
    )
    table = fit.fit(draws=5000, seed=1).marker_effects()
    x = centred(frame).loc[data.line]
    prior = 0.8 / centred(frame).loc[data.line.unique()].var(ddof=0).sum()
    x = (x - x.mean()).to_numpy()
    covariance = np.linalg.inv(x.T @ x / 0.5 + np.eye(count) / prior)
    sd, error = np.sqrt(np.diag(covariance)), 4.5 / np.sqrt(20_000)  # the draws are independent
    assert (np.abs(table["mean"] - covariance @ x.T @ data.y / 0.5) < error * sd).all()
    np.testing.assert_allclose(table["sd"], sd, rtol=error / np.sqrt(2))


@pytest.mark.parametrize("method", ["BayesB", "GBLUP"])
def test_the_seed_alone_decides_the_draws(method):
    one, two, other = (
        model(method).fit(300, seed=seed, cores=cores) for seed, cores in ((5, 1), (5, 2), (6, 2))
    )
    assert one.idata.identical(two.idata)
    assert not np.array_equal(pooled(one, "h2"), pooled(other, "h2"))
    unseeded = model(method).fit(50, chains=3)
    assert unseeded.idata.identical(model(method).fit(50, chains=3, seed=unseeded.seed).idata)
    assert len(np.unique(unseeded.idata["posterior"]["h2"][:, 0])) == 3


def assert_same_posterior(fit, other, unit=1.0):
    ours, theirs = (
        np.column_stack(
            [
                pooled(each, "h2"),
                each.idata["posterior"]["residual_variance"].values.ravel() / scale**2,
            ]
        )
        for each, scale in ((fit, 1), (other, unit))
    )
    error = np.hypot(ours.std(axis=0), theirs.std(axis=0)) / np.sqrt(400)
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 4.5 * error).all()
    ours, theirs = fit.breeding_values(), other.breeding_values().loc[FRAME.index] / unit
    assert (np.abs(ours["mean"] - theirs["mean"]) < 4.5 * ours["sd"] * np.sqrt(2 / 400)).all()


@pytest.mark.parametrize("method", METHODS)
def test_units_coding_and_order_change_nothing(method):
    fit = fitted(method)
    recoded = model(method, FRAME - 1).fit(seed=1)
    assert_same_posterior(fit, recoded)
    assert_same_posterior(
        fit, model(method, data=DATA.assign(y=1000 * DATA.y + 1e6)).fit(seed=1), 1000
    )
    assert_same_posterior(fit, model(method, 2 * FRAME[::-1], DATA[::-1]).fit(seed=1))


def test_the_scale_of_a_kinship_or_of_weights_changes_only_their_multiplier():
    def summary(kinship, weights):
        return (
            gs.Model(DATA, "y", [gs.Fixed("env"), gs.GBLUP(kinship)], weights=weights)
            .fit(seed=1)
            .summary()
        )

    plain, scaled = (
        summary(gs.kinship(FRAME), DATA.weight),
        summary(64 * gs.kinship(FRAME), 1e4 * DATA.weight),
    )
    factors = pd.Series(
        {"h2": 1, "gblup_variance": 1, "gblup_coefficient": 64, "residual_variance": 1e-4}
    )
    difference = (scaled["mean"] * factors - plain["mean"]).dropna()
    assert (
        difference.abs() < (4.5 * plain["sd"] * np.sqrt(2 / plain["ess_bulk"]))[difference.index]
    ).all()


def test_one_tiny_weight_is_like_leaving_the_record_out():
    first = DATA.index == 0
    without = model("GBLUP", data=DATA[~first]).fit(seed=1).summary().loc["residual_variance"]
    with pytest.warns(gs.BayesGSWarning, match="Small weights"):
        built = model("GBLUP", weights=DATA.weight.mask(first, 1e-8))
    # The record still counts one degree of freedom in about 60.
    assert (
        abs(built.fit(seed=1).summary().loc["residual_variance", "mean"] - without["mean"])
        < without["sd"] / 2
    )


def test_noise_is_not_reliably_predicted():
    frame = markers(400, 300)
    data = pd.DataFrame({"line": frame.index, "y": np.random.default_rng(1).standard_normal(400)})
    fit = gs.Model(data, "y", [gs.BayesC(frame)]).fit(seed=1)
    assert fit.breeding_values()["reliability"].mean() < 0.2


def test_unrelated_lines_stand_at_the_mean_of_an_uncentred_kinship():
    kinship = gs.kinship(FRAME.iloc[:28])
    fits = (
        gs.Model(DATA, "y", [gs.Fixed("env"), gs.GBLUP(matrix)], ungenotyped="independent").fit(
            seed=1
        )
        for matrix in (kinship, kinship + 20)
    )
    centred_values, shifted = (fit.breeding_values() for fit in fits)
    error = 4.5 * centred_values["sd"] * np.sqrt(2 / 400)
    assert (
        np.abs(centred_values[["mean", "sd"]] - shifted[["mean", "sd"]]).max(axis=1) < error
    ).all()


def test_reaching_the_cap_says_what_failed_and_what_to_try():
    with pytest.warns(gs.ConvergenceWarning, match=r"(?s)R-hat.*ESS.*max_draws"):
        fit = model("BayesB").fit(seed=1, max_draws=60)
    assert not fit.converged
    assert fit.check().draws == 60
    assert fit.check().shortfall.idxmax() in str(fit.check())
    assert not model("BayesB").fit(draws=1, tune=0, chains=1).converged


def test_fixed_parameters_stay_fixed_and_do_not_block_convergence():
    terms = [gs.Fixed("env"), gs.BayesC(FRAME, pi=1, sd=0.5)]
    fit = gs.Model(DATA, "y", terms, residual=gs.Residual(variance=0.7)).fit(seed=1)
    assert fit.converged
    for name, value in {"bayesc_pi": 1, "bayesc_variance": 0.25, "residual_variance": 0.7}.items():
        assert set(pooled(fit, name)) == {value}
    assert (fit.marker_effects()["pip"] == 1).all()


def test_the_screen_finds_a_stuck_variable():
    draws = np.random.default_rng(0).standard_normal((4, 400, 300))
    draws[2, :, 123] += 1
    assert slowest(draws)[0] == 123


@pytest.mark.parametrize("method", ["BayesB", "BRR"])
def test_a_memory_budget_thins_draws_but_not_summaries(method):
    built = model(method, markers(40, 400))
    whole, small = built.fit(1100, seed=1), built.fit(1100, seed=1, memory_mb=2)
    thinned = small.idata["posterior_thinned"].to_dataset()
    assert thinned.nbytes < 2e6 < whole.idata["posterior"].nbytes / 5
    assert set(thinned) == set(whole.idata["posterior"].data_vars)
    name = f"{method.lower()}_value"
    assert thinned[name].equals(whole.idata["posterior"][name].sel(draw=thinned.draw))
    pd.testing.assert_frame_equal(small.summary().iloc[:, :4], whole.summary().iloc[:, :4])
    pd.testing.assert_frame_equal(small.marker_effects(), whole.marker_effects())
    pd.testing.assert_frame_equal(
        small.breeding_values()[["mean", "sd"]], whole.breeding_values()[["mean", "sd"]]
    )
    pd.testing.assert_series_equal(small.predict()["mean"], whole.predict()["mean"])
    assert np.isfinite(arviz_stats.ess(small.idata)["h2"])


@pytest.mark.parametrize("memory_mb", [512, 2])
def test_pymcs_predictive_draws_use_our_posterior_even_when_markers_are_thinned(memory_mb):
    terms = [gs.Fixed("env"), gs.BayesB(markers(40, 400), variance=1)]
    built = gs.Model(DATA, "y", terms, residual=gs.Residual(sd=0.05))
    fit = built.fit(300, seed=1, memory_mb=memory_mb)
    assert ("posterior_thinned" in fit.idata.children) == (memory_mb == 2)
    options = {"progressbar": False, "compile_kwargs": {"mode": UNCOMPILED}}
    drawn = pm.sample_posterior_predictive(
        for_pymc(fit.idata), built.to_pymc(), random_seed=1, **options
    )
    mean = drawn["posterior_predictive"]["y"].mean(("chain", "draw"))
    np.testing.assert_allclose(mean, fit.predict()["mean"], atol=4.5 * 0.05 / np.sqrt(1200))


def test_thinning_while_the_chains_grow_keeps_the_right_draws():
    built = model("BayesB")
    whole, small = built.fit(seed=1), built.fit(seed=1, memory_mb=3)
    thinned = small.idata["posterior_thinned"].to_dataset()
    assert 500 < small.check().draws == whole.check().draws
    assert thinned["bayesb_effect"].equals(
        whole.idata["posterior"]["bayesb_effect"].sel(draw=thinned.draw)
    )


def test_predictions_add_up_the_terms_in_the_order_of_the_rows():
    fit = fitted("BayesC")
    rows = pd.DataFrame(
        {
            "line": ["L39", "L3", "L3"],
            "env": ["wet", "dry", "dry"],
            "block": ["a", "b", "new"],
            "age": 28.0,
            "weight": [1, 4, 1],
        },
        index=[9, 2, 2],
    )
    table = fit.predict(rows)
    assert list(table.columns) == ["line", "env", "mean", "sd", "lower", "upper"]
    assert table[["line", "env"]].to_dict("split") == rows[["line", "env"]].to_dict("split")
    blocks = list(fit.idata["posterior"]["env:block"].values)
    wet, slope = pooled(fit, "fixed_effect").T
    base = pooled(fit, "intercept") + slope * (28 - DATA.age.mean())
    values, block_values = pooled(fit, "bayesc_value").T, pooled(fit, "env:block_value").T
    terms = [
        wet + values[39] + block_values[blocks.index("wet:a")],
        values[3] + block_values[blocks.index("dry:b")],
        values[3],
    ]
    draws = base + np.array(terms)
    np.testing.assert_allclose(table["mean"], draws.mean(axis=1), atol=1e-5)
    variance = draws.var(axis=1) + np.array([0, 0, pooled(fit, "env:block_coefficient").mean()])
    np.testing.assert_allclose(table["sd"], np.sqrt(variance), rtol=0.06)
    variance += pooled(fit, "residual_variance").mean() / rows.weight.to_numpy()
    np.testing.assert_allclose(
        fit.predict(rows, interval="record")["sd"], np.sqrt(variance), rtol=0.06
    )


def test_intervals_for_new_records_cover_them():
    frame = markers(150, 40)
    data = records(frame, 900)
    hidden = data.index >= 400
    fit = model("GBLUP", frame, data.assign(y=data.y.mask(hidden))).fit(seed=1)
    table = fit.predict(interval="record")[hidden]
    covered = data.y[hidden].between(table["lower"], table["upper"]).sum()
    assert stats.binomtest(covered, 500, 0.95).pvalue > 1e-4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "cold"}, "no records at 'cold'"),
        ({"line": "L99"}, "knows nothing of 'L99'"),
        ({"age": np.nan}, "'age' is missing"),
    ],
)
def test_rows_that_cannot_be_predicted(change, message):
    with pytest.raises(gs.DataError, match=message):
        fitted("BayesC").predict(DATA.head(2).assign(**change))


def test_the_models_own_rows_get_nan_where_they_cannot_be_predicted():
    extra = pd.concat([DATA.head(2).assign(env="cold"), DATA.head(1).assign(age=np.nan)])
    fit = model("GBLUP", data=pd.concat([DATA, extra.assign(y=np.nan)])).fit(seed=1)
    with pytest.warns(gs.BayesGSWarning, match="rows are not predicted") as told:
        assert list(fit.predict()["mean"].isna()) == [False] * len(DATA) + [True] * 3
    assert len(told) == 2


def test_a_fit_of_one_environment_predicts_no_other():
    data = DATA.set_index("line")
    fit = gs.Model(data[data.env == "dry"], "y", [term("GBLUP", FRAME)]).fit(seed=1)
    assert list(fit.predict(data.drop(columns="env")).line) == list(DATA.line)
    with pytest.raises(gs.DataError, match="means of 'wet' are unknown"):
        fit.predict(data)


def test_fixed_effects_that_the_records_do_not_determine():
    data = DATA.assign(rep=DATA.index % 3, site=DATA.env)
    data = data[~((data.env == "wet") & (data.rep == 2))]
    fit = gs.Model(data, "y", [gs.Fixed("env * C(rep) + site")]).fit(seed=1)
    cells = data.groupby(["env", "rep"]).y.transform("mean")
    assert (np.abs(fit.predict()["mean"] - cells) < 4.5 * fit.predict()["sd"] / np.sqrt(2000)).all()
    for change in ({"rep": 2, "env": "wet", "site": "wet"}, {"rep": 7}):
        with pytest.raises(gs.DataError, match=r"unknown|7"):
            fit.predict(data.head(1).assign(**change))
    with pytest.raises(gs.ModelError, match="no additive term"):
        fit.breeding_values()


def test_ungenotyped_lines_are_not_predicted_unless_kept():
    frame, is_absent = FRAME.drop("L5"), DATA.line == "L5"
    assert (model("BayesC", frame).fit(seed=1).predict(DATA)["mean"].isna() == is_absent).all()
    kept = model("BayesC", frame, ungenotyped="independent").fit(seed=1)
    assert kept.predict(DATA)["mean"].notna().all()
    assert kept.breeding_values().loc["L5", "reliability"] > 0


def test_hybrids_take_the_sum_of_their_parents():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"female": rng.choice(FRAME.index[:15], 90), "male": rng.choice(FRAME.index[15:30], 90)}
    )
    data["y"] = FRAME.m0.fillna(1)[data.female].to_numpy() + rng.standard_normal(90)
    terms = [gs.GBLUP(gs.Genotypes(FRAME), on=parent, name=parent) for parent in ("female", "male")]
    fit = gs.Model(data, "y", terms).fit(seed=1)
    table = fit.breeding_values()
    parents = table.index.to_series().str.split(":", expand=True)
    summed = (
        fit.effects("female")["mean"][parents[0]].to_numpy()
        + fit.effects("male")["mean"][parents[1]].to_numpy()
    )
    np.testing.assert_allclose(table["mean"], summed - summed.mean(), atol=1e-5)
    with pytest.raises(gs.ModelError, match="'female', 'male'"):
        fit.marker_effects()


def test_nonadditive_terms_stay_out_of_breeding_values():
    dominance = gs.BRR((FRAME == 1).astype(int), name="dominance", role="nonadditive")
    fit = gs.Model(DATA, "y", [gs.Fixed("env"), term("GBLUP", FRAME), dominance]).fit(seed=1)
    assert np.ptp(fit.breeding_values()["mean"] - fit.effects("gblup")["mean"]) < 1e-5


def test_the_progress_bar_shows_in_a_terminal(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(
        "bayesgs.terminal.Console", lambda **_: Console(file=screen, force_terminal=True, width=100)
    )
    model("GBLUP").fit(100, progress=False)
    assert not screen.getvalue()
    model("GBLUP").fit(100)
    assert "100/100" in screen.getvalue()


def test_a_run_gives_up_early_only_if_the_cap_is_far_out_of_reach():
    settings = sampling.Settings(None, None, 4, 0, 1, False, 500_000, 1e6)

    def is_finished(draws, ess):
        table = pd.DataFrame({"ess_bulk": [ess], "ess_tail": [ess], "r_hat": [1.0]})
        return sampling._is_finished(sampling.Check(table, 4, draws), settings)

    assert is_finished(100_000, 20.0)
    assert not is_finished(100_000, 200.0)
    assert not is_finished(10_000, 1.0)
