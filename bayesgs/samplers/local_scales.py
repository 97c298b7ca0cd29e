"""A marker term's local scales wⱼ, and the parameters of their prior: its *shapes*."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from bayesgs.samplers.chains import Pair
from bayesgs.samplers.compiled import PAIR, Array
from bayesgs.samplers.hyperprior import free_slots
from bayesgs.samplers.walk import Walk

_MARGINAL_STEPS = 3


class Scales(NamedTuple):
    """A prior of the wⱼ. See `MarkerTerm`, whose attributes these are."""

    slots: Sequence[int]
    from_theta: Sequence[Callable[[Any], Any]]
    draw: Callable[..., Array]
    log_marginal: Callable[..., float] | None
    sizes: Array | None


class ScaleMoves:
    """The moves for one pair of chains."""

    def __init__(self, prior: Scales, pair: Pair) -> None:
        self._prior, self._theta, self._rng = prior, pair.state.theta, pair.rng
        self._free = free_slots(pair.state.prior, prior.slots)
        self._walks = [Walk(pair, chain, prior.slots) for chain in range(PAIR)]

    def _shapes(self, theta: Array) -> list[Any]:
        pairs = zip(self._prior.slots, self._prior.from_theta, strict=True)
        return [read(theta[slot]) for slot, read in pairs]

    def draw(self, squares: Array, scales: Array, tuning: bool) -> None:
        """Move the shapes with the scales integrated out, then draw those."""
        if self._free:
            for walk, own in zip(self._walks, squares, strict=True):
                included = own[own > 0].astype(float)
                walk.move(partial(self._marginal, included), _MARGINAL_STEPS, tuning)
        shapes = self._shapes(self._theta.T[..., None])
        scales[:] = self._prior.draw(self._rng, squares, *shapes)

    def _marginal(self, squares: Array, theta: Array) -> tuple[float, None]:
        assert self._prior.log_marginal is not None
        return self._prior.log_marginal(squares, *self._shapes(theta)), None
