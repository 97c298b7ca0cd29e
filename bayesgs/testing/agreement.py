"""The fast path beside plain PyMC, within Monte Carlo error."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from bayesgs.errors import ConvergenceWarning, silenced
from bayesgs.fit import Fit
from bayesgs.model import Model
from bayesgs.models.term import Term
from bayesgs.models.trial import ROW, WEIGHTS

Z_LIMIT = 4.5
"""A right sampler exceeds this in about 1 of 150,000 comparisons."""

_ELEMENTS = 3
_LEAST_ESS = 50
_FAST_PER_PLAIN = 4


def check_term(
    term: Term,
    data: pd.DataFrame,
    response: str,
    beside: Sequence[Term] = (),
    *,
    draws: int = 1000,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Run `check_model` on a model with this term. A few dozen records are best.

    Parameters
    ----------
    beside
        The model's other terms.
    options
        Further arguments of `Model`.
    """
    return check_model(Model(data, response, [*beside, term], **options), draws=draws, seed=seed)


def check_model(model: Model, *, draws: int = 1000, seed: int = 0) -> pd.DataFrame:
    """Raise AssertionError unless the fast path has the posterior that the declaration defines.

    The mean and the spread of every variable, and of three elements of each array, must be within
    4.5 Monte Carlo errors of plain `pm.sample`'s. The records, given again as new rows, must be
    predicted as they were fitted.

    Parameters
    ----------
    draws
        For each of two plain chains. The fast path makes four times as many.

    Returns
    -------
    DataFrame
        Each comparison's `fast`, `plain` and `z`, and the smaller `ess`.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        options: dict[str, Any] = {"chains": 2, "cores": 1, "progress": False}
        fast = model.fit(_FAST_PER_PLAIN * draws, seed=seed, **options)
        plain = model.fit(draws, max(draws // 2, 400), seed=seed + 1, sampler="pymc", **options)
    ours, theirs = (fit.idata["posterior"].to_dataset() for fit in (fast, plain))
    if apart := set(ours.data_vars) ^ set(theirs.data_vars):
        raise AssertionError(f"Only one of the samplers has {sorted(map(str, apart))}.")
    rows: dict[tuple[Any, str], Any] = {}
    for name in ours.data_vars:
        both = [
            x[name].values.reshape(2, x.sizes["draw"], -1).astype(float) for x in (ours, theirs)
        ]
        if ours[name].dims != theirs[name].dims or both[0].shape[2] != both[1].shape[2]:
            raise AssertionError(f"The samplers give {name!r} different dimensions.")
        for j in np.unique(np.linspace(0, both[0].shape[2] - 1, _ELEMENTS).astype(int)):
            label = f"{name}[{j}]" if ours[name].ndim > 2 else name
            rows |= {(label, k): row for k, row in _compare(*(x[..., j] for x in both)).items()}
    table = pd.DataFrame(rows, ["fast", "plain", "z", "ess"]).T.rename_axis(["variable", "moment"])
    if len(wrong := table[~(table["z"].abs() < Z_LIMIT)]):
        raise AssertionError(f"The fast path and PyMC differ beyond Monte Carlo error:\n{wrong}")
    if table["ess"].min() < _LEAST_ESS:
        slowest = table["ess"].idxmin()[0]  # type: ignore[index]
        raise AssertionError(f"{slowest!r} mixes too slowly to tell. Use more draws.")
    for fit in (fast, plain):
        _check_prediction(fit)
    return table


def _compare(fast: np.ndarray, plain: np.ndarray) -> dict[str, Any]:
    if np.allclose(np.append(fast, plain), fast.flat[0], 1e-6, 1e-9):
        return {}
    if (fast > 0).all() and (plain > 0).all():  # a variance's own moments may not exist
        fast, plain = np.log(fast), np.log(plain)
    rows, centre = {}, np.append(fast, plain).mean()
    # The error of a squared distance needs a fourth moment, which heavy-tailed priors can lack.
    distances = [np.abs(x - centre) for x in (fast, plain)]
    for moment, both in (("mean", [fast, plain]), ("spread", distances)):
        sizes = [float(array_stats.ess(x, method="mean")) if np.ptp(x) else x.size for x in both]
        error = np.sqrt(sum(x.var() / size for x, size in zip(both, sizes, strict=True)))
        a, b = (x.mean() for x in both)
        rows[moment] = a, b, (a - b) / max(error, 1e-9 * abs(a), 1e-300), min(sizes)
    return rows


def _check_prediction(fit: Fit) -> None:
    rows = fit._assembly.traits.trial.rows
    given = rows.drop(columns=[ROW, WEIGHTS, "trait"], errors="ignore")
    with silenced():
        fitted = fit.predict()
        if fitted["mean"].hasnans:
            return
        again = fit.predict(given)
    # New rows take a declared term's values from thinned draws, whose mean is a little off.
    if not (np.abs(again["mean"] - fitted["mean"]) <= 0.25 * fitted["sd"] + 1e-6).all():
        raise AssertionError("The records, given again as new rows, are predicted differently.")
