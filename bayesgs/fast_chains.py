"""Advance a fit's pairs of chains, and read their draws in the model's own terms."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from bayesgs.assembly import Assembly
from bayesgs.planning import Plan
from bayesgs.samplers.chains import Pair
from bayesgs.samplers.coefficients import COEFFICIENTS
from bayesgs.samplers.compiled import PAIR
from bayesgs.samplers.hyperprior import RESIDUAL
from bayesgs.samplers.joint import JointPair
from bayesgs.samplers.responses import SHIFT, THRESHOLDS
from bayesgs.store import Batch, Store

_SECONDS_PER_ROUND = 1.0


class FastChains:
    """The chains of one fit. Each pair has its own random stream, whichever thread runs it."""

    def __init__(self, assembly: Assembly, chains: int, seed: Any, cores: int) -> None:
        self.assembly, self.chains, self._cores = assembly, chains, cores
        plan, self._batches = Plan(assembly), 1
        streams = np.random.SeedSequence(seed).spawn(math.ceil(chains / PAIR))
        self.slots, self.pairs = plan.slots, [plan.start(stream) for stream in streams]
        self._expanded = plan.expanded
        self._confounding = {
            effect.name: effect.recorded_incidence().confounding
            for part in assembly.parts
            for effect in part.effects
        }
        self._confounding |= {
            parameter.name: part.context.regression.project(part.fixed.records[:, places])
            for part in assembly.parts
            for parameter, places in part.fixed.informed
        }
        self.warm_up = max([0, *(effect.warm_up for effect in assembly.effects)])

    def batch(self, pair: Pair, member: int, size: int, rng: np.random.Generator) -> Batch:
        """Read one chain's latest draws, with the fixed effects that go with them."""
        assembly, theta = self.assembly, pair.state.trace[member, :size]
        identified = theta.copy()
        identified[:, self._expanded] -= theta[:, [RESIDUAL]]
        scalars = assembly.scalars(identified, self.slots)
        drawn = [{name: x[member, :size] for name, x in own.items()} for own in pair.draws]
        response = {} if assembly.family.is_gaussian else drawn.pop(0)
        informed = iter([own[COEFFICIENTS] for own in drawn if COEFFICIENTS in own])
        drawn = [own for own in drawn if COEFFICIENTS not in own]
        sampled = {effect.name: own for effect, own in zip(assembly.effects, drawn, strict=False)}
        read = {e.name: e.interpret(sampled[e.name], scalars) for e in assembly.crossed}
        fixed = []
        for part in assembly.parts:
            explained = np.zeros((size, part.fixed.flat))
            for effect in part.effects:
                own, _ = read[effect.name] = effect.interpret(sampled[effect.name], part.unit)
                recorded = own if len(effect.recorded) == own.shape[1] else own[:, effect.recorded]
                explained += recorded @ self._confounding[effect.name].T
            others = []
            for parameter, _ in part.fixed.informed:
                others.append(next(informed) * parameter.unit)
                explained += others[-1] @ self._confounding[parameter.name].T
            regression = part.context.regression
            if isinstance(pair, JointPair):
                total = part.unit * pair.fixed_trace[member, :size, part.flat]
            else:  # they were integrated out, and are drawn only now
                total = np.exp(theta[:, [RESIDUAL]] / 2) * rng.standard_normal(explained.shape)
                total = part.unit * (total + response.get(SHIFT, 0))
            fixed.append(regression.least_squares + regression.coefficients(total - explained))
            fixed += others
        values = {effect.name: read[effect.name][0] for effect in assembly.effects}
        latents = [read[effect.name][1] for effect in assembly.effects]
        coefficients, size_of_unit = np.hstack(fixed), np.ones((size, 1), np.float32)
        if self._expanded:
            size_of_unit = np.exp(theta[:, [RESIDUAL]] / 2, dtype=np.float32)
            in_units = (x for own in latents for name, x in own.items() if name != "scales")
            for draws in (coefficients, *values.values(), *in_units):
                draws /= size_of_unit
        if response:
            scalars |= assembly.family.read(response[THRESHOLDS] / size_of_unit)
        return Batch(assembly, scalars, coefficients, values, latents)

    def tune(self, iterations: int, report: Callable[[float], None]) -> None:
        for _ in self._rounds(0, iterations, None, report):
            pass

    def extend(self, store: Store, draws: int, report: Callable[[float], None]) -> Iterator[int]:
        """Sample until the store has `draws` per chain, yielding how many all have now and then."""
        first = store.draws
        store.make_room(draws, self.batch(self.pairs[0], 0, 1, np.random.default_rng(0)))
        return self._rounds(first, draws, store, report)

    def _rounds(
        self, start: int, stop: int, store: Store | None, report: Callable[[float], None]
    ) -> Iterator[int]:
        """Rounds are whole batches, so their length, which follows the clock, changes no draw."""

        def run_pair(number: int, start: int, stop: int) -> None:
            pair = self.pairs[number]
            for first in range(start, stop, pair.batch):
                size = min(pair.batch, stop - first)
                pair.advance(size, tuning=store is None)
                if store is not None:
                    for chain in range(PAIR * number, min(PAIR * (number + 1), self.chains)):
                        store.add(chain, first, self.batch(pair, chain % PAIR, size, pair.rng))
                report(size / len(self.pairs))

        with ThreadPoolExecutor(min(self._cores, len(self.pairs))) as threads:
            while start < stop:
                end, began = (
                    min(stop, start + self._batches * self.pairs[0].batch),
                    time.monotonic(),
                )
                list(threads.map(partial(run_pair, start=start, stop=end), range(len(self.pairs))))
                pace = (end - start) / self.pairs[0].batch / max(time.monotonic() - began, 1e-3)
                self._batches = max(1, int(pace * _SECONDS_PER_ROUND))
                yield (start := end)
