"""Compare fits by leave-one-out density, estimated with Pareto-smoothed importance sampling."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from bayesgs.checking.pointwise import Pointwise, pointwise
from bayesgs.errors import ModelError, preview, tell
from bayesgs.samplers.compiled import one_blas_thread

if TYPE_CHECKING:
    from bayesgs.fit import Fit

_RECORDS_FOR_EFFICIENCY = 20
_FEWEST_DRAWS = 100


def leave_one_out(fit: "Fit", draws: int | None) -> Any:
    own = _pointwise(fit, draws)
    return _estimate(own, _usable([own]))


def compare(fits: Mapping[str, "Fit"], *, draws: int | None = None) -> pd.DataFrame:
    """Rank fits of the same records by how well each predicts a record from all the others.

    Parameters
    ----------
    fits
        By name.
    draws
        About how many of each to use. By default 4,000, or 400 where each needs a matrix inverse.

    Returns
    -------
    DataFrame
        The best first, with ArviZ's elpd, se, elpd_diff, dse and stacking weight. `worst_k` is the
        largest Pareto k, `unreliable` counts the records whose k is too high for their part of the
        estimate to be trusted, and `integrated` names the terms that were integrated out.
    """
    import arviz_stats

    if not (isinstance(fits, Mapping) and len(fits) > 1) or not all(
        hasattr(fit, "loo") for fit in fits.values()
    ):
        raise ModelError("compare takes a dict of two or more fits, by name.")
    # A probability of a class or of a bound is no density, so those must match too.
    responses = {name: _measured(fit._assembly) for name, fit in fits.items()}
    first, *others = fits
    if apart := [k for k in others if not np.array_equal(responses[k], responses[first])]:
        raise ModelError(
            f"{preview(apart)} and {first!r} were fitted to different records, so their densities "
            "cannot be compared. Give all the same rows, in the same order and units."
        )
    densities = {name: _pointwise(fit, draws) for name, fit in fits.items()}
    usable = _usable([*densities.values()])
    estimates = {name: _estimate(own, usable, f" of {name!r}") for name, own in densities.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        weights = arviz_stats.compare(estimates)["weight"]
    best, rows = max(estimates.values(), key=lambda each: each.elpd), {}
    for name, own in estimates.items():
        behind = (own.elpd_i - best.elpd_i).values
        rows[name] = {
            "elpd": own.elpd,
            "se": own.se,
            "elpd_diff": behind.sum(),
            "dse": np.sqrt(len(behind) * behind.var()),
            "weight": weights[name],
            "worst_k": float(own.pareto_k.max()),
            "unreliable": int((own.pareto_k > own.good_k).sum()),
            "integrated": ", ".join(densities[name].integrated),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    return table.sort_values("elpd", ascending=False)


def _measured(assembly: Any) -> np.ndarray:
    return np.r_[assembly.y, assembly.family.is_exact, len(assembly.family.classes)]


def _pointwise(fit: "Fit", draws: int | None) -> Pointwise:
    fit.check()  # refuses a fit that has no posterior
    if chosen := list(fit.model.selections):
        tell(
            f"All records took part in the choice that {preview(chosen)} made, so its "
            "leave-one-out density is too high. Use cross_validate."
        )
    with one_blas_thread():
        own = pointwise(fit._store, draws)
    if own.log_density[..., 0].size < _FEWEST_DRAWS:
        raise ModelError(
            f"Leave-one-out needs {_FEWEST_DRAWS} stored draws. Fit with more draws or memory_mb."
        )
    return own


def _usable(densities: list[Pointwise]) -> np.ndarray:
    usable = ~np.any([np.isnan(own.log_density[0, 0]) for own in densities], axis=0)
    if not usable.all():
        tell(f"{(~usable).sum():,} records alone determine a fixed effect, and are not scored.")
    return usable


def _estimate(own: Pointwise, usable: np.ndarray, whose: str = "") -> Any:
    import arviz_stats

    log_density, dims = own.log_density[..., usable], ("chain", "draw", "record")
    # Where nothing is left to sample, the densities are exact, but ArviZ needs a tail to fit.
    log_density = log_density + 1e-9 * np.random.default_rng(0).random((*log_density.shape[:2], 1))
    sample = log_density[..., :: -(-usable.sum() // _RECORDS_FOR_EFFICIENCY)]
    efficiency = array_stats.ess(np.moveaxis(sample, -1, 0), method="mean", relative=True)
    data = xr.Dataset({"y": (dims, log_density)}, {"record": np.flatnonzero(usable)})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        estimate = arviz_stats.loo(
            xr.DataTree.from_dict({"log_likelihood": data}),
            pointwise=True,
            reff=min(float(np.median(efficiency)), 1.0),
        )
    if high := int((estimate.pareto_k > estimate.good_k).sum()):
        tell(
            f"{high:,} of {usable.sum():,} records{whose} have a Pareto k over "
            f"{estimate.good_k:.2f}, so the estimate may be too high. Use more draws, or "
            "cross_validate."
        )
    return estimate
