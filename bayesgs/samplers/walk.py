"""Random-walk Metropolis on a few slots of θ, for targets that are worked out in Python.

Warm-up shapes the proposal by Vihola's (2012) rule.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayesgs.samplers.chains import Draws, Pair
from bayesgs.samplers.compiled import PAIR, Array, kernel
from bayesgs.samplers.hyperprior import Hyperprior, free_slots, log_prior

Likelihood = Callable[[Array], tuple[float, Any]]
"""Takes θ, and returns the log likelihood and whatever is worth keeping of the work."""

Leap = Callable[[Array], float]
"""Changes θ by a move that its opposite undoes and is as likely, and returns the log Jacobian."""

_FIRST_STEP = 0.4
_TARGET_ACCEPTANCE = 0.3


@kernel
def _log_prior(prior: Hyperprior, theta: Array, ties: Array) -> float:
    return log_prior(prior, theta, ties)


class Walk:
    """One chain's moves of those of the slots that are free."""

    def __init__(self, pair: Pair, chain: int, slots: Sequence[int]) -> None:
        self._prior, self._rng = pair.state.prior, pair.rng
        self._theta, self._ties = pair.state.theta[chain], pair.state.ties[chain]
        self._slots = np.array(free_slots(pair.state.prior, slots), int)
        self._root, self._tuned = _FIRST_STEP * np.eye(len(self._slots)), 0

    def move(
        self, likelihood: Likelihood, steps: int, tuning: bool, leaps: Sequence[Leap] = ()
    ) -> Any:
        """Update θ in place, and return what the likelihood kept at the θ that it ends on."""
        height, kept = likelihood(self._theta)
        height += _log_prior(self._prior, self._theta, self._ties)
        for leap in [*[None] * (steps if len(self._slots) else 0), *leaps]:
            proposed, jacobian = self._theta.copy(), 0.0
            if leap is None:
                z = self._rng.standard_normal(len(self._slots))
                proposed[self._slots] += self._root @ z
            else:
                jacobian = leap(proposed)
            new_height, work = _log_prior(self._prior, proposed, self._ties), None
            if new_height > -math.inf:
                value, work = likelihood(proposed)
                new_height += value
            gain = new_height - height + jacobian
            acceptance = math.exp(min(gain, 0)) if new_height > -math.inf else 0.0
            if tuning and leap is None:
                self._adapt(z / math.sqrt(z @ z), acceptance)
            if self._rng.random() < acceptance:
                self._theta[:], height, kept = proposed, new_height, work
        return kept

    def _adapt(self, direction: Array, acceptance: float) -> None:
        self._tuned += 1
        gain = min(1.0, 3 * len(direction) * self._tuned**-0.6)
        stretch = math.sqrt(1 + gain * (acceptance - _TARGET_ACCEPTANCE)) - 1
        self._root += stretch * np.outer(self._root @ direction, direction)


class PriorStep:
    """Moves slots that only the prior of other slots depends on."""

    def __init__(self, slots: Sequence[int]) -> None:
        self.slots = slots

    def start(self, pair: Pair) -> "_PriorTurn":
        return _PriorTurn([Walk(pair, chain, self.slots) for chain in range(PAIR)])


class _PriorTurn:
    draws: Sequence[Draws] = ()

    def __init__(self, walks: Sequence[Walk]) -> None:
        self._walks = walks

    def take(self, iteration: int, tuning: bool) -> None:
        for walk in self._walks:
            walk.move(lambda theta: (0.0, None), 3, tuning)
