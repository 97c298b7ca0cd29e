"""The Kronecker route: all terms that share their rows, as one table of columns × rows.

Each iteration tops the table up with imputed plots until cell (c, i) has the weight b[c]·a[i], so
that a line with many plots costs only its own row. Given the table it draws θ with the effects
integrated out, then the fixed effects that the table can express, and then the effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesgs.samplers.basis import Basis
from bayesgs.samplers.collapsed import Scatter, Target
from bayesgs.samplers.compiled import PAIR, Array
from bayesgs.samplers.covariances import Covariance, Factor, last_matrix, pack_covariances
from bayesgs.samplers.hamiltonian import Path
from bayesgs.samplers.hyperprior import NO_SLOT
from bayesgs.samplers.joint import IndependentPart, JointPair, Noise, empty_target
from bayesgs.samplers.layout import Layout, Shifts
from bayesgs.samplers.modes import jump_to_a_mode
from bayesgs.samplers.plots import Plots, arrange, by_plot, complete
from bayesgs.samplers.rescaling import Rescaling
from bayesgs.samplers.trading import Trading

_ROUNDING = 3e-7  # of a sum of squares that went through a float32 rotation
_MOST_OVERSHOOT = 0.25
_SPARSE = 0.4
_MOST_SPARSE_STEPS = 8
_SEARCH_AT = 1  # early, before the imputed plots come to favour the mode that a chain is in


class Member(NamedTuple):
    """A term in a table.

    Attributes
    ----------
    column, level
        Its own column for each of the table's, and its own level for each row.
    trades
        Whether it is independent in every cell, and most cells have one record.
    """

    covariance: Covariance
    column: Array
    level: Array
    levels: int
    trades: bool = False


@dataclass(frozen=True, eq=False)
class KroneckerStep:
    """Terms with values root·Z·Bᵀ, for standard normal Z and B a root of their covariance.

    Its draws are each member's `z`, as B's columns × components, and `values`, as its own columns
    × levels.

    Attributes
    ----------
    related, independent
        The members that have the basis's kernel, and those with independent rows beside them.
    noise_column
        The residual's column for each of the table's, or None if the residual does not fit the
        table, which then works on its independent part.
    """

    layout: Layout
    basis: Basis
    related: Sequence[Member]
    independent: Sequence[Member]
    noise: Noise
    noise_column: Array | None
    shifts: Shifts

    @cached_property
    def part(self) -> IndependentPart:
        return IndependentPart(self.noise, self.layout.column)

    @cached_property
    def rescales(self) -> bool:
        """Whether the table is so empty that variances for single columns need a second move."""
        members = [*self.related, *self.independent]
        by_column = any(len(set(member.covariance.slots)) > 1 for member in members)
        return by_column and self.layout.filled < _SPARSE

    @cached_property
    def plots(self) -> Plots:
        layout = self.layout
        return arrange(
            layout.plot,
            layout.column,
            layout.block,
            self.noise.weights,
            layout.row,
            layout.capacity,
        )

    def start(self, pair: JointPair) -> "_KroneckerTurn":
        return _KroneckerTurn(self, pair)


class _Drawn(NamedTuple):
    """Members that are drawn together, with their z and their own columns stacked."""

    members: Sequence[Member]
    z_parts: list[slice]
    column_parts: list[slice]

    @classmethod
    def of(cls, members: Sequence[Member]) -> "_Drawn":
        ends = np.cumsum([(0, 0), *(m.covariance.constant_root.shape for m in members)], axis=0)
        columns, z = ([*map(slice, side[:-1], side[1:])] for side in ends.T)
        return cls(members, z, columns)


class _KroneckerTurn:
    def __init__(self, step: KroneckerStep, pair: JointPair) -> None:
        self.step, self.pair = step, pair
        layout, basis, plots = step.layout, step.basis, step.plots
        columns, rows = len(layout.block), len(layout.row_weights)
        self.table = np.zeros((PAIR, columns, rows))  # the members' sum
        self._sums, self._scatter = np.zeros_like(self.table), np.zeros((PAIR, columns, columns))
        self._rotated = np.zeros((PAIR, columns, len(basis.eigenvalues)))
        self._rest = np.zeros_like(self._scatter)
        self._canonical, self._ratios = np.zeros_like(self._scatter), np.zeros((PAIR, columns))
        self._cell = layout.column * rows + layout.row
        self._inverse_capacity = 1 / layout.capacity[layout.block]
        self._root_weights = np.sqrt(layout.row_weights)
        self._root_eigenvalues = np.sqrt(basis.eigenvalues, dtype=np.float32)
        self._same_block = layout.block[:, None] == layout.block

        blocks = np.repeat(layout.block[plots.columns[:, 0]], np.diff(plots.first))
        counts = np.zeros(layout.capacity.shape)
        np.add.at(counts, (blocks, plots.row), 1)
        degrees, self._crowded = (counts - 1).sum(axis=1), (counts > 1)[layout.block]
        self._crowded_blocks = by_plot(layout.block, np.arange(columns))[degrees > 0]
        # Imputed plots pull θ back to where it was, and a longer path overshoots to offset that.
        path = Path(Path().reach + min(1 - layout.filled, _MOST_OVERSHOOT))
        if step.rescales:
            path = path._replace(most_steps=_MOST_SPARSE_STEPS)
        self.moves = [
            pair.hamiltonian(*self._target(chain, degrees[degrees > 0]), path)
            for chain in range(PAIR)
        ]
        packed = self.moves[0].target.covariances
        is_product = len(set(packed.owner)) < len(packed.owner)
        self._may_have_modes = is_product or (packed.size[:, 1] > packed.size[:, 0]).any()

        shifts = step.shifts
        self._weighted_rows = shifts.rows * self._root_weights
        self._rotated_rows = basis.rotate(self._weighted_rows)
        self._rest_rows = self._left(self._weighted_rows, self._rotated_rows)
        self._related, self._independent = _Drawn.of(step.related), _Drawn.of(step.independent)
        self._components = step.related[0].levels if basis.root is None else len(basis.root)
        self._rescalings = [
            Rescaling(member.covariance, member.column, self._cell, pair)
            for member in [*step.related, *step.independent]
            if step.rescales and not pair.state.prior.total[0]  # it needs the priors apart
        ]
        self.draws, self._tradings = [], []
        for number, member in enumerate([*step.related, *step.independent]):
            own, width = member.covariance.constant_root.shape
            size = self._components if number < len(step.related) else member.levels
            z, values = pair.buffer(width, size), pair.buffer(own, member.levels)
            self.draws.append({"z": z, "values": values})
            if member.trades:
                cell = member.column[layout.column] * member.levels + member.level[layout.row]
                trading = Trading(member.covariance, cell, member.levels, step.noise, pair)
                self._tradings.append((member, self.draws[-1], trading))

    def _target(self, chain: int, degrees: Array) -> tuple[Target, Array]:
        step, size = self.step, len(self._same_block)
        selections = [(m.covariance, m.column) for m in [*step.related, *step.independent]]
        if step.noise_column is None:
            alone = [Factor(np.eye(size), np.full((size, size), False))], [np.zeros(0, int)]
            given = Covariance(np.full(size, NO_SLOT), np.ones(size), *alone)
            selections.append((given, np.arange(size)))
        else:
            selections.append((step.noise.covariance, step.noise_column))
        packed = pack_covariances(selections)
        packed.constant[-1] *= self._same_block
        target = empty_target(
            packed, self.pair, Scatter.of(self._crowded_blocks, degrees)
        )._replace(
            kernel_terms=len(step.related),
            rotated=self._rotated[chain],
            eigenvalues=step.basis.eigenvalues,
            rest=self._rest[chain],
            rows=float(len(step.layout.row_weights)),
            inverse_weights=1 / step.layout.block_weights[step.layout.block],
            canonical=self._canonical[chain],
            ratios=self._ratios[chain],
        )
        return target, np.unique(np.concatenate([each.all_slots() for each, _ in selections]))

    def take(self, iteration: int, tuning: bool) -> None:
        pair, shifts = self.pair, self.step.shifts
        whole = self.complete()
        weighted = whole * self._root_weights
        self.observe(weighted)
        for theta, moves in zip(pair.state.theta, self.moves, strict=True):
            if tuning and self._may_have_modes and moves.iterations == _SEARCH_AT:
                jump_to_a_mode(moves.target, theta, moves.slots, pair.coordinates, pair.rng)
            moves.move(theta, tuning)

        to_canonical = self._canonical.mT
        precisions = 1 / (1 + self._ratios[..., None] * self.step.basis.eigenvalues)
        shift = self._draw_shift(weighted, to_canonical, precisions)
        by_rows = (shifts.columns.T * shift[:, None]) @ shifts.row_of
        means = by_rows @ shifts.rows
        canonical = to_canonical @ (self._rotated - by_rows @ self._rotated_rows)
        table = self._draw_related(iteration, canonical, to_canonical, precisions)
        if self.step.independent:
            table += self._draw_independent(iteration, whole - means - table, to_canonical)
        change = (self.table - table - means).reshape(PAIR, -1)
        pair.residuals += change.take(self._cell, axis=1)
        pair.fixed += shift @ shifts.projections
        self.table = table
        if self._rescalings:
            self._rescale(iteration, tuning)
        for member, draws, trading in self._tradings:
            before = draws["values"][:, iteration].copy()
            draws["values"][:, iteration] = values = trading.move(draws["z"][:, iteration], before)
            self.table += (values - before).take(member.level, axis=2)[:, member.column]

    def _rescale(self, iteration: int, tuning: bool) -> None:
        step, pair, theta = self.step, self.pair, self.pair.state.theta
        noise, variances = step.part.draw(pair)
        before, precisions = noise.copy(), step.noise.weights / variances[:, step.layout.column]
        for number, member in enumerate([*step.related, *step.independent]):
            draws = self.draws[number]
            fields = draws["z"][:, iteration]
            if number < len(step.related):
                fields = step.basis.values(fields)
            recorded = fields.take(member.level, axis=2).astype(float)
            self.table += self._rescalings[number].move(recorded, noise, precisions, tuning)
            draws["values"][:, iteration] = member.covariance.root(theta).astype("f4") @ fields

        # The columns' means too are pinned by the imputed plots.
        columns, column = step.shifts.columns * step.shifts.row_of[:, :1], step.layout.column
        scores, information = (
            np.array([np.bincount(column, own) for own in each])
            for each in (precisions * noise, precisions)
        )
        unmoved = np.diag(1 - step.shifts.row_of[:, 0])
        shift = _draw_normal(
            (columns * information[:, None]) @ columns.T + unmoved, scores @ columns.T, pair.rng
        )
        shift *= step.shifts.row_of[:, 0]
        pair.residuals += noise - before - (shift @ columns)[:, column]
        pair.fixed += shift @ step.shifts.projections

    def complete(self) -> Array:
        """Impute the missing plots, and return the cell means."""
        step, pair, noise = self.step, self.pair, self.pair.residuals
        if step.noise_column is None:
            noise, variances = step.part.draw(pair)
        for chain, moves in enumerate(self.moves):
            packed = moves.target.covariances
            if step.noise_column is None:
                packed.constant[-1] = np.diag(variances[chain])
            covariance = last_matrix(packed, pair.state.theta[chain])
            sums, scatter = self._sums[chain], self._scatter[chain]
            complete(step.plots, covariance, noise[chain], sums, scatter, pair.boxed_rng)
        means = self._sums * self._inverse_capacity
        if len(self._crowded_blocks):
            self._scatter -= (means * self._crowded) @ self._sums.mT
            columns = self._crowded_blocks
            for moves, scatter in zip(self.moves, self._scatter, strict=True):
                moves.target.scatter.products[:] = scatter[columns[:, :, None], columns[:, None]]
        means += self.table
        return means

    def observe(self, weighted: Array) -> None:
        """Show the targets a table whose rows are weighted."""
        self._rotated[:] = self.step.basis.rotate(weighted)
        self._rest[:] = self._left(weighted, self._rotated)

    def _left(self, weighted: Array, rotated: Array) -> Array:
        """Return the cross-products of what the components leave, kept positive semi-definite."""
        size = weighted.shape[-2]
        if rotated.shape[-1] == weighted.shape[-1]:
            return np.zeros((*weighted.shape[:-1], size))
        return weighted @ weighted.mT * (1 + _ROUNDING * np.eye(size)) - rotated @ rotated.mT

    def _draw_shift(self, weighted: Array, to_canonical: Array, precisions: Array) -> Array:
        """Draw the change in the fixed effects by generalised least squares."""
        shifts, rows = self.step.shifts, self._rotated_rows
        scores = (precisions * (to_canonical @ self._rotated)) @ rows.T
        if rows.shape[1] < weighted.shape[2]:
            scores += to_canonical @ (weighted @ self._weighted_rows.T - self._rotated @ rows.T)
        columns = to_canonical @ shifts.columns.T
        score = np.sum(columns * (scores @ shifts.row_of.T), axis=1)
        between_rows = (precisions[:, :, None] * rows) @ rows.T + self._rest_rows
        if len(rows) > 1:
            between_rows = shifts.row_of @ between_rows @ shifts.row_of.T
            information = np.einsum("pck,pcl,pckl->pkl", columns, columns, between_rows)
        else:
            information = (columns * between_rows[..., 0]).mT @ columns
        return _draw_normal(information, score, self.pair.rng)

    def _roots(self, drawn: _Drawn) -> tuple[list[Array], Array]:
        """Return the members' roots, and all of them side by side at the table's columns."""
        roots = [member.covariance.root(self.pair.state.theta) for member in drawn.members]
        chosen = [root[:, member.column] for root, member in zip(roots, drawn.members, strict=True)]
        return [root.astype(np.float32) for root in roots], np.concatenate(chosen, axis=2)

    def _draw_related(
        self, iteration: int, canonical: Array, to_canonical: Array, precisions: Array
    ) -> Array:
        """Draw from the prior, and correct by how far a table simulated from that falls short."""
        basis, pair, drawn = self.step.basis, self.pair, self._related
        roots, together = self._roots(drawn)
        loadings = (to_canonical @ together).astype(np.float32)
        z = pair.normals(PAIR, together.shape[2], self._components)
        shortfall = canonical.astype(np.float32)
        shortfall -= loadings @ z[..., basis.informed] * self._root_eigenvalues
        shortfall -= pair.normals(*shortfall.shape)
        shortfall *= precisions.astype(np.float32) * self._root_eigenvalues
        z[..., basis.informed] += loadings.mT @ shortfall
        parts = [root @ z[:, part] for root, part in zip(roots, drawn.z_parts, strict=True)]
        values = basis.values(np.concatenate(parts, axis=1))
        table = np.zeros_like(self.table)
        for member, draws, z_part, own in zip(drawn.members, self.draws, *drawn[1:], strict=False):
            draws["z"][:, iteration], draws["values"][:, iteration] = z[:, z_part], values[:, own]
            table += values[:, own].take(member.level, axis=2)[:, member.column]
        return table

    def _draw_independent(self, iteration: int, left: Array, to_canonical: Array) -> Array:
        """Share what the kernel's terms leave between these terms and the residual, likewise."""
        normals, drawn = self.pair.normals, self._independent
        roots, together = self._roots(drawn)
        z = normals(PAIR, together.shape[2], left.shape[2])
        for chain, moves in enumerate(self.moves):
            target = moves.target
            residual = last_matrix(target.covariances, self.pair.state.theta[chain])
            root = linalg.cholesky(
                residual * target.inverse_weights, lower=True, check_finite=False
            )
            left[chain] -= root @ normals(*left.shape[1:])
        z += (to_canonical @ together).mT @ to_canonical @ (left - together @ z)
        buffers = self.draws[len(self.step.related) :]
        for member, root, draws, part in zip(drawn.members, roots, buffers, drawn[1], strict=True):
            own = draws["z"][:, iteration]
            if member.levels > len(member.level):
                own[:] = normals(*own.shape)
            own[..., member.level] = z[:, part]
            draws["values"][:, iteration] = root @ own
        return together @ z


def _draw_normal(information: Array, score: Array, rng: np.random.Generator) -> Array:
    noise = np.linalg.cholesky(information) @ rng.standard_normal((*score.shape, 1))
    return np.linalg.solve(information, score[..., None] + noise)[..., 0]
