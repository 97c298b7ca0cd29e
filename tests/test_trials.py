"""Several environments and traits: results follow their definitions, and slips are refused."""

import functools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgs as gs
from proofs.oracles import Z_LIMIT, estimate
from simulated import markers, network

pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")

FRAME = markers()
GENOTYPES, G, DATA = gs.Genotypes(FRAME), gs.kinship(FRAME), network(FRAME)
TRAITS, ENVS = ["y", "height"], ["1", "2", "3"]
PHENOTYPED = FRAME.index.isin(DATA.line)
CLIMATE = pd.DataFrame({"rain": [3, 5, 9, 4], "heat": [20, 31, 25, 22], "flat": 1}, [1, 2, 3, 9])
U = gs.Unstructured


def model(*terms, data=DATA, response="y", **options):
    return gs.Model(data, response, [gs.Fixed("env"), *terms], **options)


@functools.cache
def fitted(kind):
    built = {
        "gxe": lambda: gs.gxe_model(DATA, "y", GENOTYPES),
        "pooled": lambda: gs.multitrait_model(DATA, TRAITS, G),
        "unstructured": lambda: model(
            gs.GBLUP(G, by=[U("env"), U("trait")], name="g"), response=TRAITS
        ),
    }
    return built[kind]().fit(250, seed=1)


def pooled(draws):
    return draws.values.reshape(-1, *draws.shape[2:]).astype(float)


def among_phenotyped(values):
    return values - values[..., PHENOTYPED].mean(axis=-1, keepdims=True)


def test_results_of_the_interaction_model_follow_their_definitions():
    fit = fitted("gxe")
    posterior = fit.idata["posterior"]
    g, gxe = pooled(posterior["g_value"]), pooled(posterior["gxe_value"].sel(env=ENVS))
    noise, by_env = pooled(posterior["residual_variance"]), among_phenotyped(g[:, None] + gxe)
    overall = by_env.mean(axis=1)
    np.testing.assert_allclose(fit.breeding_values()["mean"], overall.mean(axis=0), atol=1e-5)
    table = fit.breeding_values(by="env")
    assert table.index.names == ["line", "env"]
    for column, wanted in {"mean": by_env.mean(axis=0), "sd": by_env.std(axis=0)}.items():
        found = table[column].unstack().loc[FRAME.index, ENVS]
        np.testing.assert_allclose(found, wanted.T, atol=1e-5)

    def variance(values):
        return values[..., PHENOTYPED].var(axis=-1)

    genetic, interaction = variance(overall), variance(by_env - overall[:, None]).mean(axis=1)
    per_line = np.mean(1 / DATA.groupby("line").size())
    main, each = np.maximum(genetic - interaction / 2, 0), interaction * 3 / 2
    for kind, h2 in {
        "plot": genetic / (genetic + interaction + noise),
        "entry_mean": main / (main + per_line * (each + noise)),
    }.items():
        assert fit.heritability(kind).loc["y", "mean"] == pytest.approx(h2.mean(), 1e-4)
    within = variance(by_env) / (variance(by_env) + noise[:, None])
    found = fit.heritability(by="env")["mean"].droplevel("trait")[ENVS]
    np.testing.assert_allclose(found, within.mean(axis=0), 1e-4)

    parts = np.column_stack([variance(g), variance(gxe).mean(axis=1), noise])
    shares = fit.variance_shares().loc[["g", "gxe", "residual"]]
    np.testing.assert_allclose(shares["variance_mean"], parts.mean(axis=0), 1e-4)
    np.testing.assert_allclose(shares["mean"], (parts.T / parts.sum(axis=1)).mean(axis=1), 1e-4)
    main, crossed = (pooled(posterior[f"{name}_coefficient"]) for name in ("g", "gxe"))
    np.testing.assert_allclose(fit.genetic_correlations()["mean"], np.mean(main / (main + crossed)))
    classical = np.mean(main / (main + crossed + noise))
    assert fit.heritability("component").loc["y", "mean"] == pytest.approx(classical)


