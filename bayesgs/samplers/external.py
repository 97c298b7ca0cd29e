"""A term that other code moves, given the Gaussian likelihood of its values."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from bayesgs.samplers.chains import Draws, Pair
from bayesgs.samplers.compiled import PAIR, Array
from bayesgs.samplers.hyperprior import RESIDUAL
from bayesgs.samplers.regression import Incidence, put_back_pair, take_out_pair


class Mover(Protocol):
    """One chain of a term, in the trait's units."""

    @property
    def state(self) -> Draws:
        """Its `values`, and whatever else is to be kept of each draw."""

    def move(self, score: Array, residual_variance: float, tuning: bool) -> None:
        """The log likelihood of values u is (uᵀscore − uᵀCu/2)/σ², C being the precision."""


class ExternalBlock:
    """Its draws are the movers' states. After warm-up, it moves in one iteration of `every`."""

    def __init__(
        self,
        incidence: Incidence,
        unit: float,
        make_mover: Callable[[np.random.Generator], Mover],
        every: int,
    ) -> None:
        self.incidence, self.unit, self.make_mover, self.every = incidence, unit, make_mover, every

    def start(self, pair: Pair) -> "_ExternalUpdate":
        return _ExternalUpdate(self, pair)


class _ExternalUpdate:
    def __init__(self, block: ExternalBlock, pair: Pair) -> None:
        self._block, self._state, self._iteration = block, pair.state, 0
        self._movers = [block.make_mover(rng) for rng in pair.rng.spawn(PAIR)]
        self._values = np.zeros((PAIR, len(block.incidence.information)))
        self.draws = {
            name: np.zeros((PAIR, pair.batch, *np.shape(value)))
            for name, value in self._movers[0].state.items()
        }

    def advance(self, start: int, stop: int, tuning: bool) -> None:
        for iteration in range(start, stop):
            if tuning or self._iteration % self._block.every == 0:
                self._move(tuning)
            self._iteration += 1
            for chain, mover in enumerate(self._movers):
                for name, value in mover.state.items():
                    self.draws[name][chain, iteration] = value
            self._state.trace[:, iteration] = self._state.theta

    def _move(self, tuning: bool) -> None:
        state, block, scores = self._state, self._block, np.empty_like(self._values)
        take_out_pair(state.residuals, block.incidence, self._values, scores)
        for chain, mover in enumerate(self._movers):
            noise = math.exp(state.theta[chain, RESIDUAL]) * block.unit**2
            mover.move(scores[chain] * block.unit, noise, tuning)
            self._values[chain] = mover.state["values"] / block.unit
        put_back_pair(state.residuals, block.incidence, self._values)
