"""The family of marker regressions: g = Xβ, with βⱼ ~ N(0, v·wⱼ) or, in a spike and slab, 0.

A method chooses the prior of the local scales wⱼ, whose mean is 1, and whether there is a spike.
The term's variance is then π·v times the sum of the markers' variances.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesgs.data.calls import is_missing
from bayesgs.data.genotypes import Genotypes
from bayesgs.errors import ModelError
from bayesgs.models.context import Context
from bayesgs.models.effect import Effect, Variables
from bayesgs.models.genomic import OnMarkers
from bayesgs.models.newcomers import ByMarkers, Reach
from bayesgs.models.parameters import Parameter, Prior, beta_table
from bayesgs.models.placement import Placement, Shares
from bayesgs.models.relationship import marker_table
from bayesgs.samplers.chains import Block, Draws
from bayesgs.samplers.hyperprior import NO_SLOT
from bayesgs.samplers.local_scales import Scales
from bayesgs.samplers.marker_scalars import Slots
from bayesgs.samplers.markers import MarkerBlock
from bayesgs.samplers.moments import Moments, pool
from bayesgs.samplers.products import MISSING, multiply, padded_zeros

WEAK_SHARE = 0.5, 1.0
"""This Beta gives π < 1% a tenth of its mass, so a few QTL can be seen to be few."""

_PIP_DISAGREEMENT = 0.25


class MarkerTerm(OnMarkers):
    """A regression on all markers.

    Attributes
    ----------
    draw_scales : method or None
        Takes a generator, each βⱼ²/v (exactly 0 for an excluded marker) and the values of the
        `shapes`, and draws new wⱼ. None says that they are all 1.
    log_marginal : method or None
        Free shapes need it. It takes the included markers' βⱼ²/v and the shapes, and returns the
        log density of the βⱼ/√v.
    slabs : array or None
        In place of both: the few values, in rising order, that the wⱼ are proportional to. The
        shapes then break a stick into their shares. An empty array stands for the horseshoe.
    """

    draw_scales: Any = None
    log_marginal: Any = None
    slabs: Any = None

    @abstractmethod
    def declare(self, v: Any, pi: Any, dim: str) -> Any:
        """Return the effects, from PyMC variables `<name>_z`, `<name>_scale`, `<name>_included`.

        It also gets the values of any `shapes`.
        """

    @abstractmethod
    def bglr_prior(self, context: Context, pi: Parameter | None) -> tuple[Prior, Parameter | None]:
        """Return the "bglr" prior of the term's variance, and what it divides the variance by."""

    def share(self, context: Context) -> Parameter | None:
        """Return π, or None if every marker has an effect."""
        return None

    def shapes(self) -> list[Parameter]:
        """Return the parameters of the prior of the wⱼ."""
        return []

    def further_variables(self, scales: np.ndarray, *shapes: Any) -> dict[str, np.ndarray]:
        """Return draws of any variables behind the wⱼ, by the ends of their names."""
        return {}

    def derived(self, v: Any, residual_variance: Any, pi: Any, *shapes: Any) -> dict[str, Any]:
        """Return the scalars by which the method is usually described.

        The residual variance is None unless the trait has just one.
        """
        return {}

    def settings(self) -> list[str]:
        """Return the constants of the prior, for printing."""
        return []

    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        return MarkerEffect(context, self, placement, shares, source)


class SpikeAndSlab(MarkerTerm):
    """A regression in which a share π of the markers have an effect."""

    by_trait: ClassVar[tuple[str, ...]] = ("priors", "pi")

    def __init__(
        self, genotypes: Genotypes | pd.DataFrame, *, pi: Prior = None, **options: Any
    ) -> None:
        super().__init__(genotypes, **options)
        self.pi = pi

    def preset_share(self, context: Context) -> tuple[float, float]:
        return (5, 5) if context.preset == "bglr" else WEAK_SHARE

    def share(self, context: Context) -> Parameter:
        return share_parameter(self.name, self.pi, self.preset_share(context), whole=True)


def share_parameter(term: str, prior: Prior, preset: tuple[float, float], whole: bool) -> Parameter:
    """Return π, with the user's prior or else a Beta. `whole` allows it to be fixed at 1."""
    name, table = f"{term}_pi", None
    if prior is None:
        prior, table = pm.Beta.dist(*preset), beta_table(*preset)
    pi = Parameter(name, prior, name, "share", unit=1.0, start=0.2, table=table)
    if pi.is_fixed and prior == 1 and not whole:
        raise ModelError(f"{name} is fixed at 1, but must be below it. At 1 the term is BRR.")
    return pi


def declare_values(name: str, genotypes: Genotypes, effects: Any, dim: str) -> Any:
    """Record the marker effects in the PyMC model, and return the lines' values."""
    return pt.dot(genotypes.centred(), pm.Deterministic(f"{name}_effect", effects, dims=dim))


