"""Selection decisions, from the joint draws of all lines' breeding values."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesgs.data.labels import as_labels, find_column, levels_of, listed, near_matches
from bayesgs.diagnostics.summaries import bounds
from bayesgs.errors import DataError, ModelError, preview, whole_number
from bayesgs.results.genetics import require_additive
from bayesgs.samplers.moments import pool
from bayesgs.store import Store


def ranking(
    store: Store, top: Any, checks: Any, weights: Any, among: Any, level: float
) -> pd.DataFrame:
    assembly = store.assembly
    require_additive(assembly)
    traits = assembly.traits.labels
    if weights is None and len(traits) == 1:
        weights = {traits[0]: 1}
    weights = weights.to_dict() if isinstance(weights, pd.Series) else weights
    if not (
        isinstance(weights, Mapping)
        and weights
        and all(isinstance(x, Real) and np.isfinite(float(x)) for x in weights.values())
    ):
        raise ModelError(f"Give weights by trait, as in weights={{{traits[0]!r}: 1}}.")
    breeding = assembly.parts[0].section.breeding
    assert breeding is not None
    lines, draws, mean = breeding.lines, 0.0, 0.0
    for trait, weight in weights.items():
        number = traits.get_loc(find_column(traits, trait, "the weights"))
        own = store.judged.arrays[assembly.parts[number].h2]  # type: ignore[index]
        draws = draws + weight * own.reshape(-1, len(lines))
        mean = mean + weight * pool(store.breeding_moments[number]).mean  # type: ignore[index]
    chosen = np.arange(len(lines)) if among is None else _places(lines, among)
    own = np.asarray(draws)[:, chosen]
    columns = {
        "mean": np.asarray(mean)[chosen],
        "sd": own.std(axis=0, dtype=float),
        **bounds(own, level),
    }
    # Lines that a model cannot tell apart share their ranks, and the places that those win.
    best, worst = (stats.rankdata(-own, method, axis=1) for method in ("min", "max"))
    columns["rank"] = (best + worst).mean(axis=0) / 2
    if top is not None:
        won = (whole_number("top", top, 1) - best + 1) / (worst - best + 1)
        columns["p_top"] = np.clip(won, 0, 1).mean(axis=0, dtype=float)
    if checks is not None:
        bar = np.asarray(draws)[:, _places(lines, checks)].max(axis=1, keepdims=True)
        columns["p_beats_check"] = np.mean(own > bar, axis=0)
    table = pd.DataFrame(columns, lines[chosen].rename("line"))
    return table.sort_values("mean", ascending=False, kind="stable")


def _places(lines: pd.Index, wanted: Any) -> np.ndarray:
    labels = levels_of(as_labels(listed(wanted)))
    if len(absent := labels.difference(lines, sort=False)) or labels.empty:
        raise DataError(
            f"There is no breeding value of [{preview(absent)}].{near_matches(absent, lines)}"
        )
    return lines.get_indexer(labels)
