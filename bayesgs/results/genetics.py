"""Tables of heritabilities, variance shares and genetic correlations."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.assembly import Assembly
from bayesgs.data.labels import match_column
from bayesgs.data.long_form import TRAIT
from bayesgs.diagnostics.summaries import describe
from bayesgs.errors import ModelError, preview, tell
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import BoundTerm
from bayesgs.models.sections import Section, genetic_covariances
from bayesgs.samplers.chains import Draws
from bayesgs.store import Store

KINDS = {
    "plot": "var({}) among lines, per plot",
    "entry_mean": "var({}) among lines, per entry mean",
    "component": "variance component of {}, per plot",
}
_MOST_CORRELATION_VALUES = 2**25


def _factor(assembly: Assembly, name: str) -> str:
    """Return the column of the environments, or of a factor in some `by`, that a name means."""
    env = assembly.traits.trial.env
    factors = list(dict.fromkeys([*filter(None, [env]), *assembly.crossed_factors]))
    if found := match_column(factors, name) or (name == "env" and env):
        return found
    raise ModelError(
        f"The model has no factor {name!r} to give results by. It has {preview(factors) or 'none'}."
    )


def sections_by(
    assembly: Assembly, by: Any, untested: bool
) -> tuple[list[str], dict[tuple[str, ...], tuple[int, Section]]]:
    """Return the names of the keys, and by key a trait's number and its section there."""
    wanted = [] if by is None else [by] if isinstance(by, str) else list(by)
    listed, trial = assembly.traits.listed, assembly.traits.trial
    columns = [_factor(assembly, name) for name in wanted]
    columns = [name for name in dict.fromkeys(columns) if not (listed and name == TRAIT)]
    sections = {}
    for number, part in enumerate(assembly.parts):
        records = (trial if untested else part.trial).records
        keys = (
            [()] if not columns else [*records[columns].drop_duplicates().itertuples(False, None)]
        )
        if untested and len(columns) == 1:
            keys = [(level,) for level in _known_levels(assembly, columns[0])]
        for key in keys:
            section = part.section.within(dict(zip(columns, key, strict=True))) if key else None
            trait = (assembly.traits.labels[number],) * listed
            sections[(*key, *trait)] = number, section or part.section
    return ["env" if name == trial.env else name for name in columns] + [TRAIT] * listed, sections


def _known_levels(assembly: Assembly, column: str) -> pd.Index:
    """Return the levels with records, then those that every term crossed with it also knows."""
    untested = assembly.traits.untested.get(column, pd.Index([], dtype=object))
    for crossing in (effect.crossing for effect in assembly.crossed if effect.role == "additive"):
        if column in crossing.columns:
            untested = untested[untested.isin(crossing.levels[crossing.columns.index(column)])]
    return assembly.traits.levels(column).append(untested)


def keyed(tables: dict[tuple[str, ...], pd.DataFrame], names: Sequence[str]) -> pd.DataFrame:
    """Join tables, with their keys as the last levels of the index."""
    if not names:
        return tables[()]
    joined = pd.concat(tables, names=list(names))
    order = np.roll(np.arange(joined.index.nlevels), -len(names))
    return joined.reorder_levels(order.tolist())


def _index(keys: Sequence[tuple[str, ...]], names: Sequence[str]) -> pd.Index:
    index = pd.MultiIndex.from_tuples(keys, names=names)
    return index if len(names) > 1 else index.get_level_values(0)


def require_additive(assembly: Assembly) -> None:
    if assembly.parts[0].section.breeding is None:
        raise ModelError(
            "The model has no additive term, so no breeding values or heritability. Add a "
            "genomic term, or give a Random term role='additive'."
        )


def _named(assembly: Assembly, section: Section, names: Any) -> list[BoundTerm]:
    """Return the effects of some terms, with the remainders that complete them."""
    names = [names] if isinstance(names, str) else list(names)
    owners = {effect: _term_of(assembly, effect) for effect in section.effects}
    if unknown := [name for name in names if name not in [*owners.values(), "residual"]]:
        known = preview(dict.fromkeys(owners.values()), 20)
        raise ModelError(f"There is no random term {preview(unknown)}. There are {known}.")
    return [effect for effect, owner in owners.items() if owner in names]


def _term_of(assembly: Assembly, effect: BoundTerm) -> str:
    name = assembly.names.bare(effect.name)
    return name.removesuffix("_unrelated") if effect.is_remainder else name


def _sum_of(assembly: Assembly, effects: Sequence[BoundTerm], *more: str) -> str:
    return " + ".join(dict.fromkeys([*(_term_of(assembly, effect) for effect in effects), *more]))


def heritability(
    store: Store, kind: str, by: Any, level: float, terms: Any, denominator: Any
) -> pd.DataFrame:
    assembly = store.assembly
    if terms is None:
        require_additive(assembly)
    if kind not in KINDS:
        raise ModelError(f"kind must be one of {preview(KINDS)}, not {kind!r}.")
    names, sections = sections_by(assembly, by, untested=False)
    columns = []
    for number, section in sections.values():
        if terms is not None or denominator is not None:
            genetic = section.genetic if terms is None else _named(assembly, section, terms)
            if not genetic:
                raise ModelError("terms must name at least one random term.")
            others = section.effects
            others = others if denominator is None else _named(assembly, section, denominator)
            section = section.counting(genetic, others)
        if kind == "plot" and section is assembly.parts[number].section:
            columns.append(store.scalars.arrays[assembly.parts[number].h2].ravel())
        elif kind == "component":
            columns.append(section.component_heritability(store.some_scalars()))
        else:
            columns.append(store.over_draws(_measure(section, kind)))
    keys = [*sections]
    if not assembly.traits.listed:
        keys = [(*key, assembly.response) for key in keys]
        names = [*names, "response" if TRAIT in names else TRAIT]
    table = pd.DataFrame(describe(np.column_stack(columns), level), _index(keys, names))
    varies = any(np.count_nonzero(section.weights.get(e.name, 0)) > 1 for e in section.genetic)
    rest = ["interactions"] * varies + ["residual"]
    return table.assign(
        **dict.fromkeys(assembly.caveats, True),
        definition=KINDS[kind].format(_sum_of(assembly, section.genetic))
        + ", of liability" * bool(assembly.family.classes),
        denominator=_sum_of(assembly, [*section.genetic, *section.effects], *rest),
    )


