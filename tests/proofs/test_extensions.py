"""Own priors, fields, declared terms and step methods have the posterior of their declaration."""

import arviz_base
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgs as gs
from bayesgs.testing.agreement import Z_LIMIT
from proofs.oracles import estimate
from simulated import markers, network, records, student_blocks, term
from smooth_trend import Trend

FRAME = markers(14, 6)
DATA = records(FRAME, 30, 2).assign(
    row=np.arange(30) // 6, column=np.arange(30) % 6, day=np.arange(30) % 5
)


def _model(*terms, data=DATA, **options):
    return gs.Model(data, "y", list(terms), weights="weight", **options)


def _normal(sd=1):
    return pm.HalfNormal.dist(sd)


_MODELS = {
    "own priors of BayesC": lambda: _model(
        gs.Fixed("env"),
        term("BayesC", FRAME, sd=pm.HalfCauchy.dist(1), pi=pm.LogitNormal.dist(-1, 1)),
    ),
    "uniform SD of GBLUP": lambda: _model(
        gs.Fixed("env"), term("GBLUP", FRAME, sd=pm.Uniform.dist(0, 2))
    ),
    "fixed-effect priors": lambda: _model(
        gs.Fixed("env", prior=pm.Laplace.dist(0, 0.5)),
        gs.Fixed("age", prior=pm.Uniform.dist(0.12, 0.5)),
        gs.Fixed("I(day)", prior=0.1),
        term("GBLUP", FRAME),
    ),
    "field": lambda: _model(
        gs.Fixed("env"),
        gs.AR1(sd=_normal(), row_correlation=pm.Uniform.dist(-0.8, 0.8)),
        term("GBLUP", FRAME),
        residual=gs.Residual(variance=pm.InverseGamma.dist(4, 3)),
    ),
    "Custom beside BayesB": lambda: _model(
        gs.Fixed("env"), term("BayesB", FRAME), gs.Custom("blocks", student_blocks)
    ),
}


@pytest.mark.parametrize("name", _MODELS)
def test_agrees_with_plain_pymc(name):
    assert len(gs.testing.check_model(_MODELS[name](), draws=1500)) >= 20


def test_several_traits_are_calibrated_with_eta_fixed_priors_and_an_own_update():
    data = network(FRAME, 2).assign(day=lambda x: np.arange(len(x)) % 4)
    by = gs.Unstructured("trait", eta=pm.Gamma.dist(2, 1))
    terms = [gs.Fixed("env", prior=pm.Normal.dist(0, 0.5)), Trend("day", 3)]
    terms.append(term("GBLUP", FRAME, by=by, sd=_normal(2)))
    residual = gs.Residual(variance=pm.InverseGamma.dist(4, 3))
    model = gs.Model(data, ["y", "height"], terms, residual=residual)
    table = gs.testing.calibrate(model, 40, draws=100, tune=100, chains=2).summary()
    assert {"gblup_trait_eta", "gblup_trait_correlation[y, height]"} <= set(table.index)
    assert table["inside"].all(), table


def test_check_term_passes_a_right_update_and_fails_a_wrong_one():
    class Overconfident(Trend):
        def update(self, records, state, target, rng):
            return super().update(
                records, state, target._replace(precision=3 * target.precision), rng
            )

    beside = [gs.Fixed("env + age")]
    table = gs.testing.check_term(Trend("day", 4), DATA, "y", beside, weights="weight")
    assert ("steps[3]", "spread") in table.index
    with pytest.raises(AssertionError, match="beyond Monte Carlo error"):
        gs.testing.check_term(Overconfident("day", 4), DATA, "y", beside, weights="weight")


def test_a_field_at_known_variances_is_kriging():
    data = DATA.assign(y=DATA.y.mask(DATA.index % 7 == 3))
    field = gs.AR1(variance=0.8, row_correlation=0.7, column_correlation=-0.3)
    fit = _model(gs.Fixed("env"), field, data=data, residual=gs.Residual(variance=0.5)).fit(seed=1)
    lags = [np.abs(np.subtract.outer(*[data[axis].to_numpy()] * 2)) for axis in ("row", "column")]
    kernel = 0.7 ** lags[0] * (-0.3) ** lags[1] * np.equal.outer(*[data.env.to_numpy()] * 2)
    seen = data.y.notna().to_numpy()
    kernel *= 0.8 / (1 - kernel[seen][:, seen].mean())
    kernel += 1e6 * np.equal.outer(*[data.env.to_numpy()] * 2)
    gain = kernel[:, seen] @ np.linalg.inv(kernel[seen][:, seen] + np.diag(0.5 / data.weight[seen]))
    sd, predicted = np.sqrt(np.diag(kernel - gain @ kernel[seen])), fit.predict()
    assert (np.abs(predicted["mean"] - gain @ data.y[seen]) < Z_LIMIT * sd / np.sqrt(2000)).all()
    np.testing.assert_allclose(predicted["sd"], sd, rtol=Z_LIMIT / np.sqrt(2 * 2000))