def test_marker_effects_add_up_to_the_main_effect():
    fit = fitted("gxe")
    values = (FRAME - FRAME.mean()) @ fit.marker_effects()["mean"]
    np.testing.assert_allclose(values, fit.effects("g")["mean"], atol=1e-4)


def test_several_traits_gain_a_level_everywhere():
    fit = fitted("unstructured")
    posterior = fit.idata["posterior"]
    assert posterior["h2"].dims[2:] == ("trait",)
    assert posterior["g_variance"].dims[2:] == posterior["residual_variance"].dims[2:]
    assert posterior["g_value"].dims[2:] == ("env", "trait", "line")
    assert fit.breeding_values(by="env").index.names == ["line", "env", "trait"]
    assert list(fit.heritability().index) == TRAITS
    assert fit.variance_shares()["mean"].groupby("trait").sum().tolist() == pytest.approx([1, 1])
    assert fit.effects("fixed").index.names == ["coefficient", "trait"]
    assert (
        "g_env_correlation[1, 2]" in fit.summary().index
        or "g_env_correlation[2, 1]" in fit.summary().index
    )

    sds = np.sqrt(pooled(posterior["g_variance"]))
    between_envs = np.einsum("dea,def,dfb->dab", sds, pooled(posterior["g_env_correlation"]), sds)
    covariance = between_envs * pooled(posterior["g_trait_correlation"])
    wanted = covariance[:, 0, 1] / np.sqrt(covariance[:, 0, 0] * covariance[:, 1, 1])
    found = fit.genetic_correlations().loc[("y", "height"), "mean"]
    assert found == pytest.approx(wanted.mean(), 1e-5)
    assert found < 0
    assert len(fit.genetic_correlations("env")) == 2 * 3
    assert len(fit.genetic_correlations(["env", "trait"])) == 6 * 5 / 2


def test_rows_are_predicted_for_each_trait_or_for_their_own():
    fit = fitted("pooled")
    rows = pd.DataFrame({"line": ["L39", "L3"], "env": [2, 1]}, index=[7, 7])
    both = fit.predict(rows)
    assert list(both.columns) == ["line", "env", "trait", "mean", "sd", "lower", "upper"]
    assert both.trait.tolist() == TRAITS * 2
    own = fit.predict(rows.assign(Trait=["HEIGHT", "y"]))
    np.testing.assert_allclose(own["mean"], both["mean"].iloc[[1, 2]])
    at = fit.idata["posterior"].to_dataset().sel(line="L3", env="1", trait="y")
    draws = pooled(at["intercept"] + at["gxt_value"] + at["gxext_value"])
    assert own.iloc[1][["mean", "sd"]].tolist() == pytest.approx(
        [draws.mean(), draws.std(ddof=1)], 1e-4
    )
    wider = fit.predict(pd.concat([rows] * 100), interval="record")
    added = (wider["sd"] ** 2).groupby(wider.trait).mean() - (both["sd"] ** 2).groupby(
        both.trait
    ).mean()
    noise = fit.idata["posterior"]["residual_variance"].mean(("chain", "draw")).to_series()
    np.testing.assert_allclose(added[TRAITS], noise[TRAITS], Z_LIMIT * np.sqrt(4 / 200_000))
    assert fit.heritability()["pooled"].all()
    assert "pooled over traits" in str(fit)


@pytest.mark.parametrize("kind", ["pooled", "unstructured"])
def test_a_traits_units_change_nothing_else(kind):
    fit = fitted(kind)
    data = DATA.assign(height=DATA.height / 1024)  # a power of two, so that rounding is the same
    residual = gs.Residual(by="trait") if kind == "pooled" else None
    other = gs.Model(data, TRAITS, fit.model.terms, residual=residual).fit(250, seed=1)
    for name in ("h2", "intercept", "residual_variance"):
        for trait, factor in {
            "y": 1,
            "height": 1024 ** {"h2": 0, "intercept": 1}.get(name, 2),
        }.items():
            (a, a_error), (b, b_error) = (
                estimate(x.values.reshape(4, 250, -1)[..., 0])
                for x in (
                    fit.idata["posterior"][name].sel(trait=trait),
                    other.idata["posterior"][name].sel(trait=trait) * factor,
                )
            )
            assert abs(a - b) < Z_LIMIT * np.hypot(a_error, b_error)