def _measure(section: Section, kind: str) -> Callable[..., np.ndarray]:
    if kind == "entry_mean":
        return section.entry_mean_heritability
    return lambda scalars, values: section.heritability(
        scalars, values, section.breeding_values(values)
    )


def variance_shares(store: Store, by: Any, level: float, terms: Any) -> pd.DataFrame:
    assembly = store.assembly
    names, sections = sections_by(assembly, by, untested=False)
    tables = {}
    for key, (_, section) in sections.items():
        groups = [[effect] for effect in section.effects]
        if terms is not None:
            listed = [terms] if isinstance(terms, str) else terms
            groups = [found for each in listed if (found := _named(assembly, section, each))]
        counted = [effect for group in groups for effect in group]
        if len(set(counted)) < len(counted):
            raise ModelError("terms names a term twice, so the shares would not add up.")
        merged = [effect for effect in counted if effect in assembly.confounding.effects]
        apart = [own for group in groups if (own := [e for e in group if e not in merged])]

        draws = store.over_draws(partial(_variances, section, apart, merged))
        labels = [[assembly.names.bare(effect.name) for effect in own] for own in [*apart, merged]]
        labels[-1].append("residual")
        columns: dict[str, Any] = describe(draws / draws.sum(axis=1, keepdims=True), level)
        columns |= {f"variance_{name}": x for name, x in describe(draws, level).items()}
        columns["definition"] = [
            " + ".join(dict.fromkeys(_basis(section, effect) for effect in own)) for own in apart
        ] + ["variance of an average record"]
        columns["denominator"] = _sum_of(assembly, counted, "residual")
        tables[key] = pd.DataFrame(columns, pd.Index(map("+".join, labels), name="term"))
    return keyed(tables, names)


def _basis(section: Section, effect: BoundTerm) -> str:
    return f"variance among {'lines' if effect in section.genetic else 'records'}"


def _variances(
    section: Section, apart: Sequence[Any], merged: Sequence[Any], scalars: Draws, values: Draws
) -> np.ndarray:
    *own, rest = (sum(section.variance(e, values) for e in group) for group in [*apart, merged])
    return np.column_stack([*own, rest + section.residual_variance(scalars)])


def genetic_correlations(store: Store, between: Any, level: float) -> pd.DataFrame:
    assembly = store.assembly
    require_additive(assembly)
    listed = assembly.traits.listed
    if between is None:
        between = TRAIT if listed else next(iter(assembly.crossed_factors), "env")
    between = [between] if isinstance(between, str) else list(between)
    names, sections = sections_by(assembly, between, untested=False)
    keys, within_trait = [*sections], listed and match_column(between, TRAIT) is None
    pairs = [
        (i, j)
        for i, j in itertools.combinations(range(len(keys)), 2)
        if not within_trait or keys[i][-1] == keys[j][-1]
    ]
    if not pairs:
        raise ModelError(f"Genetic correlations need two or more levels of {preview(between)}.")
    scalars = store.some_scalars(_MOST_CORRELATION_VALUES // len(keys) ** 2)
    covariances = genetic_covariances([section for _, section in sections.values()], scalars)
    sds, (first, second) = np.sqrt(np.einsum("dii->di", covariances)), np.transpose(pairs)
    draws = covariances[:, first, second] / (sds[:, first] * sds[:, second])
    paired = len(names) - within_trait
    labels = [(*keys[i][:paired], *keys[j]) for i, j in pairs]
    levels = [f"{name}_{side}" for side in (1, 2) for name in names[:paired]] + names[paired:]
    table = pd.DataFrame(describe(draws, level), _index(labels, levels))
    table.loc[_is_assumed(assembly, draws, listed and not within_trait)] = np.nan
    return table


def _is_assumed(assembly: Assembly, draws: np.ndarray, between_traits: bool) -> np.ndarray:
    """Mark the correlations that the model fixes at 0 or 1, and tell of those that it shrinks."""
    first = draws[0].round()
    assumed = (np.abs(draws - first) < 1e-9).all(axis=0)
    if assumed.any():
        tell(
            f"{assumed.sum():,} genetic correlations are NaN, as the model fixes them at "
            f"{' or '.join(f'{x:g}' for x in np.unique(np.abs(first[assumed])))}. To estimate "
            "them, give a genomic term Unstructured or FactorAnalytic."
        )
    elif between_traits:
        apart = [
            assembly.names.bare(effect.name)
            for effect in assembly.parts[0].section.effects
            if effect.role == "additive"
            and not (isinstance(effect, CrossedEffect) and effect.crossing.correlates(TRAIT))
        ]
        if apart:
            tell(
                f"The model takes {preview(apart)} for independent between traits, which pulls "
                "their genetic correlations towards 0."
            )
    return assumed
