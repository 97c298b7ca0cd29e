"""Classes, heavy tails, censoring and mixtures have the posterior of their declaration."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numba import njit
from scipy import special, stats

import bayesgs as gs
from bayesgs.samplers.responses import truncated_normal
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
        term("GBLUP", FRAME, by="env"),
        gs.Random("block"),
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


@pytest.mark.parametrize("square", [1e-6, 0.3, 50.0])
def test_the_horseshoes_scales_follow_their_conditional(square):
    rng, pi, scales = np.random.default_rng(0), 0.1, np.ones(20_000)
    own = term("Horseshoe", FRAME)
    for _ in range(150):
        scales = own.draw_scales(rng, np.full(len(scales), square), scales, pi)
    odds = (np.tan(np.linspace(0, np.pi / 2, 400_001)[1:-1]) * pi / (1 - pi)) ** 2
    grid = odds / (1 + odds) / pi  # at equally likely quantiles of the half-Cauchy
    cdf = np.cumsum(stats.norm.pdf(square**0.5, 0, np.sqrt(grid)))
    assert stats.kstest(scales, lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 1e-4
