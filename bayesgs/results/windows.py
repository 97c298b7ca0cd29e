"""The share of a marker term's variance that each window of the genome explains, draw by draw."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.genotypes import Genotypes, centre
from bayesgs.data.maps import checked_map
from bayesgs.diagnostics.summaries import describe
from bayesgs.errors import ModelError, preview, whole_number
from bayesgs.models.effect import Effect
from bayesgs.results.effects import by_trait
from bayesgs.store import Store

USUAL_MARKERS = 20
_DRAWS = 1000
_LEAST_SHARE = 0.01


def window_terms(store: Store) -> list[str]:
    assembly = store.assembly
    effects = (e for part in assembly.parts for e in part.effects if e.has_effect_draws)
    return list(dict.fromkeys(assembly.names.bare(effect.name) for effect in effects))


def windows(
    store: Store, term: str | None, size: Any, markers: Any, map: Any, share: Any, level: float
) -> pd.DataFrame:
    assembly, names = store.assembly, window_terms(store)
    term = names[0] if term is None and len(names) == 1 else term
    if term not in names:
        raise ModelError(
            f"Name a term with draws of marker effects: {preview(names) or 'there is none'}. "
            "For GBLUP's, use BRR."
        )
    if not (share is None or (isinstance(share, Real) and 0 <= float(share) < 1)):
        raise ModelError(f"share must lie between 0 and 1; got {share!r}.")
    tables = {}
    for number, part in enumerate(assembly.parts):
        effect = next(e for e in part.effects if assembly.names.bare(e.name) == term)
        places = _places(effect.genotypes, size, markers, map)
        shares = _shares(store, effect, places["window"])
        table = places.groupby("window").agg(
            chromosome=("chromosome", "first"),
            start=("position", "min"),
            end=("position", "max"),
            first=("marker", "first"),
            last=("marker", "last"),
            markers=("marker", "size"),
        )
        # With few windows each has a large share, whether or not it holds a QTL.
        least = np.clip(2 / len(table), _LEAST_SHARE, 0.5) if share is None else share
        wppa = np.mean(shares > least, axis=0) if len(table) > 1 else np.nan
        tables[number] = table.assign(**describe(shares, level), wppa=wppa)
    return by_trait(assembly, tables)


def _places(genotypes: Genotypes, size: Any, markers: Any, table: Any) -> pd.DataFrame:
    """Return the markers that vary, in the genome's order, indexed by their place among those."""
    names, table = genotypes.markers[genotypes.varies], genotypes.map if table is None else table
    if size is not None and table is None:
        raise ModelError("Windows of a length (size=, --window) need a map (map=, --map).")
    if size is not None and not (markers is None and isinstance(size, Real) and float(size) > 0):
        raise ModelError("size= takes a positive number in the map's units, and no markers=.")
    if table is None:
        places = pd.DataFrame({"chromosome": "", "position": np.flatnonzero(genotypes.varies) + 1})
    else:
        places = checked_map(table, names, complete=False).reset_index(drop=True)
    places = (
        places.assign(marker=names).dropna().sort_values(["chromosome", "position"], kind="stable")
    )
    if size is None:
        count = USUAL_MARKERS if markers is None else whole_number("markers", markers, 1)
        bins = places.groupby("chromosome", observed=True).cumcount() // count
    else:
        bins = places["position"] // size
    return places.assign(
        window=places.groupby(["chromosome", bins], observed=True, sort=False).ngroup() + 1
    )


def _shares(store: Store, effect: Effect, window: pd.Series) -> np.ndarray:
    step = max(store.step_for(_DRAWS), store.latent_stride // store.values.stride)
    effects = effect.effect_draws(store.latents_at(effect, step), store.kept_at(step))
    whole = store.values.flat(step, [effect.name])[effect.name][:, effect.recorded].var(
        axis=1, dtype=float
    )
    genotypes, columns, variances = effect.genotypes, np.flatnonzero(effect.genotypes.varies), []
    for places in window.groupby(window).groups.values():
        own, chosen = effects[:, places], columns[places]
        x = centre(genotypes.calls.take(chosen, effect.recorded), genotypes.means[chosen])
        x -= x.mean(axis=0)
        squares = (own @ (x.T @ x)) * own if len(chosen) < len(x) else (own @ x.T) ** 2
        variances.append(squares.sum(axis=1) / len(x))
    return np.column_stack(variances) / np.where(whole > 0, whole, np.inf)[:, None]
