"""Priors, convergence, heritability and model checks."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgs as gs
from bayesgs.checking import pointwise
from simulated import markers, network, records, term

FRAME = markers(60, 80)
DATA = records(FRAME, 150)
pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.ConvergenceWarning")


def model(*terms, data=DATA, **options):
    return gs.Model(data, "y", [gs.Fixed("env + age"), *terms], weights="weight", **options)


@pytest.fixture(scope="module")
def fit():
    own = gs.Random("line", role="nonadditive")
    return model(term("BayesC", FRAME), own, gs.Random("env:block")).fit(seed=1)


def test_the_prior_predictive_has_the_distribution_that_the_priors_imply():
    markers = term("BayesC", FRAME, variance=pm.Gamma.dist(2, 1), pi=pm.Beta.dist(1, 9))
    residual = gs.Residual(variance=pm.Gamma.dist(3, 1))
    prior = gs.Model(DATA, "y", [gs.Fixed("env"), markers], residual=residual).prior_predictive(
        seed=1
    )
    assert stats.kstest(prior.draws["h2"], stats.beta(2, 3).cdf).pvalue > 0.001
    qtl = stats.betabinom(80, 1, 9)
    assert abs(prior.draws["bayesc_qtl"].mean() - qtl.mean()) < 4.5 * qtl.std() / np.sqrt(4000)
    assert prior.summary().loc["h2", "median"] == pytest.approx(stats.beta.median(2, 3), abs=0.02)


def test_a_relative_prior_is_drawn_as_pymc_draws_it():
    own = model(term("BayesC", FRAME), priors="bglr")
    declared = pm.draw(own.to_pymc()["bayesc_variance"], 2000, random_seed=1, mode="FAST_COMPILE")
    assert (
        stats.ks_2samp(own.prior_predictive(seed=1).draws["bayesc_variance"], declared).pvalue
        > 0.001
    )


def test_sensitivity_flags_the_bglr_prior_on_noise_and_not_a_weak_one_on_signal():
    frame = markers(300, 400)
    noise = pd.DataFrame({"line": frame.index, "y": np.random.default_rng(1).normal(size=300)})
    found = gs.Model(noise, "y", [term("GBLUP", frame)], priors="bglr").fit(seed=1).sensitivity()
    assert ("h2", "gblup_variance") in found.flagged.index
    assert "h2: on gblup_variance" in str(found)
    clear = model(term("GBLUP", FRAME), data=records(FRAME, 600)).fit(seed=1).sensitivity()
    assert clear.flagged.empty
    assert "No conclusion" in str(clear)


def test_sensitivity_sees_a_fixed_effect_prior_that_the_data_dispute():
    terms = [gs.Fixed("env", prior=pm.Normal.dist(0, 0.1)), term("GBLUP", FRAME)]
    assert gs.Model(DATA, "y", terms).fit(seed=1).sensitivity().flagged.index[0][1] == "env_effect"


def test_a_short_run_is_flagged_and_extending_it_keeps_its_draws():
    short = model(term("BayesB", FRAME)).fit(40, seed=1)
    first = short.idata["posterior"]["h2"].values
    assert not short.check()
    assert "fit.extend()" in str(short.check())
    assert short.extend(24).check().draws == 64
    assert short.extend() is short
    assert short.converged
    np.testing.assert_array_equal(short.idata["posterior"]["h2"][:, :40], first)
    values = short.idata["posterior"]["bayesb_effect"].mean(("chain", "draw"))
    np.testing.assert_allclose(short.marker_effects()["mean"], values, atol=1e-5)


def test_a_fit_from_another_process_extends_with_new_draws():
    moved = pickle.loads(pickle.dumps(model(term("GBLUP", FRAME)).fit(100, seed=1)))
    h2 = moved.extend(100).idata["posterior"]["h2"].values
    assert len(np.unique(h2)) == 800


def test_markers_are_judged_on_request(fit):
    assert fit.check().markers is None
    check = fit.check(markers=True)
    assert check.markers.index[0].startswith("bayesc_effect[m")
    assert check.markers["r_hat"].max() > 1
    short = model(term("BayesC", FRAME)).fit(12, seed=1).check(markers=True)
    assert "The stored draws of 'bayesc_effect[" in str(short)


def test_heritability_of_any_terms_is_the_stated_ratio(fit):
    posterior, lines = fit.idata["posterior"], DATA.line.unique()
    genomic, own = (posterior[f"{name}_value"] for name in ("bayesc", "line"))
    summed = sum(x.sel({x.dims[2]: lines}).values for x in (genomic, own)).var(axis=2)
    residual = posterior["residual_variance"].values * np.mean(1 / DATA.weight)
    table = fit.heritability(terms=["bayesc", "line"], denominator=[])
    assert table["mean"].item() == pytest.approx(np.mean(summed / (summed + residual)), 1e-4)
    assert table["definition"].item() == "var(bayesc + line) among lines, per plot"
    assert table["denominator"].item() == "bayesc + line + residual"
    assert fit.heritability()["denominator"].item() == "bayesc + line + env:block + residual"
    for kind in ("plot", "entry_mean", "component"):
        pd.testing.assert_frame_equal(
            fit.heritability(kind, terms="bayesc"), fit.heritability(kind), rtol=1e-4
        )
    with pytest.raises(gs.ModelError, match="variance_shares"):
        fit.heritability(terms="env:block")
    with pytest.raises(gs.ModelError, match="no random term 'dominance'"):
        fit.heritability(terms="dominance")


def test_variance_shares_of_groups_of_terms_add_up(fit):
    every, grouped = fit.variance_shares(), fit.variance_shares(terms=[["bayesc", "line"]])
    assert list(grouped.index) == ["bayesc+line", "residual"]
    assert grouped["mean"].sum() == pytest.approx(1)
    assert grouped["variance_mean"].iloc[0] == pytest.approx(every["variance_mean"][:2].sum(), 1e-5)
    assert set(grouped["denominator"]) == {"bayesc + line + residual"}


@pytest.mark.filterwarnings("ignore:Rows")
def test_posterior_predictive_checks_pass_the_true_model_and_name_what_is_wrong(fit):
    assert fit.posterior_predictive().flagged.empty
    rng, wet = np.random.default_rng(1), DATA.env == "wet"
    for y, statistic in (
        (DATA.y + 9 * (DATA.index == 5) / DATA.weight**0.5, "largest residual"),
        (DATA.y + wet * rng.normal(0, 3, 150), "spread by env"),
        (np.exp(DATA.y / 2), "spread against mean"),
        (DATA.y + rng.exponential(2, 150) ** 1.5, "skewness"),
    ):
        checks = (
            model(term("GBLUP", FRAME), data=DATA.assign(y=y)).fit(seed=1).posterior_predictive()
        )
        assert ("y", statistic) in checks.flagged.index


def test_replicates_of_several_traits_have_their_residual_correlation():
    data, by = network(FRAME), gs.Unstructured("trait")
    data["height"] = 3 * data.y + np.random.default_rng(0).normal(size=len(data))
    fit = gs.Model(data, ["y", "height"], [gs.Fixed("env")], residual=gs.Residual(by=by)).fit(
        seed=1
    )
    drawn = fit.posterior_predictive().idata["posterior_predictive"]["response"].values
    correlation = fit.idata["posterior"]["residual_correlation"].values[..., 0, 1].mean()
    found = np.corrcoef(drawn[..., 0].ravel(), drawn[..., len(data)].ravel())[0, 1]
    assert found == pytest.approx(correlation, abs=0.04)


@pytest.mark.filterwarnings("ignore:.*Pareto k")
def test_compare_ranks_models_and_shows_pareto_k(fit):
    fits = {"none": model().fit(seed=1), "markers": fit}
    table = gs.compare(fits)
    assert list(table.index) == ["markers", "none"]
    assert table["elpd_diff"].iloc[1] < -2 * table["dse"].iloc[1] < 0
    assert table["integrated"].tolist() == ["bayesc, line, env:block", ""]
    assert table["elpd"].iloc[0] == pytest.approx(fit.loo().elpd)
    assert table["worst_k"].max() < 1
    with pytest.raises(gs.ModelError, match="different records"):
        gs.compare({"a": fit, "b": model(data=DATA[1:]).fit(seed=1)})


def test_the_spectral_and_dense_densities_are_equal():
    store = model(term("GBLUP", FRAME)).fit(25, seed=1)._store
    effects = store.assembly.effects
    dense = [*pointwise._dense(store, 1, effects, pointwise._left(store, 1, effects))]
    np.testing.assert_allclose(
        pointwise.pointwise(store, None).log_density.reshape(100, -1), dense, 1e-6
    )


def test_a_record_that_alone_sets_a_fixed_effect_is_not_scored():
    data = DATA.assign(env=DATA.env.mask(DATA.index == 3, "lone"))
    with pytest.warns(gs.BayesGSWarning, match="1 records alone"):
        estimate = model(term("GBLUP", FRAME), data=data).fit(seed=1).loo()
    assert 3 not in estimate.elpd_i["record"]
    assert np.isfinite(estimate.elpd)


def test_unusual_priors_print_or_are_refused():
    truncated = pm.Truncated.dist(pm.Gamma.dist(2, 1), upper=2)
    assert "Gamma(2, scale=1) truncated from -inf to 2" in str(
        model(term("GBLUP", FRAME, sd=truncated))
    )
    mixture = pm.Mixture.dist([0.5, 0.5], [pm.HalfNormal.dist(1), pm.Gamma.dist(3, 1)])
    assert "gblup_sd ~ " in str(model(term("GBLUP", FRAME, sd=mixture)))
    with pytest.raises(gs.ModelError, match="single points"):
        model(term("GBLUP", FRAME, sd=pm.Censored.dist(pm.HalfNormal.dist(1), None, 0.2)))
    with pytest.raises(gs.ModelError, match="improper"):
        model(term("GBLUP", FRAME, sd=pm.HalfFlat.dist())).prior_predictive()


def test_leave_one_out_at_fixed_variances_is_exact():
    own = model(term("GBLUP", FRAME, variance=0.5), residual=gs.Residual(variance=1))
    assert own.fit(50, seed=1).loo().elpd == pytest.approx(own.fit(50, seed=2).loo().elpd)
