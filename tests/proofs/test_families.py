"""Classes, heavy tails, censoring and mixtures have the posterior of their declaration."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numba import njit
from scipy import special, stats

import bayesgs as gs
from bayesgs.samplers.responses import truncated_normal
from bayesgs.samplers.strata import STRATA, locate, set_strata
from bayesgs.testing.agreement import Z_LIMIT
from proofs.oracles import estimate
from simulated import markers, records, term

FRAME = markers(14, 6)
DATA = records(FRAME, 40, 2)
DATA["score"] = np.digitize(DATA.y, DATA.y.quantile([0.15, 0.5, 0.7]))
DATA["side"] = np.resize(["", "right", "", "left", "interval"], 40)
DATA["most"] = DATA.y + 1


def _model(response, *terms, data=DATA, **options):
    return gs.Model(data, response, [gs.Fixed("env"), *terms], **options)


_SD = {"sd": pm.HalfNormal.dist(1)}
_MODELS = {
    "ordinal": lambda: _model("score", term("GBLUP", FRAME), gs.Random("block"), family="ordinal"),
    "binary, by markers": lambda: _model(
        "y", term("BayesA", FRAME, **_SD), data=DATA.assign(y=DATA.score > 1), family="binary"
    ),
    "binary, with an interaction": lambda: _model(
        "y",
        term("GBLUP", FRAME, by="env", **_SD),
        gs.Random("block", **_SD),
        data=DATA.assign(y=DATA.score > 1),
        family="binary",
    ),
    "student": lambda: _model(
        "y",
        term("GBLUP", FRAME),
        data=DATA.assign(y=DATA.y + 6 * (DATA.index == 3)),
        family="student",
        weights="weight",
        residual=gs.Residual(df=pm.Uniform.dist(2.5, 12)),
    ),
    "student, with an interaction": lambda: _model(
        "y",
        term("GBLUP", FRAME, by="env", **_SD),
        gs.Random("block", **_SD),
        family="student",
        residual=gs.Residual(df=4),
    ),
    "censored": lambda: _model(
        "y", term("GBLUP", FRAME), censored=["side", "most"], weights="weight"
    ),
    "BayesR and Horseshoe": lambda: _model(
        "y", term("BayesR", FRAME, **_SD), term("Horseshoe", FRAME, pi=pm.Beta.dist(2, 4), **_SD)
    ),
}


@pytest.mark.parametrize("name", _MODELS)
def test_agrees_with_plain_pymc(name):
    assert len(gs.testing.check_model(_MODELS[name](), draws=1500)) >= 20


def test_ordinal_thresholds_agree_with_quadrature():
    data = pd.DataFrame({"y": np.repeat([1, 2, 3], [4, 9, 2])})
    posterior = gs.Model(data, "y", [], family="ordinal").fit(10_000, seed=1).idata["posterior"]
    low, high = np.meshgrid(*[np.linspace(-4, 4, 400)] * 2)
    cuts = special.ndtr([low, high])
    weights = cuts[0] ** 4 * np.maximum(cuts[1] - cuts[0], 0) ** 9 * (1 - cuts[1]) ** 2
    for name, grid in (("threshold_1", low), ("threshold_2", high)):
        for power in (1, 2):
            found, error = estimate((posterior[name] - posterior["intercept"]).values ** power)
            assert abs(found - np.average(grid**power, weights=weights)) < Z_LIMIT * error


@njit
def _truncated(rng, low, high):
    return np.array([truncated_normal(rng, low, high) for _ in range(20_000)])


@pytest.mark.parametrize(
    "bounds",
    [(-np.inf, 0.2), (0.2, np.inf), (-0.3, 0.1), (-3, 1), (1, 2.5), (8, 8.1), (-np.inf, -30)],
)
def test_truncated_normals(bounds):
    draws = _truncated(np.random.default_rng(0), *map(float, bounds))
    assert stats.kstest(draws, stats.truncnorm(*bounds).cdf).pvalue > 1e-4


@njit
def _strata(pi, quantiles):
    shares, scales = np.zeros(STRATA), np.zeros_like(quantiles)
    set_strata(pi, quantiles, shares, scales)
    return shares, scales


@pytest.mark.parametrize("pi", [1e-4, 0.1, 0.9])
def test_the_horseshoes_strata_make_up_its_prior(pi):
    quantiles = np.tile(np.arange(0.5, 2000, dtype="f4") / 2000, (STRATA, 1))
    shares, scales = _strata(pi, quantiles)
    for s in (1e-8, 1e-3, 0.3, 0.99):
        exact = stats.halfcauchy.sf((1 - pi) / pi * np.sqrt(s / (1 - s)))
        assert shares @ np.mean(scales * pi > s, axis=1) == pytest.approx(exact, rel=0.01)
    stratum, found = locate(pi, scales[1].astype(float))
    assert (stratum == 1).all()
    np.testing.assert_allclose(found, quantiles[1], atol=1e-4)


@pytest.mark.parametrize("method", ["BayesA", "BayesC", "BayesR", "Horseshoe"])
def test_a_large_effect_is_shared_evenly_between_a_marker_and_its_mirror_image(method):
    frame = markers(200, 30)
    frame["m20"] = 2 - frame["m3"]
    y = 3 * frame["m3"] + np.random.default_rng(0).normal(size=200)
    model = gs.Model(y.rename("y").rename_axis("line").reset_index(), "y", [term(method, frame)])
    effects = model.fit(4000, seed=1).idata["posterior"][f"{method.lower()}_effect"].values
    found, error = estimate(effects[..., 3] + effects[..., 20])
    assert abs(found) < Z_LIMIT * error < 0.4


@pytest.mark.parametrize("linked", [False, True])
def test_bayesr_agrees_with_enumeration(linked):
    frame = markers(14, 4)
    data = records(frame, 40, 2)[["line", "y"]].dropna()
    if linked:
        frame["m1"] = 2 - frame["m0"].where(np.arange(14) != 5, 1 - frame["m0"] % 2)
        data["y"] += 1.5 * data.line.map(frame["m0"])
    own = gs.BayesR(frame, variance=1.5, concentration=[2, 1, 1.5, 1])
    fit = gs.Model(data, "y", [own], residual=gs.Residual(variance=0.8)).fit(10_000, seed=1)
    centred = frame - frame.mean()
    x, y = centred.loc[data.line].to_numpy(), data.y.to_numpy()
    x, y, spread = (
        x - x.mean(axis=0),
        y - y.mean(),
        centred.loc[data.line.unique()].var(ddof=0).sum(),
    )
    # All 4⁴ classes of the markers, at each of many shares drawn from the prior.
    shares = np.random.default_rng(0).dirichlet([2, 1, 1.5, 1], 3000)
    sizes, classes = np.array([0, 0.01, 0.1, 1]), np.indices([4] * 4).reshape(4, -1).T
    variances = 1.5 / spread * sizes[classes] / (shares @ sizes)[:, None, None]
    inflation = np.eye(4) + variances[..., None] * (x.T @ x) / 0.8
    means = np.linalg.solve(inflation, (variances * (x.T @ y) / 0.8)[..., None])[..., 0]
    heights = means @ (x.T @ y) / 1.6 - np.linalg.slogdet(inflation)[1] / 2
    weights = np.exp(heights - heights.max()) * shares[:, classes].prod(axis=2)
    assert fit._run.chains.pairs[0].updates[0]._swapping.has_groups >= linked
    posterior = fit.idata["posterior"]
    middle = (classes[:, 1] == 2) + (classes[:, 1] == 0) * shares[:, [2]] / (1 - shares[:, [0]])
    for draws, exact in (
        (posterior["bayesr_pi"], 1 - shares[:, [0]]),
        (posterior["bayesr_share_1"], shares[:, [1]]),
        (posterior["bayesr_share_3"], shares[:, [3]]),
        (posterior["bayesr_effect"][..., 0], means[..., 0]),
        (posterior["bayesr_class"][..., 1] == 1, middle),
    ):
        wanted = np.sum(weights * exact) / weights.sum()
        own_error = np.linalg.norm(np.sum(weights * (exact - wanted), axis=1)) / weights.sum()
        found, error = estimate(draws.values.astype(float))
        assert abs(found - wanted) < Z_LIMIT * np.hypot(error, own_error)