def _edited(method):
    """The blocks made Laplace, and for BayesB a pull on its SD."""
    declared = _model(gs.Fixed("env"), term(method, FRAME), gs.Random("block")).to_pymc()
    with declared:
        blocks = pm.Laplace("blocks", 0, 0.5, dims="block")
    edited = pm.do(declared, {"block_value": blocks.copy()}, prune_vars=True)
    if method == "BayesB":
        pm.Potential("pull", -2 * edited["bayesb_sd"] ** 2, model=edited)
    return edited


@pytest.mark.filterwarnings("ignore:PyMC's own")
@pytest.mark.parametrize("method", ["BayesB", "Horseshoe", "GBLUP"])
def test_step_methods_agree_with_plain_pymc_on_an_edited_model(method):
    edited, name = _edited(method), method.lower()
    steps = gs.step_methods(edited)
    taken = {variable.name for variable in steps[0].vars}
    assert {f"{name}_z", "residual_sd_log__", "intercept"} <= taken
    assert (f"{name}_sd_log__" in taken) == (method != "BayesB")
    options = {"chains": 2, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
    both = [
        arviz_base.convert_to_datatree(
            pm.sample(1500, tune=400, step=step, model=edited, random_seed=1, **options)
        )["posterior"]
        for step in (steps, None)
    ]
    for variable in (
        "intercept",
        "residual_sd",
        f"{name}_sd",
        f"{name}_value",
        "fixed_effect",
        "blocks",
    ):
        draws = [x[variable].values.reshape(2, 1500, -1)[..., 0] for x in both]
        for power in (1, 2):
            (a, a_error), (b, b_error) = (estimate((x - draws[1].mean()) ** power) for x in draws)
            assert abs(a - b) < Z_LIMIT * np.hypot(a_error, b_error), (variable, power)


def _refitted(data, make, row, trait="y"):
    """Return one record's density given the others, and its error, by a fit without it."""
    hidden = data.assign(**{trait: data[trait].mask(data.index == row)})
    fit = make(hidden).fit(4000, chains=2, seed=row, progress=False)
    posterior = fit.idata["posterior"]
    level = posterior["intercept"] + posterior["fixed_effect"][..., 0] * (data.env[row] == "wet")
    for each in fit.model.terms[1:]:
        values = posterior[f"{each.name}_value"]
        level = level + values.sel({dim: data[dim][row] for dim in values.dims[2:]})
    variance = posterior["residual_variance"]
    variance = variance.sel(env=data.env[row]) if variance.ndim > 2 else variance
    mean, error = estimate(
        stats.norm.pdf(data[trait][row], level, np.sqrt(variance / data.weight[row]))
    )
    return np.log(mean), error / mean


_LEFT_OUT = {
    "spectral": lambda f: ([term("GBLUP", f), gs.Random("block")], None),
    "markers": lambda f: ([term("BayesB", f)], None),
    "crossed": lambda f: ([term("GBLUP", f), term("GBLUP", f, by="env")], gs.Diagonal("env")),
    "by plot": lambda f: ([gs.Random("block")], gs.Diagonal("env")),
}


@pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")
@pytest.mark.parametrize("name", _LEFT_OUT)
def test_leave_one_out_agrees_with_refits(name):
    frame = markers(40, 30)
    data, (terms, by) = records(frame, 40, 0), _LEFT_OUT[name](frame)

    def make(data):
        residual = gs.Residual(by=by, variance=pm.InverseGamma.dist(4, 3))
        sized = [gs.Fixed("env"), *terms]
        for each in terms:
            each.priors = _normal(), None
        return _model(*sized, data=data, residual=residual)

    estimates = [make(data).fit(1000, seed=seed).loo(4000) for seed in range(4)]
    found = pd.DataFrame([each.elpd_i.values for each in estimates])
    assert max(float(each.pareto_k.max()) for each in estimates) < 0.7
    for row in (0, 17, int(found.mean().idxmin())):
        exact, error = _refitted(data, make, row)
        assert abs(found[row].mean() - exact) < Z_LIMIT * np.hypot(error, found[row].sem())
