"""A move along the ridge between a dense marker term's variance and the residual variance.

When markers far outnumber lines, the effects pin both variances much more tightly than the data do,
and sweeps need hundreds of iterations to cross the posterior of their ratio. But then the included
markers' kinship is close to that of all markers, so the term is nearly Gaussian, and the Gaussian
model can propose:

1. new variances, by a reversible walk on its marginal posterior;
2. new components a′ of the values, at the same standardised place in its conditional posterior;
3. the effects β′ = cβ + DXᵀTᵀη that have those components, where c² is the ratio of the variances,
   D holds the included markers' local scales, T maps values to components, and η solves
   TXDXᵀTᵀη = a′ − ca, by conjugate gradients.

The map is its own inverse with the variances swapped, and its Jacobian is known: c for each
direction of β that T does not see, and the ratio of conditional SDs for each that it does. So a
Metropolis test against the true posterior corrects the approximation.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesgs.samplers.chains import Pair, State
from bayesgs.samplers.compiled import PAIR, Array, aligned_zeros, kernel
from bayesgs.samplers.hyperprior import NO_SLOT, RESIDUAL, is_free, log_prior
from bayesgs.samplers.marker_scalars import Slots
from bayesgs.samplers.products import BLOCK, add_block, block_dots, decoded_chunks
from bayesgs.samplers.regression import Incidence, put_back_pair, take_out_pair
from bayesgs.samplers.roots import clipped_root
from bayesgs.samplers.spectral import diagonalise
from bayesgs.samplers.variances import RATIO, TERM_ONLY, Spectrum, log_density, sums_at

_MARKERS_PER_LINE = 12  # with fewer, sweeps alone mix well enough
_MOST_LINES = 3000  # with more, the decomposition costs more than the move saves
_INCLUDED_PER_COMPONENT = 3  # with fewer, the Gaussian model is a poor guide and the solve is slow
_SMALLEST_EIGENVALUE = 0.01  # of the mean; smaller ones hang on a few markers
_TOLERANCE = 3e-5
_MOST_SOLVER_STEPS = 50
_FEWEST_TRIES = 10
_WALK_STEPS = 12
_FIRST_STEP, _LONGEST_STEP = 0.5, 0.4
_TARGET_ACCEPTANCE = 0.6


class Guide(NamedTuple):
    """The Gaussian model: values ≈ basis·a, with a ~ N(0, variance·I) and a = reader·values."""

    basis: Array
    reader: Array
    eigenvalues: Array


def suits(markers: int, lines: int) -> bool:
    return markers >= _MARKERS_PER_LINE * lines and lines <= _MOST_LINES


def make_guide(matrix: Array, fills: Array | None, incidence: Incidence, slots: Slots) -> Guide:
    levels = len(incidence.information)
    kinship = np.zeros((levels, levels))
    for _, entries in decoded_chunks(matrix, fills, levels, np.float32, 2**21):
        kinship += entries.T @ entries
    root, _ = clipped_root(kinship * math.exp(-slots.log_spread))
    eigenvalues, rotation = diagonalise(root, incidence)
    kept = eigenvalues > _SMALLEST_EIGENVALUE * eigenvalues.mean()
    basis = (root @ rotation[:, kept]).T
    weighted = (
        basis * incidence.information - basis @ incidence.confounding.T @ incidence.confounding
    )
    return Guide(basis.T, weighted / eigenvalues[kept, None], eigenvalues[kept])


class Transport:
    """The move for one pair of chains."""

    def __init__(
        self,
        guide: Guide,
        matrix: Array,
        fills: Array | None,
        incidence: Incidence,
        slots: Slots,
        pair: Pair,
    ) -> None:
        self.guide, self.incidence, self.slots, self.pair = guide, incidence, slots, pair
        self._genotypes = matrix, fills
        self._vectors, self._sums = aligned_zeros((2, PAIR, matrix.shape[1]))
        self._step = np.full(PAIR, _FIRST_STEP)
        self._tuned = np.zeros(PAIR)
        self._tuning_cost, self._travelled = 0, 0.0

    def pays(self) -> bool:
        """Say whether, in warm-up, it moved the variances further for its cost than sweeps do."""
        # Gibbs steps move each log variance by about 2/√n, and a solver step costs about a sweep.
        by_sweeps = PAIR * self._tuning_cost * 8 / len(self.guide.eigenvalues)
        return int(self._tuned.sum()) < _FEWEST_TRIES or self._travelled > by_sweeps

    def move(self, effects: Array, scales: Array, values: Array, tuning: bool) -> Array:
        """Update θ, the residuals, and the given effects and values in place; return each c."""
        state, guide, slot = self.pair.state, self.guide, self.slots.variance
        weights = np.where(effects != 0, scales, np.float32(0))
        effective = weights.sum(axis=1) ** 2 / (np.einsum("ij,ij->i", weights, weights) + 1e-30)
        tried = effective >= _INCLUDED_PER_COMPONENT * len(guide.eigenvalues)
        if not tried.any():
            return np.ones(PAIR)
        scores = np.empty_like(values)
        totals = take_out_pair(state.residuals, self.incidence, values, scores)
        projections = scores @ guide.basis
        old, new = state.theta, state.theta.copy()
        squares = projections**2 / guide.eigenvalues
        # The guide's error goes as n/√k for k markers, and the move leaves k as it is.
        step = np.minimum(self._step * np.sqrt(effective) / len(guide.eigenvalues), _LONGEST_STEP)
        guide_ratio = _walk(
            self.pair.boxed_rng, guide.eigenvalues, squares, totals, slot, step, state, new
        )

        (old_mean, old_sd), (new_mean, new_sd) = (
            self._conditional(t, projections) for t in (old, new)
        )
        components = values @ guide.reader.T
        wanted = new_mean + new_sd / old_sd * (components - old_mean)
        c = np.exp((new[:, [slot]] - old[:, [slot]]) / 2)
        shift, change, solved, steps = self._solve(
            weights, (wanted - c * components) * tried[:, None]
        )
        new_effects = c * effects + shift
        new_values = c * values + change - change.mean(axis=1, keepdims=True)

        # The rescaling by c cancels against the effects' normalising constant.
        log_ratio = np.log(new_sd / old_sd / c).sum(axis=1) - guide_ratio
        log_ratio += self._log_joint(new, new_effects, scales, new_values, scores, totals)
        log_ratio -= self._log_joint(old, effects, scales, values, scores, totals)
        accepted = tried & solved & (np.log1p(-self.pair.rng.random(PAIR)) < log_ratio)
        jump = new[:, slot] - new[:, RESIDUAL] - old[:, slot] + old[:, RESIDUAL]
        for current, proposed in ((old, new), (effects, new_effects), (values, new_values)):
            current[accepted] = proposed[accepted]
        put_back_pair(state.residuals, self.incidence, values)
        if tuning:
            self._tuned += tried
            self._tuning_cost += steps
            self._travelled += float(accepted @ jump**2)
            growth = np.exp(tried * (accepted - _TARGET_ACCEPTANCE) * 2 / np.sqrt(self._tuned + 3))
            self._step *= np.where(step < _LONGEST_STEP, growth, np.minimum(growth, 1))
        return np.where(accepted, c[:, 0], 1.0)

    def _conditional(self, theta: Array, projections: Array) -> tuple[Array, Array]:
        variance, noise = np.exp(theta[:, [self.slots.variance]]), np.exp(theta[:, [RESIDUAL]])
        shrink = variance / (variance * self.guide.eigenvalues + noise)
        return shrink * projections, np.sqrt(shrink * noise)

    def _log_joint(
        self,
        theta: Array,
        effects: Array,
        scales: Array,
        values: Array,
        scores: Array,
        totals: Array,
    ) -> Array:
        """Return the log likelihood, plus the exponent of the effects' prior."""
        incidence, slots = self.incidence, self.slots
        squares = totals + np.sum(values * (incidence.information * values - 2 * scores), axis=1)
        squares -= np.sum((values @ incidence.confounding.T) ** 2, axis=1)
        degrees = self.pair.state.residuals.degrees_of_freedom
        log_v = theta[:, slots.variance] - slots.log_spread
        if slots.share != NO_SLOT:
            log_v += np.logaddexp(0, -theta[:, slots.share])
        real = slice(slots.markers)
        effect_squares = np.sum(effects[:, real].astype(float) ** 2 / scales[:, real], axis=1)
        deviance = degrees * theta[:, RESIDUAL] + squares * np.exp(-theta[:, RESIDUAL])
        return -(deviance + effect_squares * np.exp(-log_v)) / 2

    def _solve(self, weights: Array, wanted: Array) -> tuple[Array, Array, Array, int]:
        """Return the smallest change of effects that changes the components by `wanted`.

        Also return its change of the values, whether the solver converged, and its steps.
        """
        reader, levels = self.guide.reader, len(self.incidence.information)
        shift, change = np.zeros_like(weights), np.zeros((PAIR, levels))
        step_shift = np.empty_like(weights)
        residual, direction = wanted.copy(), wanted.copy()
        size = np.sum(residual**2, axis=1, keepdims=True)
        goal = _TOLERANCE**2 * size
        steps = 0
        while (going := size > goal).any() and steps < _MOST_SOLVER_STEPS:
            steps += 1
            self._vectors[:, :levels] = direction @ reader
            _apply_kinship(*self._genotypes, weights, self._vectors, step_shift, self._sums)
            image = self._sums[:, :levels] @ reader.T
            curvature = np.sum(direction * image, axis=1, keepdims=True)
            length = np.divide(
                size, curvature, out=np.zeros_like(size), where=going & (curvature > 0)
            )
            shift += length.astype(np.float32) * step_shift
            change += length * self._sums[:, :levels]
            residual -= length * image
            previous, size = size, np.sum(residual**2, axis=1, keepdims=True)
            direction = going * (residual + size / np.where(going, previous, 1) * direction)
        return shift, change, (size <= goal)[:, 0], steps


