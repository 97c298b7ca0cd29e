"""Restricted maximum likelihood for Gaussian models, and the effects' distribution at it.

With V the records' covariance, P = V⁻¹ − V⁻¹F(FᵀV⁻¹F)⁻¹FᵀV⁻¹. A *solution* has θ, and applies P and
the residual's covariance to records × draws. Each trait is in multiples of its own unit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from bayesgs.assembly import Assembly
from bayesgs.errors import ModelError
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import BoundTerm
from bayesgs.models.independent import IndependentEffect
from bayesgs.models.kernel import KernelEffect
from bayesgs.planning import lay_out_parameters
from bayesgs.samplers.covariances import Covariance
from bayesgs.samplers.likelihood import level_scores, maximise, projector
from bayesgs.store import Batch

MOST_RECORDS = 6000
"""For models other than one kernel beside a plain residual, which need V itself."""

_NUDGE = 1e-5
_REACH = 18.0


class _Gaussian(NamedTuple):
    """Values B·z·rootᵀ, with B a root of the covariance, and how records take them."""

    covariance: Covariance
    root: np.ndarray | None
    levels: int
    column: np.ndarray
    incidence: sparse.csr_array  # records × (columns × levels)


class Solution(NamedTuple):
    theta: np.ndarray
    log_likelihood: float
    converged: bool
    project: Callable[[np.ndarray], np.ndarray]
    residual_root: Any


def require_gaussian(assembly: Assembly) -> None:
    if not assembly.family.is_gaussian:
        raise ModelError("REML needs normal records that are not censored. Sample this instead.")
    for effect in assembly.effects:
        if not isinstance(effect, CrossedEffect | KernelEffect | IndependentEffect):
            raise ModelError(
                f"REML needs Gaussian terms with a matrix or by=, and {effect.name!r} is not one. "
                "Sample it instead."
            )
    if assembly.concentrations or any(part.fixed.informed for part in assembly.parts):
        raise ModelError("REML cannot use a prior on fixed effects or on eta. Leave those out.")


def has_one_kernel(assembly: Assembly) -> bool:
    """Say whether all that there is to estimate is one kernel's variance and the residual's."""
    is_kernel = [isinstance(effect, KernelEffect) for effect in assembly.effects]
    return (
        assembly.is_plain
        and is_kernel == [True]
        and not any(p.is_fixed for p in assembly.parameters)
    )


class Restricted:
    """A model's variances at the maximum. Those that the user fixed stay; priors play no part."""

    def __init__(self, assembly: Assembly) -> None:
        require_gaussian(assembly)
        self.assembly = assembly
        self._slots, self._coordinates = lay_out_parameters(assembly)
        self._y = np.concatenate([p.context.regression.leftover / p.unit for p in assembly.parts])
        self._terms = [self._gaussian(effect) for effect in assembly.effects]
        self.solution = self._spectral() if has_one_kernel(assembly) else self._dense()

    def _gaussian(self, effect: BoundTerm) -> _Gaussian:
        levels, records = len(effect.placement.levels), np.arange(len(self._y))
        if isinstance(effect, CrossedEffect):
            covariance = effect.crossing.covariance(self._slots, effect.spread)
            root, column, cell = (
                effect.relationship and effect.table.root,
                effect.column,
                effect.cell,
            )
        else:
            assert isinstance(effect, KernelEffect | IndependentEffect)
            slots = np.array([self._slots[effect.variance.name]])
            covariance = Covariance(slots, np.array([effect.spread**-0.5]))
            root = effect.root if isinstance(effect, KernelEffect) else None
            place = next(part.records for part in self.assembly.parts if effect in part.effects)
            column, cell, records = np.zeros_like(records), effect.level, records[place]
        shape = len(self._y), len(covariance.slots) * levels
        incidence = sparse.csr_array((effect.loading, (records, cell)), shape)
        return _Gaussian(covariance, root, levels, column, incidence)  # type: ignore[arg-type]

    def _spectral(self) -> Solution:
        part, (term,) = self.assembly.parts[0], self._terms
        effect, regression = part.effects[0], part.context.regression
        assert isinstance(effect, KernelEffect)
        basis, eigenvalues = effect.root / np.sqrt(effect.spread), effect.spectrum[0]
        scores = level_scores(regression, effect.recorded_incidence()) @ basis[effect.recorded]
        best = maximise(eigenvalues, scores, regression)
        noise, weights = best.residual_variance / part.unit**2, regression.weights[:, None]
        shrink = (best.ratio / (1 + best.ratio * eigenvalues))[:, None]

        def beyond_fixed(vectors: np.ndarray) -> np.ndarray:
            return weights * (vectors - regression.fitted(regression.project(vectors).T).T)

        def project(vectors: np.ndarray) -> np.ndarray:
            components = shrink * (basis.T @ (term.incidence.T @ beyond_fixed(vectors)))
            return beyond_fixed(vectors - term.incidence @ (basis @ components)) / noise

        height = best.log_likelihood + np.log(regression.weights).sum() / 2
        root = sparse.diags_array(np.sqrt(noise / regression.weights))
        return Solution(np.log([noise, noise * best.ratio]), height, True, project, root)

    def _dense(self) -> Solution:
        assembly, y = self.assembly, self._y
        if len(y) > MOST_RECORDS:
            raise ModelError(
                f"REML takes at most {MOST_RECORDS:,} records unless the model is one kernel with "
                f"a plain residual, and there are {len(y):,}. Sample it instead."
            )
        noise = assembly.residual.noise(self._slots)
        scaled = sparse.csr_array((noise.weights**-0.5, (np.arange(len(y)), noise.plot)))
        parts = [(noise.covariance, noise.column, (scaled @ scaled.T).toarray())]
        for term in self._terms:
            rows = term.incidence @ sparse.vstack(
                [sparse.eye_array(term.levels)] * len(term.covariance.slots)
            )
            loaded = rows if term.root is None else rows @ term.root
            kernel = loaded @ loaded.T
            parts.append(
                (
                    term.covariance,
                    term.column,
                    kernel.toarray() if sparse.issparse(kernel) else kernel,
                )
            )
        regressions = [part.context.regression for part in assembly.parts]
        design = linalg.block_diag(*(r.fitted(np.eye(r.design.shape[1])).T for r in regressions))
        theta = np.array([coordinate.centre for coordinate in self._coordinates])
        free = np.flatnonzero([coordinate.table is not None for coordinate in self._coordinates])

        def matrices(covariance: Covariance, thetas: np.ndarray) -> np.ndarray:
            root = covariance.root(thetas)
            return root @ root.mT

        def solve() -> tuple[float, np.ndarray]:
            whole: Any = sum(
                matrices(c, theta[None])[0][np.ix_(at, at)] * kernel for c, at, kernel in parts
            )
            log_determinant, inverse = projector(whole, design)
            return -(log_determinant + y @ inverse @ y) / 2, inverse

        def fall(position: np.ndarray) -> tuple[float, np.ndarray]:
            theta[free] = np.clip(position, -_REACH, _REACH)
            height, precision = solve()
            slope = np.outer(precision @ y, precision @ y) - precision
            gradient, nudges = np.zeros(len(free)), _NUDGE * np.eye(len(theta))[free]
            for covariance, at, kernel in parts:
                own = np.isin(free, covariance.all_slots())
                by_column = sparse.csr_array(
                    (np.ones(len(y)), (at, np.arange(len(y)))), (len(covariance.slots), len(y))
                )
                change = matrices(covariance, theta + nudges[own]) - matrices(
                    covariance, theta - nudges[own]
                )
                by_matrix = by_column @ (by_column @ (slope * kernel)).T
                gradient[own] += np.tensordot(change, by_matrix) / (4 * _NUDGE)
            return -height, -gradient * (theta[free] == position)

        converged = True
        if len(free):
            options = {"ftol": 1e-11, "gtol": 1e-3, "maxiter": 500}
            found = optimize.minimize(
                fall, theta[free], method="L-BFGS-B", jac=True, options=options
            )
            theta[free], converged = (
                np.clip(found.x, -_REACH, _REACH),
                np.abs(found.jac).max() < 0.05,
            )
        height, precision = solve()
        for part, regression in zip(assembly.parts, regressions, strict=True):
            height -= regression.degrees_of_freedom * np.log(2 * np.pi * part.unit**2) / 2
        covariance, at, kernel = parts[0]
        root = np.linalg.cholesky(matrices(covariance, theta[None])[0][np.ix_(at, at)] * kernel)
        return Solution(theta, height, bool(converged), precision.dot, sparse.csr_array(root))

    def scalars(self, count: int = 1) -> dict[str, np.ndarray]:
        return self.assembly.scalars(np.tile(self.solution.theta, (count, 1)), self._slots)

    def draw(self, pairs: int, rng: np.random.Generator | None) -> Batch:
        """Return draws of the effects given θ, in mirrored pairs so that their mean is exact.

        Without `rng`, every draw is that mean.
        """
        assembly, solution, count = self.assembly, self.solution, 2 * pairs

        def normals(*shape: int) -> np.ndarray:
            half = (
                np.zeros((pairs, *shape)) if rng is None else rng.standard_normal((pairs, *shape))
            )
            return np.stack([half, -half], axis=1).reshape(count, *shape)

        def values(term: _Gaussian, root: np.ndarray, z: np.ndarray) -> np.ndarray:
            return root @ z if term.root is None else np.tensordot(root @ z, term.root.T, 1)

        roots = [term.covariance.root(solution.theta[None])[0] for term in self._terms]
        zs = [
            normals(root.shape[1], term.levels if term.root is None else term.root.shape[1])
            for term, root in zip(self._terms, roots, strict=True)
        ]
        left = self._y[:, None] - solution.residual_root @ normals(len(self._y)).T
        shortfall = left.copy()
        for term, root, z in zip(self._terms, roots, zs, strict=True):
            shortfall -= term.incidence @ values(term, root, z).reshape(count, -1).T
        weights = solution.project(shortfall)
        left -= solution.residual_root @ (solution.residual_root.T @ weights)

        scalars, read = self.scalars(count), {}
        for effect, term, root, z in zip(assembly.effects, self._terms, roots, zs, strict=True):
            pull = root.T @ (term.incidence.T @ weights).T.reshape(count, len(root), term.levels)
            z += pull if term.root is None else np.tensordot(pull, term.root, 1)
            own = values(term, root, z)
            left -= term.incidence @ own.reshape(count, -1).T
            if isinstance(effect, CrossedEffect):
                sampled = {"z": z.astype("f4"), "values": own.astype("f4")}
                read[effect.name] = effect.interpret(sampled, scalars)
            else:
                sampled = {"components": z[:, 0] * root * effect.spread**0.5, "values": own[:, 0]}
                narrow = {name: draws.astype("f4") for name, draws in sampled.items()}
                read[effect.name] = effect.interpret(narrow, effect.context.unexplained**0.5)  # type: ignore[attr-defined]
        fixed = []
        for part in assembly.parts:
            regression = part.context.regression
            shift = regression.coefficients(regression.project(left[part.records]).T)
            fixed.append(regression.least_squares + part.unit * shift)
        values_by_name = {name: own for name, (own, _) in read.items()}
        return Batch(
            assembly, scalars, np.hstack(fixed), values_by_name, [x for _, x in read.values()]
        )
