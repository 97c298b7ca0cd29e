"""Tables of breeding values."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgs.diagnostics.summaries import bounds
from bayesgs.models.sections import Section
from bayesgs.results.genetics import keyed, require_additive, sections_by
from bayesgs.results.new_lines import LINES_PER_CHUNK, NewLines
from bayesgs.samplers.moments import pool
from bayesgs.store import Store


def breeding_values(store: Store, by: Any, level: float) -> pd.DataFrame:
    assembly, scalars = store.assembly, store.some_scalars()
    require_additive(assembly)
    names, sections = sections_by(assembly, by, untested=True)
    means = {
        e.name: pool(store.value_moments[e.name]).mean.reshape(e.shape) for e in assembly.effects
    }
    tables = {}
    for key, (number, section) in sections.items():
        breeding = section.breeding
        assert breeding is not None
        part = assembly.parts[number]
        if all(np.array_equal(own, part.section.weights[k]) for k, own in section.weights.items()):
            draws = store.judged.arrays[part.h2]
            if store.values.stride < store.judged.stride:
                draws = section.breeding_values(store.values.arrays)
            draws = draws.reshape(-1, len(breeding.lines))
            mean, variance, _ = pool(store.breeding_moments[number])
        else:
            draws = section.breeding_values(store.values.arrays).reshape(-1, len(breeding.lines))
            mean, variance = section.breeding_values(means), draws.var(axis=0, dtype=float)
        prior = breeding.prior_variance(section.prior_variances(scalars, store.tallies))
        tables[key] = _table(breeding.lines, draws, mean, variance, prior, level)
    return keyed(tables, names)


def _table(
    lines: pd.Index, draws: np.ndarray, mean: Any, variance: Any, prior: Any, level: float
) -> pd.DataFrame:
    columns = {"mean": mean, "sd": np.sqrt(variance), **bounds(draws, level)}
    columns["reliability"] = np.maximum(1 - variance / np.where(prior > 0, prior, np.nan), 0)
    return pd.DataFrame(columns, lines.rename("line"))


def of_new_lines(store: Store, new: NewLines, by: Any, level: float, seed: int) -> pd.DataFrame:
    """Return the lines of the new data. Those that the fit has keep their fitted values."""
    assembly, rng = store.assembly, np.random.default_rng([seed, 4])
    require_additive(assembly)
    names, sections = sections_by(assembly, by, untested=True)
    first = assembly.parts[0].section.breeding
    assert first is not None
    lines = new.lines(list(first.summed), str(first.lines.name))
    fresh = lines.difference(first.lines, sort=False)
    fitted, tables = breeding_values(store, by, level) if len(fresh) < len(lines) else None, {}
    for key, (_, section) in sections.items():
        parts = [
            _of_new(store, new, section, fresh[at : at + LINES_PER_CHUNK], level, rng)
            for at in range(0, len(fresh), LINES_PER_CHUNK)
        ]
        if fitted is not None:
            parts.append(fitted.xs(key, level=names) if key else fitted)  # type: ignore[arg-type]
        tables[key] = pd.concat(parts).loc[lines].rename_axis("line")
    return keyed(tables, names)


def _of_new(
    store: Store, new: NewLines, section: Section, lines: pd.Index, level: float, rng: Any
) -> pd.DataFrame:
    breeding, scalars = section.breeding, store.kept_at(new.step)
    assert breeding is not None
    names = [effect.name for effect in breeding.summed]
    values = section.averaged(store.values.flat(new.step, names), breeding.summed)
    means = {
        e.name: pool(store.value_moments[e.name]).mean.reshape(e.shape) for e in breeding.summed
    }
    means = section.averaged(means, breeding.summed)
    variances = section.prior_variances(scalars, store.tallies)
    draws: Any = 0.0
    mean, prior = np.zeros((2, len(lines)))
    for effect in breeding.summed:
        centre, weights = breeding.centre(effect), section.weights.get(effect.name, np.ones(1))
        known = effect.placement.levels.get_indexer(lines)
        diagonal, towards_mean = effect.unit_covariance(centre)
        own = np.where(known >= 0, values[effect.name][:, known], 0.0)
        own_mean = np.where(known >= 0, means[effect.name][known], 0.0)
        distance = (diagonal - 2 * towards_mean + centre @ towards_mean)[known]
        if (unseen := known < 0).any() and not effect.is_remainder:
            if effect in new.reaches and lines[unseen].isin(new.reaches[effect].lines).all():
                extension = new.reaches[effect].to(lines[unseen])
                own[:, unseen], own_mean[unseen] = new.draw(
                    effect, extension, weights, scalars, rng
                )
                distance[unseen] = extension.distance(centre)
            elif effect.relationship is None and effect.genotypes is None and effect.is_gaussian:
                sd = np.sqrt(effect.variance_of(scalars, weights) / effect.spread)[:, None]
                own[:, unseen] = sd * rng.standard_normal((len(sd), unseen.sum()))
                distance[unseen] = 1 / effect.spread + centre @ towards_mean
            else:
                raise effect.unknown(lines[unseen])
        elif effect.is_remainder:
            distance[unseen] = centre @ towards_mean
        draws = draws + own - (values[effect.name] @ centre)[:, None]
        mean += own_mean - means[effect.name] @ centre
        prior += variances[effect.name] * distance
    return _table(lines, draws, mean, draws.var(axis=0), prior, level)
