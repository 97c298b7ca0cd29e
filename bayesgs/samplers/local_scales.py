"""A marker term's local scales wⱼ, and the parameters of their prior: its *shapes*.

The effects pin their own variances down, so a move of the shapes carries the term's variance along
and leaves the largest of those as it is. That is a shear of θ, and has no Jacobian.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesgs.samplers.chains import Pair
from bayesgs.samplers.compiled import PAIR, Array
from bayesgs.samplers.hyperprior import free_slots
from bayesgs.samplers.walk import Walk

_MARGINAL_STEPS = 3


class Scales(NamedTuple):
    """A prior of the wⱼ. See `MarkerTerm`, whose methods these are."""

    draw: Callable[..., Array]
    slots: Sequence[int]
    from_theta: Sequence[Callable[[Any], Any]]
    mean: Callable[..., Any]
    log_marginal: Callable[..., float] | None
    carried: Callable[..., Array] | None


class ScaleMoves:
    """The moves for one pair of chains."""

    def __init__(self, prior: Scales, variance: int, pair: Pair) -> None:
        self.prior, self._variance, self._pair = prior, variance, pair
        self._follows = bool(free_slots(pair.state.prior, [variance]))
        self.walks = [Walk(pair, chain, prior.slots, self._follow) for chain in range(PAIR)]
        self.moves = bool(free_slots(pair.state.prior, prior.slots))

    def shapes(self, theta: Array) -> list[Any]:
        return [
            read(theta[slot])
            for slot, read in zip(self.prior.slots, self.prior.from_theta, strict=True)
        ]

    def _follow(self, old: Array, new: Array) -> None:
        if self._follows:
            new[self._variance] += math.log(
                self.prior.mean(*self.shapes(new)) / self.prior.mean(*self.shapes(old))
            )

    def draw(self, squares: Array, scales: Array, tuning: bool) -> None:
        """Move the shapes with the scales integrated out, if that can be done; then draw those."""
        theta = self._pair.state.theta
        if self.moves and self.prior.log_marginal is not None:
            for walk, own, before in zip(
                self.walks, squares, theta[:, self._variance].copy(), strict=True
            ):
                own *= walk.move(
                    partial(self._marginal, own[own > 0], before), _MARGINAL_STEPS, tuning
                )
        scales[:] = self.prior.draw(
            self._pair.rng, squares, scales, *self.shapes(theta.T[..., None])
        )

    def _marginal(self, squares: Array, before: float, theta: Array) -> tuple[float, float]:
        assert self.prior.log_marginal is not None
        change = math.exp(before - theta[self._variance])
        height = self.prior.log_marginal(squares.astype(float) * change, *self.shapes(theta))
        return height + len(squares) * math.log(change) / 2, change

    def carry(
        self,
        effects: Array,
        scales: Array,
        gain: Callable[[Array], tuple[Array, Array]],
        tuning: bool,
    ) -> tuple[Array, Array]:
        """Move the shapes with each effect's z and each scale's quantile held, in place.

        `gain` takes a change of the effects, and returns that of the log likelihood and of the
        values. Return which chains moved, and the change of their values.
        """
        assert self.prior.carried is not None
        old, new = self._pair.state.theta, np.array([walk.propose() for walk in self.walks])
        shapes = [shape for theta in (old, new) for shape in self.shapes(theta.T[..., None])]
        carried = self.prior.carried(scales, *shapes)
        growth = np.exp(new[:, [self._variance]] - old[:, [self._variance]])
        change = effects * (np.sqrt(growth * carried / scales) - 1)
        log_ratios, values = gain(change)
        judged = zip(self.walks, new, log_ratios, strict=True)
        accepted = np.array([walk.judge(theta, ratio, tuning) for walk, theta, ratio in judged])
        effects[accepted] += change[accepted]
        scales[accepted] = carried[accepted]
        return accepted, values
