"""One chain of a declared term: by PyMC's NUTS, or by the term's own update."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.exceptions import SamplingError
from pymc.initial_point import make_initial_point_fn

from bayesgs.errors import ModelError, preview
from bayesgs.models.declaration import Declaration
from bayesgs.models.distributions import UNCOMPILED
from bayesgs.samplers.chains import Draws
from bayesgs.samplers.regression import Incidence

DIVERGENCES = "(divergences)"
_TARGET_ACCEPTANCE = 0.9
_STARTS_TRIED = 20
_ONE_AT_A_TIME = threading.RLock()  # chains share compiled functions, which are not re-entrant


class Target(NamedTuple):
    """For each row, the response less all other terms, and the inverse of its residual variance."""

    residual: np.ndarray
    precision: np.ndarray


def _state(declaration: Declaration, read: list[np.ndarray]) -> Draws:
    names = (f"variable {variable.name}" for variable in declaration.variables)
    return dict(zip(("values", *names), read, strict=True))


def _starts(declaration: Declaration) -> Callable[[np.random.Generator], Draws]:
    """Return a function that draws a dispersed point, as `pm.sample` does."""
    model = declaration.model
    draw = make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs))
    log_prior = model.compile_logp(mode=UNCOMPILED)

    def start(rng: np.random.Generator) -> Draws:
        for seed in rng.integers(2**31, size=_STARTS_TRIED):
            point = draw(seed)
            with np.errstate(all="ignore"):
                if np.isfinite(log_prior(point) + declaration.read(point)[0].sum()):
                    return point
        raise ModelError(
            f"{declaration.name!r} has no probability where its chains would start. Check its "
            "priors, or give its variables an initval=."
        )

    return start


class Nuts:
    """Compiles the term's conditional posterior once. Calling it starts a chain."""

    def __init__(self, declaration: Declaration, incidence: Incidence) -> None:
        self.declaration, self.start = declaration, _starts(declaration)
        self.score, self.variance = pytensor.shared(incidence.information * 0), pytensor.shared(1.0)
        own = Declaration(declaration.name, declaration.function, declaration.rows)
        values, self.model = own.contribution, own.model
        squares = pt.sum(incidence.information * values**2)
        squares -= pt.sum(pt.dot(incidence.confounding, values) ** 2)
        likelihood = (pt.sum(self.score * values) - squares / 2) / self.variance
        pm.Potential("(likelihood)", likelihood, model=self.model)
        with _ONE_AT_A_TIME:
            self.gradient = self.model.logp_dlogp_function(ravel_inputs=True)
        self.gradient.trust_input = True

    def __call__(self, rng: np.random.Generator) -> "_NutsChain":
        return _NutsChain(self, rng)


class _NutsChain:
    def __init__(self, shared: Nuts, rng: np.random.Generator) -> None:
        self._shared, self._point = shared, shared.start(rng)
        self._step = pm.NUTS(
            model=shared.model,
            logp_dlogp_func=shared.gradient,
            initial_point=self._point,
            target_accept=_TARGET_ACCEPTANCE,
            rng=rng,
        )
        self.state = _state(shared.declaration, shared.declaration.read(self._point))
        self.state[DIVERGENCES] = np.zeros(())

    def move(self, score: np.ndarray, residual_variance: float, tuning: bool) -> None:
        shared, self._step.tune = self._shared, tuning
        with _ONE_AT_A_TIME, np.errstate(all="ignore"):
            shared.score.set_value(score)
            shared.variance.set_value(residual_variance)
            try:
                self._point, (stats,) = self._step.step(self._point)
            except SamplingError as error:
                raise ModelError(f"NUTS failed on {shared.declaration.name!r}: {error}") from error
            self.state |= _state(shared.declaration, shared.declaration.read(self._point))
        self.state[DIVERGENCES] = self.state[DIVERGENCES] + (stats["diverging"] and not tuning)


class OwnUpdate:
    """Runs a term's `update`. Calling it starts a chain."""

    def __init__(self, declaration: Declaration, incidence: Incidence, update: Any) -> None:
        self.declaration, self.incidence, self.update = declaration, incidence, update
        self.start = _starts(declaration)
        self.read = declaration.given_variables([declaration.contribution, *declaration.variables])

    def __call__(self, rng: np.random.Generator) -> "_OwnChain":
        return _OwnChain(self, rng)


class _OwnChain:
    def __init__(self, shared: OwnUpdate, rng: np.random.Generator) -> None:
        self._shared, self._rng, declaration = shared, rng, shared.declaration
        self.state = _state(declaration, declaration.read(shared.start(rng)))
        self._names, self._rows = (
            [x.name for x in declaration.model.free_RVs],
            declaration.rows.copy(),
        )

    def move(self, score: np.ndarray, residual_variance: float, tuning: bool) -> None:
        shared, incidence = self._shared, self._shared.incidence
        # The fixed effects are integrated out, so they are drawn here and then forgotten.
        fixed = self._rng.normal(
            incidence.confounding @ self.state["values"], residual_variance**0.5
        )
        residual = score + fixed @ incidence.confounding
        residual /= np.where(incidence.information > 0, incidence.information, np.inf)
        target = Target(residual, incidence.information / residual_variance)
        old = {name: self.state[f"variable {name}"].copy() for name in self._names}
        new = shared.update(self._rows, dict(old), target, self._rng)
        if not isinstance(new, dict) or any(
            name not in new or np.shape(new[name]) != x.shape or not np.isfinite(new[name]).all()
            for name, x in old.items()
        ):
            shapes = preview((f"{name} of shape {x.shape}" for name, x in old.items()), 20)
            raise ModelError(
                f"The update of {shared.declaration.name!r} must return a dict with finite values "
                f"for {shapes}."
            )
        with _ONE_AT_A_TIME:
            read = shared.read(*(np.array(new[name], float) for name in self._names))
        self.state = _state(shared.declaration, read)
