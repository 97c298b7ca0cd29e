"""A marker term's local scales wⱼ, and the parameters of their prior: its *shapes*."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from bayesgs.samplers.carrying import Carrier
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
    carried: Callable[..., Array] | None
    sizes: Array | None


class ScaleMoves:
    """The moves for one pair of chains."""

    def __init__(self, prior: Scales, pair: Pair) -> None:
        self._prior, self._theta, self._rng = prior, pair.state.theta, pair.rng
        self._free = free_slots(pair.state.prior, prior.slots)
        self._walks = [Walk(pair, chain, prior.slots) for chain in range(PAIR)]
        self.offers = bool(self._free and prior.carried)

    def _shapes(self, theta: Array) -> list[Any]:
        pairs = zip(self._prior.slots, self._prior.from_theta, strict=True)
        return [read(theta[slot]) for slot, read in pairs]

    def draw(self, squares: Array, scales: Array, tuning: bool) -> None:
        """Move the shapes with the scales integrated out, if that can be done; then draw those."""
        if self._free and self._prior.log_marginal:
            for walk, own in zip(self._walks, squares, strict=True):
                included = own[own > 0].astype(float)
                walk.move(partial(self._marginal, included), _MARGINAL_STEPS, tuning)
        shapes = self._shapes(self._theta.T[..., None])
        scales[:] = self._prior.draw(self._rng, squares, scales, *shapes)

    def _marginal(self, squares: Array, theta: Array) -> tuple[float, None]:
        assert self._prior.log_marginal is not None
        return self._prior.log_marginal(squares, *self._shapes(theta)), None

    def offer(self, carrier: Carrier, scales: Array) -> None:
        """Give the next sweep another shape, and the scales at the same quantiles."""
        assert self._prior.carried is not None
        slot = self._free[int(self._rng.random() * len(self._free))]
        both = self._theta, carrier.offer(self._theta, slot, self._rng)
        shapes = (self._shapes(theta.T[..., None]) for theta in both)
        carrier.offered[:, : scales.shape[1]] = self._prior.carried(scales, *shapes)
