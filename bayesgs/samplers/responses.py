"""Responses that are not normal, as a normal working response that is drawn again each iteration.

A *redraw* takes each chain's working response and its residuals, and renews both given their
difference, the mean. The terms' updates then see an ordinary Gaussian model.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import betaln

from bayesgs.samplers.chains import Draws, Pair
from bayesgs.samplers.compiled import PAIR, Array, helper, kernel
from bayesgs.samplers.hyperprior import RESIDUAL
from bayesgs.samplers.joint import JointPair
from bayesgs.samplers.regression import Regression
from bayesgs.samplers.walk import Walk

THRESHOLDS, SHIFT = "thresholds", "shift"
_TARGET_ACCEPTANCE = 0.44


class Redraw(Protocol):
    thresholds: Array

    def __call__(self, response: Array, residuals: Array, tuning: bool) -> None: ...


class ResponseBlock:
    """Its draws are any `thresholds`, and the `shift` QᵀW·(working response − its first value)."""

    def __init__(
        self, regression: Regression, first: Array, make: Callable[[Pair], Redraw]
    ) -> None:
        self.first, self.make = first, make
        self.basis = regression.fitted(np.eye(regression.design.shape[1]))
        self.weighted = np.ascontiguousarray((self.basis * regression.weights).T)

    def start(self, pair: Pair) -> Any:
        return (_ResponseTurn if isinstance(pair, JointPair) else _ResponseUpdate)(self, pair)


class _Working:
    def __init__(self, block: ResponseBlock, pair: Any) -> None:
        self._block, self._pair, self._redraw = block, pair, block.make(pair)
        self._response = np.tile(block.first, (PAIR, 1))
        sizes = {THRESHOLDS: self._redraw.thresholds.shape[1], SHIFT: len(block.basis)}
        self._draws = {name: np.zeros((PAIR, pair.batch, size)) for name, size in sizes.items()}


class _ResponseTurn(_Working):
    @property
    def draws(self) -> list[Draws]:
        return [self._draws]

    def take(self, iteration: int, tuning: bool) -> None:
        self._redraw(self._response, self._pair.residuals, tuning)
        self._draws[THRESHOLDS][:, iteration] = self._redraw.thresholds


class _ResponseUpdate(_Working):
    @property
    def draws(self) -> Draws:
        return self._draws

    def advance(self, start: int, stop: int, tuning: bool) -> None:
        block, (theta, _, _, _, residuals) = self._block, self._pair.state
        for iteration in range(start, stop):
            # The fixed effects are integrated out, so they are drawn here and then forgotten.
            fixed = self._pair.rng.standard_normal(residuals.fixed.shape)
            fixed = (fixed * np.exp(theta[:, :1] / 2) + residuals.fixed) @ block.basis
            own = residuals.records - fixed
            self._redraw(self._response, own, tuning)
            np.add(own, fixed, out=residuals.records)
            np.matmul(residuals.records, block.weighted, out=residuals.fixed)
            self._draws[THRESHOLDS][:, iteration] = self._redraw.thresholds
            self._draws[SHIFT][:, iteration] = (self._response - block.first) @ block.weighted


@helper
def truncated_normal(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a standard normal between two bounds, by rejection (Robert 1995)."""
    sign = 1.0
    if low + high < 0:
        low, high, sign = -high, -low, -1.0
    near = max(low, 0.0)
    while True:
        if high * high - near * near < 4:
            x = low + (high - low) * rng.random()
            cost = (x * x - near * near) / 2
        elif low < 0.3:
            x, cost = rng.standard_normal(), 0.0
        else:
            rate = (low + math.sqrt(low * low + 4)) / 2
            x = low + rng.standard_exponential() / rate
            cost = (x - rate) ** 2 / 2
        # The test is negated so that a NaN ends the loop, and shows in the draws.
        if not (x < low or x > high or (cost > 0 and rng.standard_exponential() < cost)):
            return sign * x


class Censored:
    """Some records are known only to lie between bounds."""

    thresholds = np.zeros((PAIR, 0))

    def __init__(self, lower: Array, upper: Array, weights: Array, pair: Pair) -> None:
        self._given = lower, upper, weights, pair.state.theta, pair.boxed_rng

    def __call__(self, response: Array, residuals: Array, tuning: bool) -> None:
        _redraw_censored(response, residuals, *self._given)


@kernel
def _redraw_censored(
    response: Array,
    residuals: Array,
    lower: Array,
    upper: Array,
    weights: Array,
    theta: Array,
    boxed: Any,
) -> None:
    rng = boxed[0]
    for chain in range(PAIR):
        noise = math.exp(theta[chain, RESIDUAL])
        for i in range(len(lower)):
            if lower[i] < upper[i]:
                mean, sd = response[chain, i] - residuals[chain, i], math.sqrt(noise / weights[i])
                z = truncated_normal(rng, (lower[i] - mean) / sd, (upper[i] - mean) / sd)
                residuals[chain, i], response[chain, i] = sd * z, mean + sd * z


class _Classes(NamedTuple):
    order: Array  # of the records, by class
    starts: Array
    anchor: int  # the edge that stays at 0
    edges: Array  # by chain: −∞, the thresholds, ∞
    steps: Array  # for each edge; the anchor's is for the move that stretches them all
    tuned: Array