@pytest.mark.parametrize(("factor", "repeats"), [("env", 1), ("trait", 1), ("trait", 2)])
def test_a_missing_record_borrows_from_the_residuals_that_it_covaries_with(factor, repeats):
    data = network(FRAME, kept=1, repeats=repeats).assign(w=lambda x: 1 + x.index % 3)
    target = data.loc[[1]].assign(trait="y")
    data.loc[1, "y"] = np.nan
    residual = gs.Residual(by=U(factor))
    fit = model(
        gs.GBLUP(G, by="env", name="g"), data=data, response=TRAITS, weights="w", residual=residual
    ).fit(500, 50, seed=1)
    posterior = fit.idata["posterior"].to_dataset().sel(line="L0")

    def fitted_at(row, trait):
        effects = posterior[f"fixed[{trait}]_effect"].values[..., row.env - 2] * (row.env > 1)
        return pooled(
            (posterior["intercept"] + posterior["g_value"].sel(env=str(row.env))).sel(trait=trait)
            + effects
        )

    cells = [(1, "y"), (1, "height")] if factor == "trait" else [(1, "y"), (0, "y"), (2, "y")]
    rows = [(data.loc[row], trait) for row, trait in cells]
    levels = [trait if factor == "trait" else str(row.env) for row, trait in rows]
    variances = posterior["residual_variance"]
    variances = (
        variances.sel(trait=levels) if factor == "trait" else variances.sel(trait="y", env=levels)
    )
    sds = np.sqrt(pooled(variances) / [row.w for row, _ in rows])
    covariance = (
        pooled(posterior["residual_correlation"].sel({factor: levels, f"{factor}_bis": levels}))
        * sds[:, None]
        * sds[..., None]
    )
    slopes = np.linalg.solve(covariance[:, 1:, 1:], covariance[:, 1:, :1])[..., 0]
    errors = np.column_stack([row[trait] - fitted_at(row, trait) for row, trait in rows[1:]])
    draws = fitted_at(*rows[0]) + np.sum(slopes * errors, axis=1)
    found = fit.predict(target).iloc[0]
    assert [found["mean"], found["sd"]] == pytest.approx([draws.mean(), draws.std(ddof=1)], 1e-4)
    assert fit.predict().query("trait == 'y'").loc[1, "mean"] == pytest.approx(draws.mean(), 1e-4)
    noise = covariance[:, 0, 0] - np.sum(slopes * covariance[:, 1:, 0], axis=1)
    records = fit.predict(pd.concat([target] * 100), interval="record")
    assert np.mean(records["sd"] ** 2) == pytest.approx(
        draws.var() + noise.mean(), Z_LIMIT * np.sqrt(4 / 200_000)
    )


def test_cores_change_no_draw():
    built = model(gs.GBLUP(G, by=gs.FactorAnalytic("env", 1)), gs.Random("env:block"))
    one, two = (built.fit(20, 20, seed=3, cores=cores).idata["posterior"] for cores in (1, 2))
    assert one.equals(two)


