"""Which conclusions lean on which prior, by power scaling (Kallioinen et al. 2024).

Only priors at the top of the hierarchy are scaled. That of the effects is the method itself.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy import stats

from bayesgs.samplers.chains import Draws
from bayesgs.store import FIXED, Store

THRESHOLD = 0.05
_POWERS = 0.99, 1.01
_MOST_DRAWS = 8000
_MOST_LISTED = 12


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """How far each conclusion moves when one prior is made a little stronger or weaker.

    It prints in plain words.

    Attributes
    ----------
    table
        ArviZ's power-scaling sensitivity, with conclusions in rows and priors in columns.
    """

    table: pd.DataFrame

    @property
    def flagged(self) -> pd.Series:
        """The pairs of conclusion and prior that reach 0.05, the largest first."""
        pairs = self.table.stack()
        return pairs[pairs >= THRESHOLD].sort_values(ascending=False)

    def __repr__(self) -> str:
        if self.flagged.empty:
            return f"No conclusion leans on a prior: every sensitivity is below {THRESHOLD}."
        leaning = self.table[self.table.max(axis=1) >= THRESHOLD]
        lines = [f"These lean on a prior (power-scaling sensitivity of {THRESHOLD} or more):"]
        for name, row in leaning[:_MOST_LISTED].iterrows():
            priors = row[row >= THRESHOLD].nlargest(3).items()
            lines.append(f"  {name}: on {', '.join(f'{k} ({x:.2f})' for k, x in priors)}")
        if len(leaning) > _MOST_LISTED:
            lines.append(f"  and {len(leaning) - _MOST_LISTED} more")
        advice = "The data say little of them, or disagree with the prior. Fit again with another."
        return "\n".join([*lines, advice])


def sensitivity(store: Store) -> Sensitivity:
    step = store.step_for(_MOST_DRAWS)
    scalars, values = store.kept_at(step), store.values_at(step)
    conclusions, table = _conclusions(store, scalars, values), {}
    for name, log_prior in _log_priors(store, scalars, values[FIXED]).items():
        table[name] = np.zeros(len(conclusions))
        if np.ptp(log_prior) > 1e-9:  # a uniform prior is the same at any power
            # ArviZ fits a tail to the weights, which a chain's repeated values would not have.
            log_prior = log_prior + 1e-9 * np.random.default_rng(0).random(len(log_prior))
            weights = [np.exp(array_stats.power_scale_lw(log_prior, power)) for power in _POWERS]
            lower, upper = (own[None] / own.sum() for own in weights)
            table[name][:] = [
                array_stats.power_scale_sense(draws[None], lower, upper, *_POWERS)
                for draws in conclusions.values()
            ]
    index = pd.Index(list(conclusions), name="conclusion")
    return Sensitivity(pd.DataFrame(table, index, dtype=float).rename_axis(columns="prior"))


def _log_priors(store: Store, scalars: Draws, fixed: np.ndarray) -> Draws:
    assembly, priors = store.assembly, {}
    densities: dict[int, Any] = {}
    for parameter in assembly.parameters:
        if not parameter.is_fixed:
            if id(parameter.prior) not in densities:
                densities[id(parameter.prior)] = parameter.compile()
            density = densities[id(parameter.prior)]
            priors[parameter.variable] = density(scalars[parameter.variable])
    for correlation in assembly.correlations:
        shapes = correlation.shapes_at(scalars)
        partials = np.clip(scalars[correlation.variable], 1e-15, 1 - 1e-15)
        priors[correlation.name] = stats.beta.logpdf(partials, shapes, shapes).sum(axis=1)
    for effect in assembly.effects:
        priors |= effect.log_priors(scalars)
    coefficients = assembly.split_fixed(fixed)
    for parameter, _ in (each for part in assembly.parts for each in part.fixed.informed):
        if not parameter.is_fixed:
            own = coefficients[parameter.name]
            priors[parameter.name] = parameter.compile()(own.ravel()).reshape(own.shape).sum(axis=1)
    return {assembly.names.label(name): draws for name, draws in priors.items()}


def _conclusions(store: Store, scalars: Draws, values: Draws) -> Draws:
    assembly, label = store.assembly, store.assembly.names.label
    found = {}
    best = assembly.traits.family("top_breeding_value")
    for part, name, own in zip(
        assembly.parts, best, assembly.breeding_values(values), strict=False
    ):
        found[label(part.h2)] = scalars[part.h2]
        found[label(name)] = own[:, own.mean(axis=0).argmax()].astype(float)
    names = [parameter.name for parameter in assembly.parameters]
    names += [name for name, dims in assembly.kept_dims.items() if not dims]
    found |= {label(name): scalars[name] for name in names}
    for correlation in assembly.correlations:
        labels, draws = correlation.pairs(scalars[correlation.variable])
        found |= dict(zip(labels, draws.T, strict=True)) if len(labels) <= 15 else {}
    coefficients = assembly.split_fixed(values[FIXED])
    for parameter, _ in (each for part in assembly.parts for each in part.fixed.informed):
        labels = [f"{parameter.name}[{x}]" for x in assembly.fixed_labels[parameter.name][:15]]
        found |= dict(zip(labels, coefficients[parameter.name].T, strict=False))
    return {name: draws for name, draws in found.items() if np.ptp(draws) > 0}
