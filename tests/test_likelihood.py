"""REML, and the terms that choose their kernel by it, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.cluster import hierarchy

import bayesgs as gs
from proofs.oracles import Z_LIMIT
from simulated import centred, markers, network, records

pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")

FRAME = markers(50, 70, missing=0.05)
GENOTYPES, DATA = gs.Genotypes(FRAME), records(FRAME, 90)
G = (lambda x: x @ x.T / 30)(centred(FRAME))
FIXED = np.column_stack([np.ones(len(DATA)), DATA.env == "wet", DATA.age])
NOISE = np.diag(1 / DATA.weight)


def model(*terms, **options):
    return gs.Model(DATA, "y", [gs.Fixed("env + age"), *terms], weights="weight", **options)


def projector(covariance, fixed):
    inverse = np.linalg.inv(covariance)
    return inverse - inverse @ fixed @ np.linalg.solve(fixed.T @ inverse @ fixed, fixed.T @ inverse)


def log_likelihood(covariance, y, fixed):
    """That of orthonormal contrasts, which is the same up to a constant for any choice of them."""
    contrasts = np.linalg.svd(fixed)[0][:, fixed.shape[1] :]
    inner, left = contrasts.T @ covariance @ contrasts, contrasts.T @ y
    return -(np.linalg.slogdet(inner)[1] + left @ np.linalg.solve(inner, left)) / 2


def maximum(kernels):
    def fall(x):
        return -log_likelihood(np.tensordot(np.exp(x), kernels, 1), DATA.y.to_numpy(), FIXED)

    found = optimize.minimize(
        fall, np.zeros(len(kernels)), method="Nelder-Mead", tol=1e-7, options={"maxiter": 3000}
    )
    return np.exp(found.x), -found.fun


def among_records(kinship, data=DATA):
    return kinship.loc[data.line, data.line].to_numpy()


@pytest.mark.parametrize("blocks", [False, True])
def test_reml_has_the_dense_maximum_and_its_predictions(blocks):
    labels = (DATA.env + DATA.block).to_numpy()
    kernels = [NOISE, among_records(G), *[labels[:, None] == labels] * blocks]
    variances, _ = maximum(np.array(kernels, float))
    fit = model(gs.GBLUP(G), *[gs.Random("env:block")] * blocks).fit_reml()
    names = ["residual_variance", "gblup_coefficient", "env:block_coefficient"][: len(kernels)]
    assert fit.converged
    np.testing.assert_allclose(fit.summary()["mean"][names], variances, 2e-3)

    weights = projector(np.tensordot(variances, np.array(kernels, float), 1), FIXED)
    with_records = variances[1] * G[DATA.line].to_numpy()
    table = fit.effects("gblup")
    np.testing.assert_allclose(table["mean"], with_records @ weights @ DATA.y, atol=2e-3)
    errors = np.diag(variances[1] * G.to_numpy() - with_records @ weights @ with_records.T)
    np.testing.assert_allclose(table["sd"] ** 2, errors, Z_LIMIT * np.sqrt(2 / 1000))
    fitted = DATA.y - variances[0] * NOISE @ weights @ DATA.y
    np.testing.assert_allclose(fit.predict()["mean"], fitted, atol=2e-3)
    assert fit.heritability()[["sd", "lower", "upper"]].isna().all(axis=None)


def test_both_routes_give_one_likelihood_and_marker_effects_add_up():
    fit = model(gs.BRR(GENOTYPES)).fit_reml()
    residual = gs.Residual(variance=fit.summary()["mean"]["residual_variance"])
    other = model(gs.GBLUP(GENOTYPES), residual=residual).fit_reml()
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-5)
    for each, name in ((fit, "brr"), (other, "gblup")):
        values = centred(FRAME) @ each.marker_effects()["mean"]
        np.testing.assert_allclose(values, each.effects(name)["mean"], atol=1e-4)


def test_reml_finds_unstructured_covariances_between_traits():
    data = network(FRAME, 1, kept=1, repeats=3)
    data.loc[::7, "height"] = np.nan
    both = gs.Unstructured("trait")
    fit = gs.Model(
        data, ["y", "height"], [gs.GBLUP(G, by=both, name="g")], residual=gs.Residual(by=both)
    ).fit_reml()
    long = data.reset_index().melt(["index", "line"], ["y", "height"]).dropna()
    trait, row, found = (
        pd.factorize(long.variable)[0],
        long["index"].to_numpy(),
        fit.summary()["mean"],
    )
    names = ["g_coefficient[y]", "g_coefficient[height]", "g_correlation[y, height]"]
    names += [
        "residual_variance[y]",
        "residual_variance[height]",
        "residual_correlation[y, height]",
    ]

    def height(x):
        a, r = (np.outer(v[:2], v[:2]) ** 0.5 * [[1, v[2]], [v[2], 1]] for v in (x[:3], x[3:]))
        covariance = a[trait][:, trait] * among_records(G, long) + r[trait][:, trait] * (
            row[:, None] == row
        )
        return log_likelihood(covariance, long.value.to_numpy(), np.eye(2)[trait])

    best = found[names].to_numpy()
    assert all(
        height(best * (1 + step)) < height(best) for step in np.vstack([np.eye(6), -np.eye(6)]) / 50
    )


def test_cblup_chooses_the_groups_with_the_highest_likelihood():
    counts = [50, 30, 12, 4]
    built = model(gs.CBLUP(G, groups=counts))
    tree, heights, kinships = hierarchy.linkage(G.to_numpy(), "average"), [], []
    for count in counts:
        group = hierarchy.cut_tree(tree, count).ravel()
        kinships.append(G.groupby(group).transform("mean").T.groupby(group).transform("mean"))
        heights.append(maximum(np.array([NOISE, among_records(kinships[-1])]))[1])
    profile = built.selection().profile
    np.testing.assert_allclose(np.diff(profile.log_likelihood), np.diff(heights), atol=1e-3)
    same = model(gs.GBLUP(kinships[np.argmax(heights)])).fit_reml().breeding_values()["mean"]
    np.testing.assert_allclose(built.fit_reml().breeding_values()["mean"], same, atol=1e-4)
    fit = model(gs.CBLUP(G, groups=12)).fit(100, seed=1)
    assert fit.breeding_values()["mean"].groupby(fit.selection().chosen).std().max() < 1e-5
    assert fit.idata["posterior"]["cblup_z"].shape[2] <= 12


def test_sblup_keeps_the_best_marker_of_the_best_bins():
    places = pd.DataFrame(
        {
            "Marker": FRAME.columns,
            "chromosome": np.arange(70) // 35,
            "position": np.arange(70) % 35 * 1000,
        }
    )
    built = model(gs.SBLUP(GENOTYPES, map=places[::-1], bins=[1, 10_000], markers=[2, 5]))
    kernels = np.array([NOISE, among_records(G)])
    weights, x = (
        projector(np.tensordot(maximum(kernels)[0], kernels, 1), FIXED),
        centred(FRAME).loc[DATA.line],
    )
    scores = (DATA.y.to_numpy() @ weights @ x) ** 2 / np.einsum("ij,ik,kj->j", x, weights, x)
    picks, heights = [], []
    for size in (1, 10_000):
        best = scores.groupby([places.chromosome.values, places.position.values // size]).idxmax()
        for count in (2, 5):
            picks.append(scores[best].nlargest(count))
            own = x[picks[-1].index].to_numpy()
            heights.append(maximum(np.array([NOISE, own @ own.T]))[1])
    selection = built.selection()
    np.testing.assert_allclose(
        np.diff(selection.profile.log_likelihood), np.diff(heights), atol=1e-3
    )
    assert selection.chosen.to_dict() == pytest.approx(picks[np.argmax(heights)].to_dict(), 1e-3)
    fit = built.fit(100, seed=1)
    assert fit.heritability()["inflated"].all()
    assert "inflated" in str(fit)
    assert list(fit.marker_effects().index) == list(selection.chosen.index)
    assert "no map" in str(model(gs.SBLUP(GENOTYPES)))


def test_sblup_chooses_alike_from_a_map_in_bases_and_in_megabases():
    places = pd.DataFrame({"chr": 1, "pos": np.arange(70) / 4}, FRAME.columns)
    small, large = (
        model(gs.SBLUP(GENOTYPES, map=places.assign(pos=places.pos * unit))).selection()
        for unit in (1, 1e6)
    )
    assert len(small.chosen) >= 10
    pd.testing.assert_series_equal(small.chosen, large.chosen)


REFUSED = {
    "groups must be": lambda: gs.CBLUP(G, groups=[10, 51]),
    "markers must be": lambda: gs.SBLUP(GENOTYPES, markers=0.5),
    "no place for the markers 'm1'": lambda: gs.SBLUP(
        GENOTYPES, map=pd.DataFrame({"chromosome": [1], "position": 5}, ["m0"])
    ),
    "No term chooses": lambda: model(gs.GBLUP(G)).selection(),
    "'bayesa' is not one": lambda: model(gs.BayesA(GENOTYPES)).fit_reml(),
    "at most 6,000 records": lambda: gs.Model(
        pd.concat([DATA] * 70), "y", [gs.Random("env")]
    ).fit_reml(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_slips_are_refused_by_name(message):
    with pytest.raises(gs.BayesGSError) as caught:
        REFUSED[message]()
    assert message in str(caught.value)
