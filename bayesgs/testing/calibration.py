"""Simulation-based calibration (Talts et al. 2018).

Truths and records are drawn from a model's declaration, and each truth is ranked among the draws of
a fit to its records. If the sampler is right, the ranks are uniform.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

from bayesgs.errors import ConvergenceWarning, ModelError, silenced
from bayesgs.model import Model
from bayesgs.models.distributions import UNCOMPILED
from bayesgs.store import FIXED

_RANKED = ("h2", "_variance", "_pi", "_df", "_eta", "_correlation", "_split_1", "_split_2")
_INTERVAL = 0.95


@dataclass(frozen=True, eq=False)
class Calibration:
    """The outcome of `calibrate`.

    Attributes
    ----------
    ranks
        By replicate and quantity, the share of the draws that lie below the truth.
    converged
        By replicate.
    """

    ranks: pd.DataFrame
    converged: pd.Series

    def summary(self, confidence: float = 0.99, studies: int = 1) -> pd.DataFrame:
        """Judge each quantity's ranks, and the coverage of its 95% intervals.

        `shift` and `width` are the largest distances from uniform of the ranks' distribution, and
        of that of their distances from ½. Both must be within `band`, and the `coverage` within
        `lowest` to `highest`. The bands hold together, over all quantities of so many `studies`.
        """
        count, alpha = len(self.ranks), (1 - confidence) / (3 * self.ranks.shape[1] * studies)
        folded = (2 * self.ranks - 1).abs()
        lowest, highest = np.array(stats.binom.interval(1 - alpha, count, _INTERVAL)) / count
        table = pd.DataFrame(
            {
                "shift": stats.ks_1samp(self.ranks, stats.uniform.cdf).statistic,
                "width": stats.ks_1samp(folded, stats.uniform.cdf).statistic,
                "band": stats.kstwo.isf(alpha, count),
                "coverage": (folded < _INTERVAL).mean(),
            }
        ).assign(lowest=lowest, highest=highest)
        uniform = table[["shift", "width"]].max(axis=1) <= table["band"]
        return table.assign(inside=uniform & table["coverage"].between(lowest, highest))


def calibrate(
    model: Model,
    replicates: int = 200,
    seed: int = 0,
    *,
    fitted: Callable[[pd.DataFrame], Model] | None = None,
    **options: Any,
) -> Calibration:
    """Rank the scalars, a fixed effect, and the first and last line's breeding values.

    Parameters
    ----------
    model
        Its responses only show where there are records. Every prior must be given, since the
        presets depend on the responses.
    fitted
        Makes the model to fit from each replicate's data, to see what a wrong one covers. By
        default it is `model` itself.
    options
        Arguments of `Model.fit`. By default the chains run until they converge.
    """
    truths, responses = _simulate(model, replicates, seed)
    rng, rows, converged = np.random.default_rng([seed, 1]), [], []
    for replicate, y in enumerate(responses):
        data = _with_responses(model, y)
        with silenced(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            own = fitted(data) if fitted else Model(data, **model._arguments)
            if not (fitted or replicate) and _priors(own) != _priors(model):
                raise ModelError("The priors depend on the responses. Give every term its own.")
            fit = own.fit(seed=int(rng.integers(2**32)), progress=False, **options)
        store = fit._store
        drawn = _quantities(own, store.scalars_at(1), store.values_at(1))
        rows.append(
            {k: _rank(drawn[k], x[replicate], rng) for k, x in truths.items() if k in drawn}
        )
        converged.append(fit.converged)
    return Calibration(pd.DataFrame(rows), pd.Series(converged))


def _priors(model: Model) -> list[str]:
    return [str(parameter) for parameter in model._assembly.parameters]


def _rank(draws: np.ndarray, truth: float, rng: np.random.Generator) -> float:
    tied = np.isclose(draws, truth, 1e-9, 1e-12)
    return (np.sum(draws[~tied] < truth) + rng.random() * (tied.sum() + 1)) / (len(draws) + 1)


def _quantities(model: Model, scalars: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    assembly, label = model._assembly, model._assembly.names.label
    found = {
        label(name): draws
        for name, draws in scalars.items()
        if name in assembly.kept_dims or assembly.names.bare(name).endswith(_RANKED)
    }
    for correlation in assembly.correlations:
        labels, draws = correlation.pairs(scalars[correlation.variable])
        found |= dict(zip(labels, draws.T, strict=True))
    found["last fixed effect"] = values[FIXED][:, -1]
    names = assembly.traits.family("breeding_value")
    for name, draws in zip(names, assembly.breeding_values(values), strict=False):
        found |= {f"first {label(name)}": draws[:, 0], f"last {label(name)}": draws[:, -1]}
    return found


def _simulate(model: Model, count: int, seed: int) -> tuple[dict[str, Any], np.ndarray]:
    assembly, declared = model._assembly, model.to_pymc()
    informed = {parameter.name for part in assembly.parts for parameter, _ in part.fixed.informed}
    fixed = [name for p in assembly.parts for name in (p.fixed.intercept, *p.fixed.labels)]
    # A flat prior is calibrated at any value of its parameter, so these need not be drawn.
    flat = [declared[name] for name in fixed if name not in informed]
    declared = pm.do(declared, {rv: np.ones(rv.shape.eval(mode=UNCOMPILED)) for rv in flat})
    names = list(declared.named_vars)
    arrays = pm.draw([declared[name] for name in names], count, seed, mode=UNCOMPILED)
    drawn = dict(zip(names, arrays, strict=True))
    scalars = assembly.read_scalars(drawn)
    values = {effect.name: drawn[f"{effect.name}_value"] for effect in assembly.effects}
    values[FIXED] = np.column_stack([drawn[name] for name in fixed])
    scalars |= assembly.heritabilities(scalars, values, assembly.breeding_values(values))
    scalars |= {name: drawn[name] for name, dims in assembly.kept_dims.items() if not dims}
    truths = _quantities(model, scalars, values)
    places = assembly.residual.observed(np.arange(1.0, len(assembly.y) + 1))[1]
    responses = drawn[assembly.observed][:, places > 0][:, np.argsort(places[places > 0])]
    return {k: x for k, x in truths.items() if np.ptp(x) or k == "last fixed effect"}, responses


def _with_responses(model: Model, y: np.ndarray) -> pd.DataFrame:
    data = model._data.copy()
    for part in model._assembly.parts:
        name, column = part.trial.response, np.full(len(data), np.nan)
        column[np.flatnonzero(model._kept)[part.trial.rows[name].notna()]] = y[part.records]
        data[name] = column
    return data
