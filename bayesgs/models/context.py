"""What a random term may ask of the model that it joins."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm

from bayesgs.data.missing_codes import CODES, far_codes
from bayesgs.errors import DataError, preview
from bayesgs.models.names import Names
from bayesgs.models.parameters import Parameter, Prior, half_t_table
from bayesgs.models.trial import Trial
from bayesgs.samplers.regression import Regression

if TYPE_CHECKING:
    from bayesgs.models.families.family import Family

BGLR_R2 = 0.5
"""The share of the variance that BGLR's priors expect the random terms to explain between them."""

BGLR_DF = 5
_WEAK_DF = 3
_WILD = 10  # times the distance from the median within which nine records in ten lie


def scaled_inverse_chi2(mode: float) -> Prior:
    """BGLR's prior for a variance: 5 degrees of freedom, and a scale that gives this mode."""
    return pm.InverseGamma.dist(BGLR_DF / 2, (BGLR_DF + 2) * mode / 2)


@dataclass(eq=False)
class Context:
    """One trait's records with their fixed effects, the preset, and what terms have registered.

    Attributes
    ----------
    regression, ordinary
        On the fixed effects that have a flat prior, and on all of them.
    responses
        The columns of all traits.
    unexplained, weighted_unexplained
        The variance of the response that the fixed effects leave, which scales the weak priors,
        and the same for a record of weight 1.
    residual
        The trait's residual variance, if it has just one, to itself.
    unrelated
        Whether phenotyped lines that lack genotypes are kept, as unrelated.
    has_sweeps
        Whether a term is sampled marker by marker.
    """

    trial: Trial
    family: "Family"
    regression: Regression
    ordinary: Regression
    responses: list[str]
    preset: str
    random_terms: int
    unrelated: bool
    names: Names
    notes: list[str]
    response_variance: float = field(init=False)
    unexplained: float = field(init=False)
    weighted_unexplained: float = field(init=False)
    residual: Parameter | None = field(init=False, default=None)
    has_sweeps: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        leftover, degrees = self.ordinary.leftover, self.ordinary.degrees_of_freedom
        self.response_variance = float(np.var(self.trial.y, ddof=1))
        self.unexplained = float(leftover @ leftover / max(degrees, 1))
        self.weighted_unexplained = float(leftover**2 @ self.trial.weights / max(degrees, 1))
        if degrees < 1 or self.unexplained <= 1e-20 * self.response_variance:
            raise DataError(
                f"The fixed effects explain {self.trial.response!r} exactly, which leaves nothing "
                "for the other terms. Remove the column that determines it."
            )

        if self.family.classes:  # a liability's unit is its residual's SD
            self.response_variance = self.unexplained = self.weighted_unexplained = 1.0

        for code, others in far_codes(self.trial.y, CODES):
            self.note(
                f"{self.trial.response!r} holds {code:g}, though {others}. If that means "
                "'missing', blank those cells: it is being fitted as a value."
            )
        distances = np.abs(self.trial.y - np.median(self.trial.y))
        wild = distances > _WILD * np.quantile(distances, 0.9)
        if self.family.is_gaussian and wild.any() and np.quantile(distances, 0.9) > 0:
            self.note(
                f"Rows {preview(self.trial.records.index[wild])} have a {self.trial.response!r} "
                f"far from the rest ({preview(np.unique(self.trial.y[wild]))}), and will dominate "
                "the fit. Blank them if they are slips, or codes for a missing value."
            )

    @property
    def bglr_variance(self) -> float:
        """The variance that BGLR's priors expect of each random term."""
        return self.response_variance * BGLR_R2 / self.random_terms

    def variance(
        self,
        name: str,
        sd: Prior,
        variance: Prior,
        bglr: Callable[[], tuple[Prior, Parameter | None]],
        whole: float | None = None,
    ) -> Parameter:
        """Return `<name>_variance` with the user's prior, or else the preset's.

        Parameters
        ----------
        bglr
            Makes the "bglr" prior, with the parameter, if any, by which it divides the variance.
        whole
            What this variance would be if it explained everything; by default `unexplained`.
        """
        whole = whole or self.unexplained
        common: dict[str, Any] = {
            "name": f"{name}_variance",
            "unit": self.unexplained,
            "start": whole / (self.random_terms + 1),
        }
        if variance is not None:
            return Parameter(prior=variance, variable=f"{name}_variance", on="variance", **common)
        if sd is None and self.preset == "bglr":
            prior, per = bglr()
            variable = f"{name}_variance" + ("_ratio" if per else "")
            return Parameter(prior=prior, variable=variable, on="variance", per=per, **common)
        if sd is None:
            sd = pm.HalfStudentT.dist(nu=_WEAK_DF, sigma=np.sqrt(whole / 2))
            common["table"] = half_t_table(_WEAK_DF).shifted(np.log(whole / 2 / self.unexplained))
        return Parameter(prior=sd, variable=f"{name}_sd", on="sd", **common)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
