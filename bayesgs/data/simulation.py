"""Simulated genotypes and trials, with their true values."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesgs.data.calls import Calls
from bayesgs.data.genotypes import Genotypes
from bayesgs.errors import ModelError, whole_number

MOST_CALLS = 4_000_000_000
MOST_VALUES = 50_000_000
_QUARTILE = float(special.ndtri(0.75))  # cuts a normal into the ratio 1:2:1
_CALLS_PER_CHUNK = 2**22


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated trial.

    Attributes
    ----------
    genotypes : Genotypes
    phenotypes
        A row for each plot: line, env if there are several, and a column for each trait.
    true_values
        The genetic values in the same layout, with a row for each line in each environment.
    breeding_values
        Their averages over the environments, by line.
    effects
        Each QTL's effect per unit of dosage, by marker and, if there are several, environment.
    """

    genotypes: Genotypes
    phenotypes: pd.DataFrame
    true_values: pd.DataFrame
    breeding_values: pd.DataFrame
    effects: pd.DataFrame


def simulate(
    lines: int = 300,
    markers: int = 5000,
    h2: Any = 0.5,
    qtl: float = 0.05,
    *,
    relatedness: float = 0.5,
    linkage: float = 0.0,
    chromosomes: int = 1,
    environments: int = 1,
    env_correlation: Any = 0.6,
    traits: int = 1,
    trait_correlation: Any = 0.0,
    replicates: int = 1,
    seed: int | None = None,
) -> Simulation:
    """Simulate markers, and traits whose plots have variance 1 within each environment.

    A dosage is a standard normal cut at its quartiles. Those normals follow an autoregression from
    line to line and, if there is linkage, from marker to marker.

    Parameters
    ----------
    h2
        The share of a plot's variance that is genetic: one number, or one for each trait.
    qtl
        The share of markers that have an effect or, as an integer, their number. All traits and
        environments have the same QTL.
    relatedness, linkage
        The correlation of the normals between neighbouring lines, and between neighbouring markers
        of one chromosome.
    env_correlation, trait_correlation
        The correlation of QTL effects: one number for all pairs, or a matrix.
    replicates
        Plots for each line in each environment.
    """
    counts = {"lines": lines, "markers": markers, "chromosomes": chromosomes, "traits": traits}
    counts |= {"environments": environments, "replicates": replicates}
    for name, count in counts.items():
        whole_number(name, count, 4 if name == "lines" else 1)
    for name, value in {"relatedness": relatedness, "linkage": linkage}.items():
        if not (isinstance(value, Real) and 0 <= value < 1):
            raise ModelError(f"{name} must be at least 0 and below 1; got {value!r}.")
    columns, count = environments * traits, _qtl_count(qtl, markers)
    largest = max(lines * replicates, count, environments, traits) * columns
    if lines * markers > MOST_CALLS or largest > MOST_VALUES:
        raise ModelError(
            f"That is over the limit of {MOST_CALLS:,} genotypes, or of {MOST_VALUES:,} records or "
            "effects."
        )
    shares = _heritabilities(h2, traits)
    env_root = _correlation_root("env_correlation", env_correlation, environments)
    trait_root = _correlation_root("trait_correlation", trait_correlation, traits)
    rng = np.random.default_rng(None if seed is None else whole_number("seed", seed, 0))

    chromosome = np.arange(markers) * chromosomes // markers
    position = np.arange(markers) - np.searchsorted(chromosome, chromosome)
    ids = pd.Index([f"L{i + 1:0{len(str(lines))}}" for i in range(lines)], name="line")
    names = [f"chr{c + 1}_{p + 1}" for c, p in zip(chromosome, position, strict=True)]
    calls = _dosages(lines, np.where(position > 0, linkage, 0.0), relatedness, rng)
    genotypes = Genotypes.from_calls(Calls.of(calls), ids, names, 2)

    varying = np.flatnonzero(genotypes.varies)
    chosen = np.sort(rng.choice(varying, min(count, len(varying)), replace=False))
    effects = env_root @ rng.standard_normal((len(chosen), environments, traits)) @ trait_root.T
    step = max(1, _CALLS_PER_CHUNK // lines)
    values = np.zeros((lines, environments, traits))
    for first in range(0, len(chosen), step):
        part = slice(first, first + step)
        values += np.tensordot(calls[:, chosen[part]].astype(float), effects[part], 1)
    values -= values.mean(axis=0)
    scale = np.sqrt(shares) / values.std(axis=0)
    values, effects = values * scale, effects * scale

    means = rng.standard_normal((environments, traits)) * (environments > 1)
    plots = np.repeat((values + means).reshape(-1, traits), replicates, axis=0)
    plots += rng.standard_normal(plots.shape) * np.sqrt(1 - shares)
    labels = ["y"] if traits == 1 else [f"y{k + 1}" for k in range(traits)]
    cells = _by_environment(ids, environments)
    places = _by_environment(genotypes.markers[chosen], environments)
    return Simulation(
        genotypes,
        pd.DataFrame(plots, cells.repeat(replicates), labels).reset_index(),
        pd.DataFrame(values.reshape(-1, traits), cells, labels).reset_index(),
        pd.DataFrame(values.mean(axis=1), ids, labels),
        pd.DataFrame(effects.reshape(-1, traits), places, labels),
    )


def _by_environment(index: pd.Index, environments: int) -> pd.Index:
    if environments == 1:
        return index
    labels = pd.Index([f"E{k + 1}" for k in range(environments)], name="env")
    return pd.MultiIndex.from_product([index, labels])


def _dosages(
    lines: int, linkage: np.ndarray, relatedness: float, rng: np.random.Generator
) -> np.ndarray:
    """`linkage` is each marker's correlation with the one before."""
    calls, previous = np.empty((lines, len(linkage)), np.int8), np.zeros(lines)
    step = max(1, _CALLS_PER_CHUNK // lines)
    for first in range(0, len(linkage), step):
        own = linkage[first : first + step]
        latent = rng.standard_normal((lines, len(own)))
        for line in range(1, lines):
            latent[line] = (
                relatedness * latent[line - 1] + (1 - relatedness**2) ** 0.5 * latent[line]
            )
        for marker in np.flatnonzero(own):
            before = latent[:, marker - 1] if marker else previous
            latent[:, marker] = (
                own[marker] * before + (1 - own[marker] ** 2) ** 0.5 * latent[:, marker]
            )
        previous = latent[:, -1]
        calls[:, first : first + step] = (latent > -_QUARTILE).astype(np.int8) + (
            latent > _QUARTILE
        )
    return calls


def _qtl_count(qtl: Any, markers: int) -> int:
    if isinstance(qtl, Integral) and 1 <= int(qtl) <= markers:
        return int(qtl)
    if isinstance(qtl, Real) and 0 < float(qtl) <= 1:
        return max(1, round(float(qtl) * markers))
    raise ModelError(
        f"qtl must be a share of the markers, or a whole number up to {markers:,}; got {qtl!r}."
    )


def _numbers(value: Any) -> np.ndarray:
    try:
        return np.asarray(value, float)
    except (TypeError, ValueError):
        return np.array(np.nan)


def _heritabilities(h2: Any, traits: int) -> np.ndarray:
    shares = _numbers(h2)
    if shares.shape not in ((), (1,), (traits,)) or not ((shares >= 0) & (shares <= 1)).all():
        raise ModelError(
            f"h2 must be one number from 0 to 1, or one for each of the {traits} traits "
            f"(traits=); got {h2!r}."
        )
    return np.broadcast_to(shares, traits)


def _correlation_root(name: str, given: Any, size: int) -> np.ndarray:
    matrix = _numbers(given)
    if matrix.ndim == 0:
        matrix = np.where(np.eye(size), 1 + 0 * matrix, matrix)
    valid = matrix.shape == (size, size) and np.allclose(matrix, matrix.T)
    if valid and np.allclose(matrix.diagonal(), 1):
        values, vectors = np.linalg.eigh(matrix)
        if values[0] > -1e-9:
            return vectors * np.sqrt(np.maximum(values, 0))
    raise ModelError(
        f"{name} must be a {size} × {size} correlation matrix, or one number from "
        f"{-1 / max(size - 1, 1):.2g} to 1."
    )