class _Padded(NamedTuple):
    matrix: np.ndarray
    fills: np.ndarray | None
    means: np.ndarray  # of all genotyped lines, after the shift


class _Tally(Moments):
    def add(self, latent: Any) -> None:
        super().add(latent["effects"])


class MarkerEffect(Effect):
    """A marker term on the fast sweep. Its latents are the `effects` and any local `scales`."""

    has_effect_draws = True

    def __init__(
        self,
        context: Context,
        term: MarkerTerm,
        placement: Placement,
        shares: Shares,
        genotypes: Genotypes,
    ) -> None:
        super().__init__(context, term.name, term.role, placement)
        self.term, self.genotypes, context.has_sweeps = term, genotypes, True
        markers = genotypes.markers[genotypes.varies]
        self.marker_dim, self.markers = (
            context.names.dimension("marker", markers, self.name),
            len(markers),
        )
        self.terms = self.markers
        self._variances, self._recorded_means = (
            np.empty(self.markers),
            np.empty(self.markers, np.float32),
        )
        among = Shares(shares.first[self.recorded], shares.second[self.recorded])
        for place, centred in genotypes.centred_chunks(self.recorded):
            self._variances[place] = among.variance(centred.T)
            self._recorded_means[place] = centred.mean(axis=0)
        self.spread = float(self._variances.sum())
        self._require_information(self.spread, genotypes.heterozygosity)

        self.pi = pi = term.share(context)
        self.variance = context.variance(
            self.name, *term.priors, lambda: term.bglr_prior(context, pi)
        )
        self._shapes = term.shapes()
        self._has_scales = term.draw_scales is not None or term.slabs is not None
        self.parameters = [*filter(None, [pi]), self.variance, *self._shapes]
        self.latent_bytes = self.markers * (
            8 + (pi is not None) + 4 * self._has_scales + 4 * bool(self._shapes)
        )
        self.sampler = "single-site Gibbs sweep, then a rescaling of all effects"
        if pi is not None and not pi.is_fixed:
            self.sampler += "; the sweep carries a proposal for pi"

    def _v(self, scalars: Mapping[str, Any]) -> Any:
        pi = 1 if self.pi is None else scalars[self.pi.name]
        return scalars[self.variance.name] / (pi * self.spread)

    def declare(self, scalars: Mapping[str, Any]) -> Any:
        pi = None if self.pi is None else scalars[self.pi.name]
        shapes = [scalars[shape.name] for shape in self._shapes]
        effects = self.term.declare(self._v(scalars), pi, self.marker_dim, *shapes)
        return declare_values(self.name, self.genotypes, effects, self.marker_dim)

    def derived(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        residual = self.context.residual
        given = [each and scalars[each.name] for each in (residual, self.pi, *self._shapes)]
        return self.term.derived(self._v(scalars), *given)

    def draw_prior(self, scalars: Draws, count: int, rng: np.random.Generator) -> Draws:
        pi = scalars.get(f"{self.name}_pi", 1.0)
        return {f"{self.name}_qtl": rng.binomial(self.markers, pi, count)}

    def record_covariance(self) -> Callable[[Draws, Draws], np.ndarray]:
        chunks = self.genotypes.centred_chunks(self.level)
        centred = np.vstack([part.T * self.loading for _, part in chunks])

        def covariance(scalars: Draws, latent: Draws) -> np.ndarray:
            included = latent["effects"] != 0
            scales = latent["scales"][included, None] if "scales" in latent else 1
            scaled = centred[included] * np.sqrt(self._v(scalars) * scales)
            return scaled.T @ scaled

        return covariance

    def settings(self) -> list[str]:
        return [*super().settings(), *self.term.settings()]

    def component_variance(self, scalars: Draws) -> np.ndarray:
        return scalars[self.variance.name] / self.spread * self.genotypes.heterozygosity

    def typical_variance(self, scalars: Draws, tallies: Sequence[Any]) -> float:
        if self.pi is None:
            return super().typical_variance(scalars, tallies)
        # In draws that include no marker the variance is its prior's, however small the effects
        # are, and would make a trait with no heritability look reliably predicted.
        effects = pool(tallies)
        return float(self._variances @ (effects.mean**2 + effects.variance))

    def unit_covariance(self, mean_loading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        diagonal, product = np.zeros((2, len(mean_loading)))
        for _, centred in self.genotypes.centred_chunks():
            diagonal += np.einsum("ij,ij->i", centred, centred)
            product += centred @ (mean_loading @ centred)
        return diagonal / self.spread, product / self.spread

    def block(self, slots: Mapping[str, int]) -> Block:
        share = NO_SLOT if self.pi is None else slots[self.pi.name]
        where = Slots(slots[self.variance.name], share, float(np.log(self.spread)), self.markers)
        matrix, fills, _ = self._padded(self.recorded)
        incidence, free = self.recorded_incidence(), not self.variance.is_fixed
        term, scales = self.term, None
        if self._has_scales:
            own = [slots[x.name] for x in self._shapes], [x.from_theta for x in self._shapes]
            moves = term.draw_scales, term.log_marginal, term.slabs
            scales = Scales(*own, *moves)
        return MarkerBlock(incidence, matrix, fills, where, scales, free)

    def _padded(self, rows: np.ndarray) -> _Padded:
        """Lay some lines' calls out by marker, shifted to near their mean.

        The shift keeps float32 sums accurate, and makes the layout the same for 0/1/2 and −1/0/1.
        """
        dtype, lines = self.genotypes.calls.dtype, len(rows)
        matrix = padded_zeros(self.markers, lines, dtype)
        fills, any_filled = np.zeros(len(matrix), np.float32), False
        for place, calls, means in self.genotypes.chunks(rows):
            origin = np.floor(means + 0.5 + 1e-9) if dtype == np.int8 else means
            shifted, missing = calls - origin.astype(dtype), is_missing(calls)
            if dtype == np.int8:  # without a branch, which scattered gaps would mispredict
                shifted = shifted * ~missing + missing * np.int8(MISSING)
            else:
                shifted[missing] = 0
            matrix[place, :lines], fills[place] = shifted.T, means - origin
            any_filled |= dtype == np.int8 and bool(missing.any())
        return _Padded(matrix, fills if any_filled else None, fills[: self.markers])

    @cached_property
    def _candidates(self) -> tuple[np.ndarray, _Padded]:
        """The lines without records, which the sweep leaves out."""
        lines = np.setdiff1d(np.arange(len(self.placement.levels)), self.recorded)
        return lines, self._padded(lines)

    def interpret(self, sampled: Draws, unit: float) -> tuple[np.ndarray, Draws]:
        effects, values = (sampled[name] * np.float32(unit) for name in ("effects", "values"))
        if len(self.recorded) < len(self.placement.levels):
            lines, (matrix, fills, means) = self._candidates
            recorded = values + (effects @ self._recorded_means)[:, None]
            values = np.empty((len(effects), len(self.placement.levels)), np.float32)
            values[:, self.recorded] = recorded
            uncentred = multiply(effects, matrix, fills)[:, : len(lines)]
            values[:, lines] = uncentred - (effects @ means)[:, None]
        scales = {"scales": sampled["scales"]} if "scales" in sampled else {}
        return values, {"effects": effects, **scales}

    def variables(
        self, values: np.ndarray, latent: Draws, scalars: Draws, rng: np.random.Generator
    ) -> Variables:
        effects = latent["effects"]
        drawn = {
            "effect": effects,
            "z": effects / np.sqrt(self._v(scalars), dtype=np.float32)[..., None],
        }
        if "scales" in latent:
            drawn["scale"] = latent["scales"]
            drawn["z"] /= np.sqrt(latent["scales"])
            shapes = (scalars[shape.name][..., None] for shape in self._shapes)
            drawn |= self.term.further_variables(latent["scales"], *shapes)
        if self.pi is not None:
            excluded = effects == 0
            drawn["included"] = (~excluded).view(np.int8)
            # The data do not see an excluded marker's slab, so its posterior is its prior.
            drawn["z"][excluded] = rng.standard_normal(np.count_nonzero(excluded), np.float32)
        return {f"{self.name}_{part}": (self.marker_dim, draws) for part, draws in drawn.items()}

    def latent(self, posterior: Draws) -> Draws:
        scale = f"{self.name}_scale"
        scales = {"scales": posterior[scale]} if scale in posterior else {}
        return {"effects": posterior[f"{self.name}_effect"], **scales}

    def resumed(self, point: Draws, unit: float) -> Draws:
        latent, values = self.latent(point), point[f"{self.name}_value"][self.recorded]
        return latent | {"effects": latent["effects"] / unit, "values": values / unit}

    def effect_draws(self, latent: Draws, scalars: Draws) -> np.ndarray:
        return latent["effects"]

    def reach(self, given: Any) -> Reach:
        return ByMarkers(given, self.spread)

    def working_bytes(self, chains: int) -> float:
        return self.markers * (
            len(self.placement.levels) * self.genotypes.calls.dtype.itemsize + 2000
        )

    def tally(self) -> _Tally:
        return _Tally(self.markers)

    def marker_effects(self, tallies: Sequence[Any], scalars: Draws) -> pd.DataFrame:
        summary = pool(tallies)
        pip = {} if self.pi is None else {"pip": summary.nonzero.mean(axis=0)}
        return marker_table(self.genotypes, mean=summary.mean, sd=np.sqrt(summary.variance), **pip)

    def unsettled_markers(self, tallies: Sequence[Any]) -> list[str]:
        apart = np.ptp(pool(tallies).nonzero, axis=0) > _PIP_DISAGREEMENT
        return list(self.context.names.coords[self.marker_dim][apart])
