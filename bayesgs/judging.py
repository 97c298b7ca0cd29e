"""Choose which of the stored draws ArviZ judges for convergence."""

import itertools

import pandas as pd

from bayesgs.diagnostics.convergence import Check, diagnose, slowest
from bayesgs.errors import ModelError
from bayesgs.samplers.chains import Draws
from bayesgs.store import FIXED, Store

_VALUES_PER_CHUNK = 2**22
_MOST_PAIRS_JUDGED = 100
_MARKERS_JUDGED = 20


def labelled_scalars(store: Store, every_pair: bool) -> Draws:
    """Return chain × draw of each scalar and correlation, or of the slowest of very many."""
    scalars, label = store.scalars.arrays, store.assembly.names.label
    labelled = {label(name): draws for name, draws in scalars.items() if draws.ndim == 2}
    for correlation in store.assembly.correlations:
        partials = scalars[correlation.variable]
        stride = -(-store.draws * len(correlation.levels) ** 2 // _VALUES_PER_CHUNK)
        labels, draws = correlation.pairs(partials[:, :: min(stride, -(-store.draws // 1000))])
        every = every_pair or len(labels) <= _MOST_PAIRS_JUDGED
        chosen = range(len(labels)) if every else slowest(draws)
        labelled |= {labels[j]: draws[..., j] for j in chosen}
    return labelled


def judge(store: Store) -> Check:
    """Judge every scalar, and the slowest of the breeding values and of the fixed effects."""
    assembly, watched = store.assembly, labelled_scalars(store, every_pair=False)
    fixed = assembly.split_fixed(store.judged.arrays[FIXED])
    vectors = [(name, labels, fixed[name]) for name, labels in assembly.fixed_labels.items()]
    for part, name in zip(assembly.parts, assembly.traits.family("breeding_value"), strict=True):
        if breeding := part.section.breeding:
            vectors.append((name, list(breeding.lines), store.judged.arrays[part.h2]))
    for name, dims in assembly.kept_dims.items():
        if dims:
            draws = store.judged.arrays[name]
            axes = (
                assembly.coords.get(d, range(n)) for d, n in zip(dims, draws.shape[2:], strict=True)
            )
            labels = [", ".join(map(str, each)) for each in itertools.product(*axes)]
            vectors.append((name, labels, draws.reshape(*draws.shape[:2], -1)))
    for name, labels, draws in vectors:
        watched |= {f"{name}[{labels[j]}]": draws[..., j] for j in slowest(draws)}
    unsettled = [
        marker
        for effect in assembly.effects
        if effect.name in store.tallies
        for marker in effect.unsettled_markers(store.tallies[effect.name])
    ]
    return Check(
        diagnose(watched), store.chains, store.draws, unsettled, int(store.divergences.sum())
    )


def judge_markers(store: Store) -> pd.DataFrame:
    """Judge the slowest marker effects or, where those are drawn exactly from them, components."""
    watched: Draws = {}
    for effect, shelf in zip(store.assembly.effects, store.latents, strict=True):
        if effect.name in store.tallies:
            part = "effects" if "effects" in shelf.arrays else "components"
            draws = shelf.arrays[part].reshape(*shelf.arrays[part].shape[:2], -1)
            labels = store.assembly.coords.get(
                getattr(effect, "marker_dim", ""), range(draws.shape[2])
            )
            chosen = slowest(draws, _MARKERS_JUDGED)
            watched |= {f"{effect.name}_{part[:-1]}[{labels[j]}]": draws[..., j] for j in chosen}
    if not watched:
        raise ModelError("No term has markers. GBLUP has them when it is given Genotypes.")
    # The tails of an effect that is nearly always 0 have no quantiles to estimate.
    return diagnose(watched).drop(columns="ess_tail")