def test_untested_environments_follow_their_covariates_or_the_prior():
    norms = gs.Covariates("env", CLIMATE)
    standardised = (CLIMATE - CLIMATE.mean()).iloc[:, :2] / CLIMATE.std(ddof=0).iloc[:2]
    np.testing.assert_allclose(norms.matrix, standardised @ standardised.T / 2)
    terms = [gs.Random("env"), gs.GBLUP(G, name="g"), gs.GBLUP(G, by=norms, name="norm")]
    fit = gs.Model(DATA, "y", [*terms, gs.GBLUP(G, by="env", name="gxe")]).fit(500, seed=1)
    norm = fit.effects("norm")["mean"].unstack()
    slopes = np.linalg.lstsq(standardised[:3], norm[ENVS].T)[0]
    np.testing.assert_allclose(norm["9"], standardised.loc[9] @ slopes, atol=1e-4)
    predicted = fit.predict(pd.DataFrame({"line": FRAME.index, "env": 9})).set_index("line")
    values = fit.breeding_values(by="env").xs("9", level="env")
    np.testing.assert_allclose(
        among_phenotyped(predicted["mean"].values), values["mean"], atol=1e-4
    )

    posterior = fit.idata["posterior"].to_dataset()
    sd = np.sqrt(pooled(posterior["gxe_coefficient"]) * G.iloc[0, 0])
    fresh = (
        pooled(
            posterior["gxe_value"].isel(line=0, drop=True).sortby(posterior["gxe_value"].dims[2])
        )[:, -1]
        / sd
    )
    assert abs(fresh.mean()) < Z_LIMIT / np.sqrt(2000) > abs(fresh.var() - 1) / np.sqrt(2)
    with pytest.raises(gs.DataError, match="no covariance for 'new'"):
        fit.predict(pd.DataFrame({"line": ["L1"], "env": "new"}))


def test_a_new_environment_of_a_bare_factor_is_drawn_from_the_prior():
    terms = [
        gs.Random("env", sd=1e-3),
        gs.GBLUP(G, by="env", variance=2),
        gs.Random("line", by="env", sd=3),
    ]
    fit = gs.Model(DATA, "y", terms).fit(1000, 20, seed=1)
    table, summary = fit.predict(pd.DataFrame({"line": FRAME.index, "env": "new"})), fit.summary()
    prior = (
        summary["mean"]["gblup_env_coefficient"] * np.diag(G)
        + summary["mean"]["line_env_coefficient"]
    )
    np.testing.assert_allclose(table["mean"], summary["mean"]["intercept"], atol=1e-5)
    wanted = prior + summary["sd"]["intercept"] ** 2
    np.testing.assert_allclose(table["sd"] ** 2, wanted, Z_LIMIT * np.sqrt(2 / 4000))


def test_a_trait_absent_from_an_environment_is_ranked_there_at_a_stated_level():
    data = DATA.assign(y=DATA.y.mask(DATA.env == 3))
    fit = model(gs.GBLUP(G, by=["env", U("trait")]), data=data, response=TRAITS).fit(200, seed=1)
    rows = DATA[DATA.env == 3].assign(trait="y")
    with pytest.warns(gs.BayesGSWarning, match="no records of 'y'"):
        predicted = fit.predict(rows)
    assert predicted["mean"].corr(rows.y) > 0.3
    means = data.groupby("env").y.mean()
    assert predicted["mean"].mean() == pytest.approx(means.mean(), abs=0.4)
    assert (predicted["sd"] > means.std()).all()
    assert ("3", "y") not in fit.heritability(by="env").index


def test_confounded_variances_are_reported_as_their_sum():
    with pytest.warns(gs.BayesGSWarning, match="cannot tell 'gxe' from the residual"):
        fit = gs.gxe_model(DATA, "y", None).fit(seed=1)
    assert fit.converged
    posterior = fit.idata["posterior"]
    total = posterior["gxe_coefficient"] + posterior["residual_variance"]
    np.testing.assert_allclose(posterior["gxe+residual_variance"], total)
    assert total.std() < posterior["residual_variance"].std()
    assert list(fit.variance_shares().index) == ["g", "gxe+residual"]
    identity = pd.DataFrame(np.eye(len(G)), G.index, G.index)
    tenfold = gs.gxe_model(DATA, "y", 10 * identity).fit(20, 20, seed=1).idata["posterior"]
    total = 10 * tenfold["gxe_coefficient"] + tenfold["residual_variance"]
    np.testing.assert_allclose(tenfold["gxe+residual_variance"], total)
    assert "cannot tell" in model(gs.Random("line:env")).notes[0]
    nearly = pd.concat([DATA, DATA[:1].assign(y=DATA.y[0] + 1)]).assign(
        w=np.r_[1.2, np.ones(len(DATA))]
    )
    assert gs.gxe_model(nearly, "y", None, weights="w").fit(seed=1, max_draws=4000).converged
    assert "cannot tell" in gs.gxe_model(nearly, "y", None, weights="w").notes[0]
    assert not gs.gxe_model(network(FRAME, repeats=2), "y", None).notes


