"""Each record's log density given all the others, with Gaussian effects integrated out.

Given its own line's effect, a record says too much about that effect for importance sampling to
leave it out. With V the covariance of the records and P = V⁻¹ − V⁻¹F(FᵀV⁻¹F)⁻¹FᵀV⁻¹, record i given
the rest is normal with variance 1/Pᵢᵢ, and lies (Pr)ᵢ/Pᵢᵢ from its mean (Bürkner et al. 2021).
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayesgs.assembly import Assembly, Part
from bayesgs.models.effect import BoundTerm
from bayesgs.models.kernel import KernelEffect
from bayesgs.samplers.likelihood import projector
from bayesgs.samplers.plots import ABSENT
from bayesgs.store import Store

MOST_DENSE_RECORDS = 2500
_MOST_DENSE_WORK = 2e10  # records² × markers, in each draw
_CHEAP_DRAWS, _DENSE_DRAWS = 4000, 400
_WELL_REPLICATED = 5  # records per level, at which an effect need not be integrated out
_SOLE = 1e-8


class Pointwise(NamedTuple):
    """Chain × draw × record, with NaN for a record that alone determines a fixed effect."""

    log_density: np.ndarray
    integrated: list[str]


def pointwise(store: Store, draws: int | None) -> Pointwise:
    assembly = store.assembly
    if not assembly.family.is_gaussian:
        return _given_all(store, store.step_for(draws or _CHEAP_DRAWS))
    records, effects = len(assembly.y), assembly.effects
    gaussian = [e for e in effects if e.is_gaussian and records**2 * e.terms < _MOST_DENSE_WORK]
    kernels = {part: _largest_kernel(part) for part in assembly.parts}
    spectral = assembly.residual.crossing.is_uniform
    integrated: Sequence[BoundTerm] = [*filter(None, kernels.values())] if spectral else []
    thin = [e for e in gaussian if len(e.level) < _WELL_REPLICATED * _cells(e)]
    if records <= MOST_DENSE_RECORDS and set(thin) - set(integrated):
        step = store.step_for(draws or _DENSE_DRAWS)
        if any(effect.terms for effect in gaussian):
            step = max(step, store.latent_stride // store.values.stride)
        integrated, left = gaussian, _left(store, step, gaussian)
        log_density = np.array([*_dense(store, step, gaussian, left)])
    else:
        step = store.step_for(draws or _CHEAP_DRAWS)
        left, scalars = _left(store, step, integrated), store.kept_at(step)
        if spectral:
            parts = [_spectral(p, e, scalars, left[:, p.records]) for p, e in kernels.items()]
            log_density = np.hstack(parts)
        else:
            log_density = np.array([*_by_plot(assembly, scalars, left)])
    for part in assembly.parts:
        log_density[:, part.records][:, _freedom(part) < _SOLE] = np.nan
    names = dict.fromkeys(assembly.names.bare(effect.name) for effect in integrated)
    return Pointwise(log_density.reshape(store.chains, -1, records), list(names))


def _given_all(store: Store, step: int) -> Pointwise:
    assembly, scalars = store.assembly, store.kept_at(step)
    sd = np.sqrt(scalars["residual_variance"][:, None] / assembly.residual.weights)
    log_density = assembly.family.log_density(
        store.record_means(store.values_at(step)), sd, scalars
    )
    return Pointwise(log_density.reshape(store.chains, -1, len(assembly.y)), [])


def _cells(effect: BoundTerm) -> int:
    return len(np.unique(effect.cell))


def _largest_kernel(part: Part) -> KernelEffect | None:
    return max((e for e in part.effects if isinstance(e, KernelEffect)), key=_cells, default=None)


def _left(store: Store, step: int, integrated: Sequence[BoundTerm]) -> np.ndarray:
    """Return draws × records of the response, less what is not integrated out."""
    names = {effect.name for effect in integrated}
    values = {name: x for name, x in store.values_at(step).items() if name not in names}
    return store.assembly.y - store.record_means(values)


def _fixed_basis(part: Part) -> np.ndarray:
    """Return orthonormal columns that span the weighted fixed effects."""
    regression = part.context.regression
    return (regression.fitted(np.eye(part.fixed.flat)) * np.sqrt(regression.weights)).T


def _freedom(part: Part) -> np.ndarray:
    return 1 - np.sum(_fixed_basis(part) ** 2, axis=1)


def _normal(pull: np.ndarray, precision: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return (np.log(precision / (2 * np.pi)) - pull**2 / precision) / 2


def _spectral(part: Part, kernel: KernelEffect | None, scalars: Any, left: np.ndarray) -> Any:
    assert part.context.residual is not None
    noise, root = scalars[part.context.residual.name][:, None], np.sqrt(part.trial.weights)
    fixed, left = _fixed_basis(part), left * root
    pull, precision = left - left @ fixed @ fixed.T, _freedom(part)
    if kernel is not None:
        basis = (
            kernel.root[kernel.level] * (root * kernel.loading / np.sqrt(kernel.spread))[:, None]
        )
        basis -= fixed @ (fixed.T @ basis)
        shrink = 1 / (noise / scalars[kernel.variance.name][:, None] + kernel.spectrum[0])
        pull, precision = pull - (pull @ basis * shrink) @ basis.T, precision - shrink @ basis.T**2
    return _normal(pull * root / noise, precision * root**2 / noise)


def _dense(
    store: Store, step: int, effects: Sequence[BoundTerm], left: np.ndarray
) -> Iterator[np.ndarray]:
    assembly, scalars = store.assembly, store.kept_at(step)
    residual, places = assembly.residual, assembly.places
    design = linalg.block_diag(
        *(part.context.regression.design.toarray() for part in assembly.parts)
    )
    shared = (residual.plot[:, None] == residual.plot) / np.sqrt(residual.weights)
    shared /= np.sqrt(residual.weights)[:, None]
    covariances = {effect: effect.record_covariance() for effect in effects}
    latents = {e: store.latents_at(e, step) if e.terms else {} for e in effects}
    for draw, own in enumerate(left):
        given = {name: np.asarray(x[draw]) for name, x in scalars.items()}
        root = residual.crossing.root(given)
        whole = (root @ root.T)[residual.column][:, residual.column] * shared
        for effect, covariance in covariances.items():
            latent = {name: x[draw] for name, x in latents[effect].items()}
            whole[places[effect], places[effect]] += covariance(given, latent)
        precision = projector(whole, design)[1]
        yield _normal(precision @ own, precision.diagonal())


def _by_plot(assembly: Assembly, scalars: Any, left: np.ndarray) -> Iterator[np.ndarray]:
    """With all effects given, a record depends only on the others of its plot."""
    residual = assembly.residual
    present, order = residual.records != ABSENT, residual.records
    roots = (root for some in residual.crossing.roots(scalars) for root in some)
    for root, own in zip(roots, left, strict=True):
        precision, out = np.linalg.inv(residual.plot_covariances(root)), np.empty_like(own)
        pull = np.einsum("pij,pj->pi", precision, own[order] * present)
        out[order[present]] = _normal(pull, np.einsum("pii->pi", precision))[present]
        yield out