@kernel
def _apply_kinship(
    matrix: Array, fills: Array | None, weights: Array, vectors: Array, effects: Array, sums: Array
) -> None:
    """Set effects to DXᵀ·vector and sums to X·effects, in one pass over the genotypes."""
    rows = np.empty(BLOCK, np.int64)
    sums[:] = 0
    for first in range(0, len(matrix), BLOCK):
        block_dots(matrix, fills, first, vectors, effects[:, first:])
        for chain in range(PAIR):
            for j in range(first, first + BLOCK):
                effects[chain, j] *= weights[chain, j]
        add_block(matrix, fills, first, effects[:, first:], rows, sums)


@kernel
def _walk(
    boxed: Any,
    eigenvalues: Array,
    squares: Array,
    totals: Array,
    slot: int,
    step: Array,
    state: State,
    new: Array,
) -> Array:
    """Walk each chain's θ on the Gaussian model's posterior, into `new`.

    Return the change in that model's log likelihood. The walk is in the angle whose squared
    tangent is the ratio of signal to noise: the chance of acceptance depends on the change in that
    angle, and it leaves a ratio near 0 or infinity as fast as any other.
    """
    rng, log_ratios = boxed[0], np.empty(PAIR)
    log_mean_eigenvalue = math.log(eigenvalues.sum() / len(eigenvalues))
    move = RATIO if is_free(state.prior, RESIDUAL) else TERM_ONLY
    for chain in range(PAIR):
        theta, ties = state.theta[chain], state.ties[chain]
        rest = totals[chain]
        for square in squares[chain]:
            rest -= square
        degrees = state.residuals.degrees_of_freedom
        spectrum = Spectrum(eigenvalues, squares[chain], max(rest, 0.0), degrees, slot)
        given = (
            move,
            spectrum,
            sums_at(spectrum, theta[slot] - theta[RESIDUAL]),
            state,
            chain,
            new[chain],
        )
        log_signal = theta[slot] - theta[RESIDUAL] + log_mean_eigenvalue
        angle = math.atan(math.exp(log_signal / 2))
        x, start = 0.0, log_density(0.0, *given)
        density = start
        for _ in range(_WALK_STEPS):
            turned = angle + step[chain] * rng.standard_normal()
            proposal = math.log(math.tan(turned) ** 2) - log_signal
            proposed = log_density(proposal, *given)
            jacobian = math.log(abs(math.sin(2 * angle) / math.sin(2 * turned)))
            if math.log1p(-rng.random()) < proposed - density + jacobian:
                angle, x, density = turned, proposal, proposed
        log_density(x, *given)
        prior_ratio = log_prior(state.prior, new[chain], ties) - log_prior(state.prior, theta, ties)
        log_ratios[chain] = density - start - prior_ratio
    return log_ratios
