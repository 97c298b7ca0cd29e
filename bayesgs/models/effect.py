"""What a random term becomes once it meets the records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from bayesgs.data.labels import levels_of, near_matches
from bayesgs.data.matching import Matched
from bayesgs.errors import DataError, ModelError, preview
from bayesgs.models.context import Context
from bayesgs.models.correlation import Correlation
from bayesgs.models.names import Names
from bayesgs.models.newcomers import ByKinship, FromMarkers, FromMatrix, Kinships, Reach
from bayesgs.models.parameters import Parameter
from bayesgs.models.placement import Placement, Shares, level_labels
from bayesgs.models.relationship import Relationship
from bayesgs.models.trial import Trial
from bayesgs.samplers.chains import Block, Draws
from bayesgs.samplers.regression import Incidence

if TYPE_CHECKING:
    from bayesgs.models.selection import Selection

Variables = dict[str, tuple[str | tuple[str, ...], np.ndarray]]
"""Array variables by name, each as its dimensions and its draws."""


class Tally(Protocol):
    """Running sums over one chain's latent draws."""

    def add(self, latent: Draws) -> None: ...


class BoundTerm(ABC):
    """A random term bound to the records: values whose last axis has its levels.

    Its *latent* draws are whatever else is needed to rebuild its PyMC variables. Draws arrive with
    the draw on the first axis, except in `variables`, where chain and draw are the first two.

    Attributes
    ----------
    parameters, correlations
        The scalars that it owns, each after any that its prior depends on, and the matrices.
    genotypes
        Those that its levels' values are a function of, if any.
    spread
        The variance that its values would have if their covariance were its kernel as given.
    sampler
        How the fast path samples it, in words.
    latent_bytes
        The memory that one stored draw takes once `variables` has expanded it.
    extrapolates
        Whether `draw_unseen` draws around something other than 0.
    warm_up
        The fewest iterations that its sampler needs to adapt.
    cell
        Each record's place among the flattened values.
    is_gaussian, terms
        Whether it has a `record_covariance`, and the length of the sum that gives an entry of that
        from the latents, if it needs them.
    """

    parameters: Sequence[Parameter]
    correlations: Sequence[Correlation] = ()
    relationship: Relationship | None = None
    selection: "Selection | None" = None
    genotypes: Any = None
    spread: float
    sampler: str
    latent_bytes: int = 0
    extrapolates = False
    warm_up = 0
    is_gaussian = True
    terms = 0

    def __init__(
        self, names: Names, trial: Trial, name: str, role: str, placement: Placement
    ) -> None:
        self.name, self.role, self.placement = name, role, placement
        self.dim = names.dimension(":".join(placement.columns), placement.levels, names.bare(name))
        self.dims: tuple[str, ...] = (self.dim,)
        self.shape: tuple[int, ...] = (len(placement.levels),)
        self.level, self.loading = placement.locate_seen(trial.records)
        self.cell = self.level

    @cached_property
    def recorded(self) -> np.ndarray:
        """The levels that have records."""
        return np.unique(self.level)

    @property
    def is_independent(self) -> bool:
        """Whether its levels are independent and alike."""
        return False

    @property
    def is_remainder(self) -> bool:
        """Whether it only completes another effect, and is 0 for the lines that it lacks."""
        return False

    def extent(self) -> str:
        """Describe its levels."""
        return f"{len(self.placement.levels):,} levels of {':'.join(self.placement.columns)}"

    @abstractmethod
    def declare(self, scalars: Mapping[str, Any]) -> Any:
        """Add the effect's variables to the PyMC model in context, and return its values."""

    @abstractmethod
    def variables(
        self, values: np.ndarray, latent: Draws, scalars: Draws, rng: np.random.Generator
    ) -> Variables:
        """Return draws of the variables of `declare`."""

    @abstractmethod
    def latent(self, posterior: Draws) -> Draws:
        """Return the latents of draws that PyMC made: the inverse of `variables`."""

    @abstractmethod
    def unit_covariance(self, mean_loading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return diag K and K·mean_loading, where the values' prior covariance is variance·K."""

    @abstractmethod
    def draw_unseen(
        self, rows: pd.DataFrame, scalars: Draws, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return draws × values for rows that have none in the fit, and each row's place there."""

    def locate(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's place among the flattened values, or `UNSEEN`, and its loading."""
        return self.placement.locate(rows)

    def reach(self, given: Matched | pd.DataFrame) -> Reach:
        """Return how its values extend to the new lines of these genotypes or this kinship."""
        return ByKinship(self.kinships(given), self.recorded, self.spread)

    def kinships(self, given: Matched | pd.DataFrame) -> Kinships:
        if isinstance(given, Matched):
            return FromMarkers(given, self.recorded, None)
        recorded = self.placement.levels[self.recorded]
        return FromMatrix(given, recorded, self.recorded_kernel(), self.name)

    def recorded_kernel(self) -> np.ndarray:
        assert self.relationship is not None
        rows = self.relationship.factor[self.recorded]
        return rows @ rows.T

    @abstractmethod
    def variance_of(self, scalars: Draws, weights: np.ndarray) -> np.ndarray:
        """Return the draws of the variance of a weighted sum of its columns."""

    def working_bytes(self, chains: int) -> float:
        """Return about how much memory its sampler and its running sums take."""
        if self.relationship is None:
            return 0
        levels, components = self.relationship.factor.shape
        return 16 * levels * components + (32 + 4 * chains) * components**2

    def unknown(self, labels: pd.Index) -> DataError:
        return DataError(
            f"Term {self.name!r} knows nothing of {preview(labels)}."
            f"{near_matches(labels, self.placement.levels)} Check the spelling, or give them in "
            "genotypes= or kinship=."
        )

    def coords(self) -> dict[str, pd.Index]:
        """Return the labels of any dimensions that only this effect has."""
        return {}

    def settings(self) -> list[str]:
        """Describe its priors."""
        return [str(each) for each in [*self.parameters, self.selection] if each]

    def kept(self, latent: Draws) -> Draws:
        """Return its own variables that are to be kept with the values, and judged."""
        return {}

    def kept_dims(self) -> dict[str, tuple[str, ...]]:
        return {}

    def draw_prior(self, scalars: Draws, count: int, rng: np.random.Generator) -> Draws:
        """Return prior draws of its scalars that are not parameters."""
        return {}

    def log_priors(self, scalars: Draws) -> Draws:
        """Return the log prior density of each of those scalars."""
        return {}

    def record_covariance(self) -> Callable[[Draws, Draws], np.ndarray]:
        """Return its covariance between records, given one draw's scalars and latents."""
        raise NotImplementedError

    def record_kernel(self) -> np.ndarray:
        """Return its relationship, or else the identity, between records and over the spread."""
        if self.relationship is None:
            kernel = self.level[:, None] == self.level
        else:
            rows = self.relationship.factor[self.level]
            kernel = rows @ rows.T
        return kernel * np.outer(self.loading, self.loading / self.spread)

    def derived(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        """Return scalars that follow from the parameters, given as arrays or as tensors."""
        return {}

    def from_values(self, values: Any) -> dict[str, Any]:
        """Return scalars that follow from its values, given as an array or as a tensor."""
        return {}

    def tally(self) -> Tally | None:
        """Return empty sums for its marker effects, or None if the effect has no markers."""
        return None

    def unsettled_markers(self, tallies: Sequence[Any]) -> list[str]:
        """Return the markers on whose inclusion the chains disagree."""
        return []


class Effect(BoundTerm):
    """A random term on one trait, with a value for each level.

    Attributes
    ----------
    variance
        The variance that the term is expected to contribute.
    draws_residual
        Whether its update also draws the residual variance.
    factors
        Any factors, besides its placement's, at each level of which it has a variable.
    """

    variance: Parameter
    draws_residual = True
    has_effect_draws = False
    factors: Sequence[str] = ()

    def __init__(self, context: Context, name: str, role: str, placement: Placement) -> None:
        super().__init__(context.names, context.trial, name, role, placement)
        self.context = context

    def recorded_incidence(self) -> Incidence:
        """Return the incidence among the levels that have records."""
        level = np.searchsorted(self.recorded, self.level)
        return self.context.regression.incidence(level, self.loading, len(self.recorded))

    @abstractmethod
    def block(self, slots: Mapping[str, int]) -> Block:
        """Return the fast update, given where each parameter is in θ."""

    @abstractmethod
    def interpret(self, sampled: Draws, unit: float) -> tuple[np.ndarray, Draws]:
        """Turn the block's draws, which are in multiples of `unit`, into values and latents."""

    def resumed(self, point: Draws, unit: float) -> Draws:
        """Return what its update's `load` takes, from one draw of the declaration."""
        return {"values": point[f"{self.name}_value"] / unit}

    def record_covariance(self) -> Callable[[Draws, Draws], np.ndarray]:
        kernel = self.record_kernel()
        return lambda scalars, latent: scalars[self.variance.name] * kernel

    def variance_of(self, scalars: Draws, weights: np.ndarray) -> np.ndarray:
        return scalars[self.variance.name]

    def expected_variance(self, scalars: Draws) -> Any:
        return 0.0 if self.is_remainder else scalars[self.variance.name]

    def component_variance(self, scalars: Draws) -> np.ndarray:
        """Return the variance as the classical formula for heritability counts it."""
        per_level = self.derived(scalars)[f"{self.name}_coefficient"]
        return per_level * Shares.among(self.context.trial.records, self.placement).second.sum()

    def typical_variance(self, scalars: Draws, tallies: Sequence[Any]) -> float:
        """Return the variance against which reliability is measured."""
        return float(scalars[self.variance.name].mean())

    def draw_unseen(
        self, rows: pd.DataFrame, scalars: Draws, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        labels = level_labels(rows, self.placement.columns)
        new = levels_of(labels)
        return self.unseen(new, scalars, rng), new.get_indexer(pd.Index(labels, dtype=object))

    def unseen(self, labels: pd.Index, scalars: Draws, rng: np.random.Generator) -> np.ndarray:
        """Return draws × labels of values for levels that the fit did not have."""
        raise self.unknown(labels)

    def effect_draws(self, latent: Draws, scalars: Draws) -> np.ndarray:
        """Return draws × markers, if it `has_effect_draws`."""
        raise NotImplementedError

    def marker_effects(self, tallies: Sequence[Any], scalars: Draws) -> pd.DataFrame:
        raise NotImplementedError

    def _require_information(self, spread: float, scale: float) -> None:
        require_information(self.name, self.recorded_incidence(), spread, scale)


def require_information(name: str, incidence: Incidence, spread: float, scale: float) -> None:
    """Refuse a term that is the same for all records, or that the fixed effects absorb."""
    left = 1 - np.sum(incidence.confounding**2) / max(incidence.information.sum(), 1e-300)
    if not spread > 1e-9 * scale:
        raise ModelError(f"Term {name!r} does not vary among the records. Remove it.")
    if left < 1e-9:
        raise ModelError(
            f"The fixed effects already give each level of {name!r} its own mean, so the "
            "data say nothing of its variance. Make it fixed or random, not both."
        )
