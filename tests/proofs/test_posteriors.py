"""Means and spreads agree with exact answers and with plain PyMC, within Monte Carlo error."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import bayesgs as gs
from bayesgs.models import context
from bayesgs.models.parameters import Parameter, half_t_table
from bayesgs.samplers import tables, transport
from proofs import cases, oracles

DRAWS = 10_000


def fit(case):
    return case.model.fit(draws=DRAWS, seed=11, cores=1)


@pytest.mark.parametrize("name", cases.NAMES)
def test_agrees_with_weighted_draws_from_the_declared_prior(name):
    case = cases.build(name)
    far_from_its_prior = case.model.priors == "bglr" or name.endswith(
        ("own-priors", "two-blocks", "Random", "sharp")
    )
    count = 100_000 if far_from_its_prior else 30_000
    moments = oracles.posterior_moments(case, *oracles.prior_settings(case, count, seed=5))
    oracles.assert_agrees(fit(case), moments)


@pytest.mark.parametrize("name", [name for name in cases.NAMES if name.endswith("dense")])
def test_transport_is_right_when_it_makes_most_of_the_moves(name, monkeypatch):
    accepted, move = [], transport.Transport.move

    def repeated(self, *arguments):
        factors = [move(self, *arguments) for _ in range(3)]
        accepted.append(np.mean(np.not_equal(factors, 1)))
        return np.prod(factors, axis=0)

    monkeypatch.setattr(transport.Transport, "move", repeated)
    monkeypatch.setattr(transport.Transport, "pays", lambda self: True)
    monkeypatch.setattr("bayesgs.samplers.markers._SWEEPS_PER_TRANSPORT", 2)
    case = cases.build(name)
    moments = oracles.posterior_moments(case, *oracles.prior_settings(case, 30_000, seed=5))
    oracles.assert_agrees(case.model.fit(draws=2500, seed=11, cores=1), moments)
    assert np.mean(accepted) > 0.2


def _grid(*axes):
    return [axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")]


def _spread(case, name):
    basis = case.parts[name][1]
    phenotyped = case.parts[name][0].any(axis=0)
    return basis[phenotyped].var(axis=0).sum()


def _gblup_by_quadrature(case):
    """The weak prior, written out from its description."""
    weights, fixed, y = case.data.weight.to_numpy(), case.fixed, case.data.y.to_numpy()
    root = np.sqrt(weights)
    left = y - fixed @ np.linalg.lstsq(fixed * root[:, None], y * root)[0]
    scale, residual_scale = (np.sqrt(np.sum(w * left**2) / (len(y) - 3) / 2) for w in (1, weights))
    sd, residual_sd = np.exp(_grid(np.linspace(-16, 4, 120), np.linspace(-2.5, 1.5, 50)))
    log_weights = stats.t.logpdf(sd, 3, scale=scale) + np.log(sd * residual_sd)
    log_weights += stats.t.logpdf(residual_sd, 3, scale=residual_scale)
    drawn = {"gblup_variance": sd**2, "residual_variance": residual_sd**2}
    sds = {"gblup": np.outer(sd / np.sqrt(_spread(case, "gblup")), np.ones(14))}
    return oracles.posterior_moments(case, drawn, sds, log_weights, exact=True)


def test_gblup_agrees_with_quadrature():
    case = cases.build("GBLUP-weak")
    oracles.assert_agrees(fit(case), _gblup_by_quadrature(case))


def test_bayesc_agrees_with_enumeration_under_the_published_priors():
    case = cases.build("BayesC-bglr")
    spread, variance = _spread(case, "bayesc"), case.data.y.var()
    patterns = np.array(list(itertools.product([0, 1], repeat=6)))
    v_scale, residual_scale = 7 * variance * 0.5 / spread / 0.5, 7 * variance * 0.5
    pattern, log_v, log_residual = _grid(
        np.arange(64), np.log(v_scale) + np.linspace(-4, 4, 24), np.linspace(-1.5, 2.5, 24)
    )
    included, v, residual = patterns[pattern], np.exp(log_v), np.exp(log_residual)
    count = included.sum(axis=1)
    log_weights = special.betaln(5 + count, 11 - count) + log_v + log_residual
    log_weights += stats.invgamma.logpdf(v, 2.5, scale=v_scale / 2)
    log_weights += stats.invgamma.logpdf(residual, 2.5, scale=residual_scale / 2)
    drawn = {"residual_variance": residual, "bayesc_included": included}
    sds = {"bayesc": included * np.sqrt(v)[:, None]}
    moments = oracles.posterior_moments(case, drawn, sds, log_weights, exact=True)
    oracles.assert_agrees(fit(case), moments)


def test_the_harness_fails_when_a_jacobian_is_dropped(monkeypatch):
    def without_jacobian(self):
        density = self.compile()
        return tables.tabulate(lambda theta: density(np.sqrt(self.unit * np.exp(theta))), 20.0)

    monkeypatch.setattr(Parameter, "_tabulate", without_jacobian)
    monkeypatch.setattr(context, "half_t_table", half_t_table.__wrapped__)
    case = cases.build("GBLUP-weak")
    with pytest.raises(AssertionError, match="further than Monte Carlo error"):
        oracles.assert_agrees(fit(case), _gblup_by_quadrature(case))


@pytest.mark.parametrize("name", [name for name in cases.NAMES if name.startswith("mix")])
def test_agrees_with_plain_pymc(name):
    table = gs.testing.check_model(cases.build(name).model, draws=2500, seed=3)
    assert len(table) > 40
