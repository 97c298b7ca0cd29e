"""Tables of one term's effects, by level or by marker."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgs.assembly import Assembly
from bayesgs.data.long_form import TRAIT
from bayesgs.diagnostics.summaries import bounds, describe
from bayesgs.errors import ModelError, preview
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import BoundTerm
from bayesgs.results.genetics import keyed
from bayesgs.samplers.moments import pool
from bayesgs.store import FIXED, Store


def marker_terms(store: Store) -> list[str]:
    return list(dict.fromkeys(map(store.assembly.names.bare, store.tallies)))


def marker_effects(store: Store, term: str | None) -> pd.DataFrame:
    assembly, names = store.assembly, marker_terms(store)
    if not names:
        raise ModelError("No term has markers. GBLUP has them when it is given Genotypes.")
    if term is None and len(names) == 1:
        term = names[0]
    if term not in names:
        raise ModelError(f"Name one of the terms that have markers: {preview(names)}.")
    tables = {}
    for number, part in enumerate(assembly.parts):
        effect: Any = next(e for e in part.section.effects if assembly.names.bare(e.name) == term)
        tallies = store.tallies[effect.name]
        if isinstance(effect, CrossedEffect):
            tables[number] = effect.trait_marker_effects(number, tallies, store.some_scalars())
        else:
            tables[number] = effect.marker_effects(tallies, store.scalars.arrays)
    return by_trait(assembly, tables)


def effect_terms(assembly: Assembly) -> list[str]:
    names = [name.removesuffix("_effect") for name in assembly.fixed_labels]
    names += [effect.name for effect in assembly.effects]
    return list(dict.fromkeys(map(assembly.names.bare, names)))


def effects(store: Store, term: str, level: float) -> pd.DataFrame:
    assembly, tables = store.assembly, {}
    if term not in (known := effect_terms(assembly)):
        raise ModelError(f"There is no term {term!r} with effects. There are {preview(known, 20)}.")
    for effect in assembly.crossed:
        if effect.name == term:
            table = _values(store, effect, level)
            names = [*effect.crossing.columns, effect.dim]
            levels = [*effect.crossing.levels, effect.placement.levels]
            if len(names) == 1:
                return table.set_axis(levels[0].rename(effect.dim))
            index = pd.MultiIndex.from_product(levels, names=names)
            return table.set_axis(index).reorder_levels([-1, *range(len(names) - 1)])
    fixed = assembly.split_fixed(store.values.arrays[FIXED])
    for number, part in enumerate(assembly.parts):
        for variable, labels in part.fixed.labels.items():
            if assembly.names.bare(variable) == f"{term}_effect":
                columns = describe(fixed[variable].reshape(-1, len(labels)), level)
                tables[number] = pd.DataFrame(columns, pd.Index(labels, name="coefficient"))
        for plain in part.effects:
            if assembly.names.bare(plain.name) == term:
                index = plain.placement.levels.rename(plain.dim)
                tables[number] = _values(store, plain, level).set_axis(index)
    return by_trait(assembly, tables)


def _values(store: Store, effect: BoundTerm, level: float) -> pd.DataFrame:
    moments = pool(store.value_moments[effect.name])
    draws = store.values.arrays[effect.name].reshape(-1, len(moments.mean))
    columns = {"mean": moments.mean, "sd": np.sqrt(moments.variance), **bounds(draws, level)}
    return pd.DataFrame(columns)


def by_trait(assembly: Assembly, tables: dict[int, pd.DataFrame]) -> pd.DataFrame:
    traits = assembly.traits
    if not traits.listed:
        return tables[0]
    return keyed({(traits.labels[k],): table for k, table in tables.items()}, [TRAIT])