class Ordered:
    """Liabilities. Thresholds move with those integrated out, and so are not pinned by them."""

    def __init__(self, codes: Array, first: Array, anchor: int, pair: Pair) -> None:
        edges = np.tile(np.r_[-np.inf, first, np.inf], (PAIR, 1))
        starts, steps = (
            np.append(0, np.cumsum(np.bincount(codes))),
            np.full(edges.shape, len(codes) ** -0.5),
        )
        classes = _Classes(np.argsort(codes), starts, anchor + 1, edges, steps, np.zeros(1))
        self.thresholds, self._given = edges[:, 1:-1], (classes, pair.state.theta, pair.boxed_rng)

    def __call__(self, response: Array, residuals: Array, tuning: bool) -> None:
        _redraw_ordered(response, residuals, tuning, *self._given)


@helper
def _log_class(means: Array, classes: _Classes, edges: Array, k: int, sd: float) -> float:
    total, scale = 0.0, 1 / (sd * math.sqrt(2))
    for mean in means[classes.starts[k] : classes.starts[k + 1]]:
        low, high = (edges[k] - mean) * scale, (edges[k + 1] - mean) * scale
        if low + high < 0:  # the upper tail keeps its digits
            low, high = -high, -low
        total += math.log(max(math.erfc(low) - math.erfc(high), 1e-300))
    return total


@kernel
def _redraw_ordered(
    response: Array, residuals: Array, tuning: bool, classes: _Classes, theta: Array, boxed: Any
) -> None:
    rng, count = boxed[0], len(classes.starts) - 1
    means, heights, proposed = (
        np.empty(len(classes.order)),
        np.empty((2, count)),
        np.empty(count + 1),
    )
    classes.tuned[0] += tuning
    for chain in range(PAIR):
        edges, sd = classes.edges[chain], math.exp(theta[chain, RESIDUAL] / 2)
        for place, i in enumerate(classes.order):
            means[place] = response[chain, i] - residuals[chain, i]
        for k in range(count * (count > 2)):
            heights[0, k] = _log_class(means, classes, edges, k, sd)
        for edge in range(1, count * (count > 2)):
            step, stretches = (
                classes.steps[chain, edge] * rng.standard_normal(),
                edge == classes.anchor,
            )
            for k in range(count + 1):
                proposed[k] = (
                    edges[k] * math.exp(step) if stretches else edges[k] + step * sd * (k == edge)
                )
            first, last = (0, count) if stretches else (edge - 1, edge + 1)
            log_ratio = (count - 2) * step * stretches
            for k in range(first, last):
                heights[1, k] = _log_class(means, classes, proposed, k, sd)
                log_ratio += heights[1, k] - heights[0, k]
            ordered = proposed[edge - 1] < proposed[edge] < proposed[edge + 1]
            accepted = ordered and -rng.standard_exponential() < log_ratio
            for k in range(first, last * accepted):
                heights[0, k], edges[k] = heights[1, k], proposed[k]
            if tuning:
                gain = 2 / math.sqrt(classes.tuned[0] + 4)
                classes.steps[chain, edge] *= math.exp(gain * (accepted - _TARGET_ACCEPTANCE))
        for k in range(count):
            for place in range(classes.starts[k], classes.starts[k + 1]):
                mean, i = means[place], classes.order[place]
                z = truncated_normal(rng, (edges[k] - mean) / sd, (edges[k + 1] - mean) / sd)
                residuals[chain, i], response[chain, i] = sd * z, mean + sd * z


class Student:
    """Residuals are normal given a precision each. Imputed data top those up to the largest.

    So the records keep their relative weights, on which the terms' decompositions rest, and
    θ[RESIDUAL] is the working variance. `slots` has the real one, and the degrees of freedom.
    """

    thresholds = np.zeros((PAIR, 0))

    def __init__(
        self, y: Array, weights: Array, slots: tuple[int, int], df: Callable[[Any], Any], pair: Pair
    ) -> None:
        self._y, self._weights, self._slots, self._df, self._pair = y, weights, slots, df, pair
        self._walks = [Walk(pair, chain, slots) for chain in range(PAIR)]

    def _shape(self, theta: Array) -> tuple[float, float]:
        df = float(self._df(theta[self._slots[1]]))
        return df, math.exp(theta[self._slots[0]]) * (df - 2) / df

    def _likelihood(self, squares: Array, theta: Array) -> tuple[float, None]:
        df, scale = self._shape(theta)
        constant = -betaln(df / 2, 0.5) - math.log(df * scale) / 2
        return len(squares) * constant - (df + 1) / 2 * np.log1p(squares / (df * scale)).sum(), None

    def __call__(self, response: Array, residuals: Array, tuning: bool) -> None:
        rng = self._pair.rng
        for chain, (walk, theta) in enumerate(
            zip(self._walks, self._pair.state.theta, strict=True)
        ):
            mean = response[chain] - residuals[chain]
            squares = self._weights * (self._y - mean) ** 2
            walk.move(partial(self._likelihood, squares), 2, tuning)
            df, scale = self._shape(theta)
            precisions = rng.standard_gamma((df + 1) / 2, len(mean)) * 2 / (df + squares / scale)
            noise, real = scale / precisions.max(), precisions / precisions.max()
            imputed = rng.standard_normal(len(mean)) * np.sqrt(noise * (1 - real) / self._weights)
            residuals[chain] = real * (self._y - mean) + imputed
            response[chain], theta[RESIDUAL] = mean + residuals[chain], math.log(noise)
