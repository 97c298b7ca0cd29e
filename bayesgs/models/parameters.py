"""A scalar of the model and its prior, as PyMC declares it and as the fast samplers read it."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.utils import ParameterValueError
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.traversal import ancestors
from scipy.special import expit, log_expit, logit

from bayesgs.errors import ModelError
from bayesgs.models.distributions import UNCOMPILED, describe_distribution
from bayesgs.samplers.hyperprior import NO_SLOT, Coordinate
from bayesgs.samplers.tables import Table, tabulate

Prior = Any
"""A PyMC `.dist()`, or a number that fixes the parameter."""

_VARIANCE_REACH = 46.0  # SDs from 1e-10 to 1e10 times the response's
_REACH = 25.0
_LEAST_MASS = 0.01


@dataclass(frozen=True, eq=False)
class Parameter:
    """A variance or another positive number, a share, or a real number.

    Attributes
    ----------
    name
        Its name in the posterior.
    variable, on
        The name of the PyMC variable that has the prior, and what that variable is.
    unit, floor
        The samplers' θ is log((variance − floor) / unit), logit((share − floor) / (1 − floor)) or
        asinh(real / unit).
    start
        A plausible value, around which chains start.
    per
        If set, the prior is on this variance divided by that parameter.
    table
        The prior's density of θ. It is worked out unless it is given.
    """

    name: str
    prior: Prior
    variable: str
    on: Literal["sd", "variance", "share", "real"]
    unit: float
    start: float
    per: "Parameter | None" = None
    table: Table | None = field(repr=False, default=None)
    floor: float = 0.0

    def __post_init__(self) -> None:
        lowest, highest = self._range
        if not self.is_fixed:
            object.__setattr__(self, "table", self.table or self._tabulate())
        elif not (lowest < self.prior <= highest and math.isfinite(self.prior)):
            raise ModelError(f"{self.variable} is fixed at {self.prior}, but {self._allowed}.")

    @property
    def _range(self) -> tuple[float, float]:
        return -math.inf if self.on == "real" else self.floor, 1 if self.on == "share" else math.inf

    @property
    def _allowed(self) -> str:
        if self.on == "share":
            return f"must be above {self.floor:g} and at most 1"
        above = f"above {self.floor:g}" if self.floor else "positive"
        return "must be finite" if self.on == "real" else f"must be {above} and finite"

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.prior, Real)

    def renamed(self, old: str, new: str) -> "Parameter":
        """Return a parameter with the same prior, whose names start differently."""
        renamed = copy.copy(self)
        for name in ("name", "variable"):
            object.__setattr__(renamed, name, new + getattr(self, name).removeprefix(old))
        return renamed

    def declare(self, declared: Mapping[str, Any], dim: str | None = None) -> Any:
        """Add its variable to the PyMC model in context, given earlier ones; return its value.

        With `dim`, it is a vector whose elements each have the prior.
        """
        model = pm.modelcontext(None)
        size = () if dim is None else (len(model.coords[dim]),)
        if self.is_fixed:
            value = pt.constant(np.full(size, self._fixed_value()))
            return value if dim is None else pm.Deterministic(self.variable, value, dims=dim)
        # A copy, because one .dist() may serve several terms and models.
        variable = model.register_rv(change_dist_size(self.prior, size), self.variable, dims=dim)
        value = variable**2 if self.on == "sd" else variable
        return value * declared[self.per.name] if self.per else value

    def variable_draws(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        """Return the draws of the variable that has the prior: the inverse of `declare`."""
        if self.is_fixed:
            return {}
        value = scalars[self.name] / (scalars[self.per.name] if self.per else 1)
        return {self.variable: np.sqrt(value) if self.on == "sd" else value}

    def draw_prior(self, drawn: Mapping[str, Any], count: int, rng: np.random.Generator) -> Any:
        """Return draws of its value, given those of earlier parameters."""
        if self.table is None:
            return np.full(count, self._fixed_value())
        if self.table.masses().sum() > 1.5:
            raise ModelError(f"The prior {self} is improper, so it cannot be drawn from.")
        value = self.from_theta(self.table.draw(count, rng))
        return value * drawn[self.per.name] / self.per.unit if self.per else value

    def coordinate(self, slots: Mapping[str, int]) -> Coordinate:
        centre = self.to_theta(self._fixed_value() if self.is_fixed else self.start)
        per = slots[self.per.name] if self.per else NO_SLOT
        return Coordinate(self.table, float(centre), self.on == "share", per)

    def to_theta(self, value: Any) -> Any:
        if self.on == "share":
            return logit(np.minimum((value - self.floor) / (1 - self.floor), 1 - 1e-16))
        return (np.arcsinh if self.on == "real" else np.log)((value - self.floor) / self.unit)

    def from_theta(self, theta: np.ndarray) -> np.ndarray:
        if self.is_fixed:
            return np.full_like(theta, self._fixed_value())
        if self.on == "share":
            return self.floor + (1 - self.floor) * expit(theta)
        return self.floor + self.unit * (np.sinh if self.on == "real" else np.exp)(theta)

    def prior_mean(self) -> float:
        if self.table is None:
            return self._fixed_value()
        return float(np.average(self.from_theta(self.table.centres()), weights=self.table.masses()))

    def __str__(self) -> str:
        if self.is_fixed:
            return f"{self.variable} = {self.prior:.6g}"
        meaning = f", which is {self.name} / {self.per.name}" if self.per else ""
        return f"{self.variable} ~ {describe_distribution(self.prior)}{meaning}"

    def _fixed_value(self) -> float:
        return float(self.prior) ** (2 if self.on == "sd" else 1)

    def _tabulate(self) -> Table:
        """Tabulate PyMC's own log density on the scale of θ, Jacobian included."""
        log_density = self.compile()
        unit = self.unit / (self.per.unit if self.per else 1)
        power = 0.5 if self.on == "sd" else 1.0

        def on_theta(theta: np.ndarray) -> np.ndarray:
            if self.on == "share":
                jacobian = log_expit(theta) + log_expit(-theta) + math.log(1 - self.floor)
                return log_density(self.from_theta(theta)) + jacobian
            if self.on == "real":
                return log_density(self.from_theta(theta)) + np.log(unit * np.cosh(theta))
            log_value = power * (theta + math.log(unit))
            return log_density(self.floor + np.exp(log_value)) + log_value + math.log(power)

        reach = _VARIANCE_REACH if self.on in ("sd", "variance") and not self.floor else _REACH
        table = tabulate(on_theta, reach)
        if table.masses().sum() < _LEAST_MASS:  # perhaps too narrow for the first grid
            value = float(pm.draw(self.prior, random_seed=0, mode=UNCOMPILED))
            with np.errstate(all="ignore"):
                theta = self.to_theta(np.float64(value) ** (1 / power) * self.unit / unit)
            table = tabulate(on_theta, reach, theta if abs(theta) < reach else None)
        if table.masses().sum() < _LEAST_MASS:
            raise ModelError(
                f"The prior {self} has almost no probability at usable values. Variances and SDs "
                "are positive and in the trait's own units; a share lies between 0 and 1."
            )
        return table

    def compile(self) -> Callable[[np.ndarray], np.ndarray]:
        """Check the prior, and return its log density as a function of a vector."""
        example = {"share": "pm.Beta.dist(1, 9)", "real": "pm.Normal.dist(0, 1)"}.get(
            self.on, "pm.Uniform.dist(3, 30)" if self.floor else "pm.HalfNormal.dist(1)"
        )
        mend = f"Give a number, or a continuous scalar distribution such as {example}."
        op = getattr(getattr(self.prior, "owner", None), "op", None)
        if not isinstance(op, MeasurableOp):
            raise ModelError(f"The prior of {self.variable} is not a PyMC .dist(). {mend}")
        if self.prior.ndim or not self.prior.dtype.startswith("float"):
            raise ModelError(f"The prior of {self.variable} is discrete or not scalar. {mend}")
        kinds = {type(x.owner.op).__name__ for x in ancestors([self.prior]) if x.owner}
        if kinds & {"CensoredRV", "DiracDeltaRV"}:
            raise ModelError(
                f"The prior of {self.variable} puts mass on single points. To restrict a "
                "distribution, use pm.Truncated.dist."
            )
        points = pt.dvector()
        graph = pm.logp(self.prior, points, warn_rvs=False)
        if rvs_in_graph(graph):
            raise ModelError(f"The prior of {self.variable} has random parameters. {mend}")
        log_density = pytensor.function([points], graph, mode=UNCOMPILED)

        (lowest, highest), distances = self._range, np.geomspace(1e-12, 1e12, 241)
        below = lowest - np.append(distances * math.sqrt(self.unit), distances)
        outside = np.append(below, highest + distances)
        try:
            with np.errstate(all="ignore"):
                strays = np.isfinite(log_density(outside[np.isfinite(outside)])).any()
        except ParameterValueError as error:
            raise ModelError(
                f"The prior {self} is invalid: it needs {error.args[0].splitlines()[0]}."
            ) from None
        if strays:
            where = f"below {lowest:g}" if lowest else "to negative values"
            where = f"outside {lowest:g} to 1" if self.on == "share" else where
            raise ModelError(
                f"The prior {self} has the wrong support: it gives probability {where}. {mend} "
                "pm.Truncated.dist restricts any distribution."
            )
        return log_density


@cache
def beta_table(a: float, b: float) -> Table | None:
    return Parameter("share", pm.Beta.dist(a, b), "share", "share", 1.0, 0.5).table


@cache
def half_t_table(nu: float) -> Table:
    """Return the table of an SD with scale 1. Another scale only shifts it."""
    table = Parameter("variance", pm.HalfStudentT.dist(nu, 1), "sd", "sd", 1.0, 1.0).table
    assert table is not None
    return table