@pytest.mark.parametrize(
    ("repeats", "options", "residual", "added"),
    [
        (1, {}, "by Unstructured('env')", False),
        (2, {}, "by Diagonal('env')", True),
        (1, {"weights": "height"}, "with one variance", True),
        (1, {"residual": gs.Residual()}, "with one variance", False),
    ],
)
def test_estimated_correlations_bring_a_nongenomic_match(repeats, options, residual, added):
    built = model(gs.GBLUP(G, by=U("env")), data=network(FRAME, repeats=repeats), **options)
    assert f"residual: normal, {residual}" in str(built)
    assert ("gblup_env_nongenomic" in built.equation) == added


def test_priors_go_by_trait_and_marker_terms_are_per_trait():
    terms = gs.BayesC(GENOTYPES, pi={"Y": 0.2}), gs.Random("env:block", sd={"y": 0.5, "height": 7})
    residual = gs.Residual(by=U("trait"), sd={"height": pm.Uniform.dist(1, 30)})
    fit = model(*terms, response=TRAITS, residual=residual).fit(100, seed=1)
    table = fit.summary()
    assert table.loc["bayesc_pi[y]", "sd"] < 1e-12 < table.loc["bayesc_pi[height]", "sd"]
    assert table.loc["env:block_variance[height]", "mean"] == 49
    assert table.loc["residual_variance[height]", "upper"] < 900
    assert fit.marker_effects().index.names[1] == "trait"
    assert fit.effects("env:block").shape == (2 * 9, 4)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from(["env", gs.Diagonal("env"), U("env")]))
def test_any_pattern_of_cells_gives_finite_results(seed, structure):
    rng = np.random.default_rng(seed)
    data = network(FRAME, 4, kept=rng.uniform(0.3, 1), repeats=2, seed=seed).sample(
        frac=0.7, random_state=seed
    )
    data[TRAITS] = data[TRAITS].mask(rng.random((len(data), 2)) < 0.2)
    before = data.copy()
    fit = model(gs.GBLUP(G, by=structure), data=data, response=TRAITS).fit(10, 10, 2, seed)
    for table in (fit.breeding_values(by="env"), fit.heritability("entry_mean"), fit.predict()):
        assert np.isfinite(table[["mean", "sd"]]).all(axis=None)
    pd.testing.assert_frame_equal(data, before)


def test_correlations_that_the_model_fixes_are_not_passed_off_as_estimates():
    with pytest.warns(gs.BayesGSWarning, match="fixes them at 0"):
        assert fitted("pooled").genetic_correlations().isna().all(axis=None)
    fit = model(gs.GBLUP(G), gs.GBLUP(G, by=["env", U("trait")]), response=TRAITS).fit(9, 9)
    with pytest.warns(gs.BayesGSWarning, match="'gblup' for independent between traits"):
        fit.genetic_correlations()


def test_covariates_are_matched_by_label_whatever_else_the_table_holds():
    wanted, table = gs.Covariates("env", CLIMATE).matrix, CLIMATE.reset_index(names="Env")
    saved = table.reset_index(names="Unnamed: 0").assign(remarks="fine", blank=np.nan)
    pd.testing.assert_frame_equal(gs.Covariates("env", saved).matrix, wanted)
    with pytest.raises(gs.DataError, match="no column 'site'"):
        gs.Covariates("site", table)
    assert "Add a main effect" in model(gs.GBLUP(G, by=gs.Covariates("env", table[:3]))).notes[0]


_SINGULAR = gs.Covariates("env", CLIMATE[["rain"]])
REFUSED = {
    "BayesB takes no by=": lambda: gs.BayesB(GENOTYPES, by="env"),
    "Add Fixed('block')": lambda: model(gs.GBLUP(G, by="block")),
    "'heat' is missing for '9'": lambda: gs.Covariates("env", CLIMATE.replace(22, -999)),
    "no column 'site'": lambda: model(gs.GBLUP(G, by="site")),
    "names a column twice": lambda: model(gs.GBLUP(G, by=["env", U("env")])),
    "for each 'line' without by": lambda: model(gs.GBLUP(G, by="line")),
    "by= takes a column's name": lambda: gs.GBLUP(G, by=gs.Diagonal),
    "only if the response is a list": lambda: model(gs.GBLUP(G, by=U("trait"))),
    "more levels than factors": lambda: model(gs.GBLUP(G, by=gs.FactorAnalytic("env", 3))),
    "rank must be": lambda: gs.FactorAnalytic("env", 0),
    "lacks the levels '3'": lambda: model(gs.GBLUP(G, by=gs.Covariates("env", CLIMATE[:2]))),
    "indefinite": lambda: model(
        gs.GBLUP(G, by=gs.Known("env", pd.DataFrame(1 - np.eye(3), ENVS, ENVS)))
    ),
    "'rain' is missing for '2'": lambda: gs.Covariates("env", CLIMATE.mask(CLIMATE == 5)),
    "cannot be the residual's": lambda: model(residual=gs.Residual(by=_SINGULAR)),
    "name='own_mean'": lambda: gs.Model(DATA, "y", [gs.Random("env", _SINGULAR.matrix)]),
    "several records": lambda: model(
        data=network(FRAME, repeats=2), residual=gs.Residual(by=U("env"))
    ),
    "each trait once": lambda: model(response=["y", "Y"]),
    "have a column 'trait'": lambda: model(data=DATA.assign(trait=1), response=TRAITS),
    "but the traits are": lambda: model(gs.GBLUP(G, sd={"weight": 1}), response=TRAITS),
    "cannot be a dict": lambda: model(gs.GBLUP(G, by="trait", sd={"y": 1}), response=TRAITS),
    "one environment": lambda: gs.gxe_model(DATA[DATA.env == 1], "y", G),
    "no term gives each its own mean": lambda: gs.Model(DATA, TRAITS, [gs.GBLUP(G, by="env")]),
    "over the limit of 1,500": lambda: model(
        gs.GBLUP(G, by=U("plot")), data=DATA.assign(plot=range(len(DATA)))
    ),
    "slope cannot take by": lambda: gs.Random("line", slope="height", by="env"),
    "no factor 'block'": lambda: fitted("gxe").breeding_values(by="block"),
    "two or more levels": lambda: (
        model(gs.GBLUP(G), data=DATA[DATA.env == 1]).fit(9).genetic_correlations()
    ),
    "has 'weight'": lambda: fitted("pooled").predict(DATA.assign(trait="weight")),
}


@pytest.mark.parametrize("message", REFUSED)
def test_slips_are_refused_by_name(message):
    with pytest.raises(gs.BayesGSError) as caught:
        REFUSED[message]()
    assert message in str(caught.value)


@pytest.mark.parametrize("rain", [[10, 10, -999], [-60, 40, -99], [10, 12, 9999]])
def test_a_missing_code_is_no_environments_covariate(rain):
    with pytest.raises(gs.DataError, match="missing for 'c'"):
        gs.Covariates("env", pd.DataFrame({"env": [*"abc"], "rain": rain}))
