"""Run chains on the fast path until they converge, or hand the declaration to PyMC."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import arviz_base
import numpy as np
import pymc as pm
import xarray as xr
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from bayesgs.assembly import Assembly
from bayesgs.diagnostics.convergence import Check
from bayesgs.judging import judge
from bayesgs.memory import require_memory
from bayesgs.planning import Plan
from bayesgs.samplers.chains import Pair
from bayesgs.samplers.coefficients import COEFFICIENTS
from bayesgs.samplers.compiled import PAIR
from bayesgs.samplers.hyperprior import RESIDUAL
from bayesgs.samplers.joint import JointPair
from bayesgs.samplers.responses import SHIFT, THRESHOLDS
from bayesgs.store import Batch, Store, least_bytes

MAX_DRAWS = 500_000
FIRST_DRAWS = 500
FIRST_TUNE = 200
_TELLING_DRAWS = 100_000  # enough to foresee whether the cap will do
_SECONDS_PER_ROUND = 1.0
_GROWTH = (1.25, 3.0)
_STILL_WARMING_RHAT = 1.2


@dataclass(frozen=True)
class Settings:
    """The arguments of `Model.fit`, checked. Lengths are per chain."""

    draws: int | None
    tune: int | None
    chains: int
    seed: int
    cores: int
    progress: bool
    max_draws: int
    memory_bytes: float

    @property
    def storage(self) -> tuple[int, float]:
        return self.chains, self.memory_bytes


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


@dataclass(frozen=True, eq=False)
class Run:
    """The draws so far, the verdict on them, and what it takes to go on.

    Attributes
    ----------
    warm_up
        The iterations that came before the first draw.
    chains
        None once they are gone, as in another process. New ones then warm up for as long.
    idata
        What `pm.sample` returned, if it made the draws.
    """

    store: Store
    check: Check
    settings: Settings
    warm_up: int | None = None
    chains: FastChains | None = None
    idata: xr.DataTree | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"chains": None}


class Keeper(Protocol):
    """Keeps the draws so far."""

    def is_due(self) -> bool: ...

    def write(self, run: Run) -> None: ...


def sample_fast(
    assembly: Assembly, settings: Settings, earlier: Run | None = None, keeper: Keeper | None = None
) -> Run:
    """Sample to `settings.draws`, or without it on, geometrically, until converged."""
    if earlier and _is_finished(earlier.check, settings, foreseeing=False):
        return earlier
    require_memory(
        least_bytes(assembly, settings.chains), "This fit", "Use fewer lines or markers."
    )
    with progress_bar(settings.progress) as stage:
        stage("Preparing", None)
        store = earlier.store.copy() if earlier else Store(assembly, *settings.storage)
        chains, tune = (earlier.chains, earlier.warm_up) if earlier else (None, settings.tune)
        if chains is None:
            seed = [settings.seed, store.draws] if store.draws else settings.seed
            chains = FastChains(assembly, settings.chains, seed, settings.cores)
            tune = max(FIRST_TUNE, chains.warm_up) if tune is None else tune
            chains.tune(tune, stage("Warming up", tune))
        status, length = "Sampling", min(FIRST_DRAWS, settings.max_draws)
        if earlier:
            length = max(length, next_length(earlier.check, settings.max_draws))
        length = settings.draws or length
        with deferred_interrupt() as interrupted:
            while True:
                for made in chains.extend(store, length, stage(status, length, store.draws)):
                    if interrupted.is_set():
                        store.cut(made)
                        break
                    if keeper and keeper.is_due():
                        (so_far := store.copy()).cut(made)
                        keeper.write(Run(so_far, judge(so_far), settings, tune))
                check = judge(store)
                if interrupted.is_set() or _is_finished(check, settings):
                    break
                worst = check.shortfall.idxmax()
                status = f"Sampling for {worst} (ESS {check.table.loc[worst, 'ess_bulk']:.0f})"
                if settings.tune is None and check.table["r_hat"].max() > _STILL_WARMING_RHAT:
                    # The draws still show where the chains began, so they count as warm-up.
                    chains.tune(length // 2, stage("Warming up further", length // 2))
                    store, tune = Store(assembly, *settings.storage), (tune or 0) + length * 3 // 2
                length = next_length(check, settings.max_draws)
    run = Run(store, replace(check, interrupted=interrupted.is_set()), settings, tune, chains)
    if keeper:
        keeper.write(run)
    return run


def _is_finished(check: Check, settings: Settings, foreseeing: bool = True) -> bool:
    if settings.draws:
        return check.draws >= settings.draws
    foreseen = check.draws * check.shortfall.to_numpy().max(initial=0)
    is_hopeless = foreseeing and check.draws >= _TELLING_DRAWS and foreseen > 2 * settings.max_draws
    return check.long_enough or check.draws >= settings.max_draws or is_hopeless


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C sets, in place of raising. The second raises."""
    interrupted = threading.Event()
    is_ours = threading.current_thread() is threading.main_thread()
    if not (is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield interrupted
        return

    def defer(*_: Any) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def next_length(check: Check, most: int) -> int:
    growth = np.clip(1.1 * check.shortfall.to_numpy().max(initial=0), *_GROWTH)
    return min(math.ceil(check.draws * growth / 50) * 50, most)


@contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[..., Callable[[float], None]]]:
    """Yield `stage(description, total, done)`, which returns a function to report steps to."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    shown = shown and (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, disable=not shown) as bar:
        task = bar.add_task("", total=None)

        def stage(description: str, total: int | None, done: int = 0) -> Callable[[float], None]:
            bar.update(task, description=description, total=total, completed=done)
            return lambda steps: bar.advance(task, steps)

        yield stage


def sample_with_pymc(assembly: Assembly, settings: Settings) -> Run:
    """Run plain `pm.sample` on the declaration, and store its draws as the fast path's are."""
    idata = arviz_base.convert_to_datatree(
        pm.sample(
            draws=settings.draws or 1000,
            tune=1000 if settings.tune is None else settings.tune,
            chains=settings.chains,
            cores=settings.cores,
            random_seed=settings.seed,
            progressbar=settings.progress,
            compute_convergence_checks=False,
            model=assembly.declare(),
        )
    )
    store = Store(assembly, *settings.storage)
    for chain in range(settings.chains):
        drawn = {
            str(name): draws.values[chain] for name, draws in idata["posterior"].data_vars.items()
        }
        drawn |= (scalars := assembly.read_scalars(drawn))
        fixed = [name for p in assembly.parts for name in (p.fixed.intercept, *p.fixed.labels)]
        batch = Batch(
            assembly,
            scalars,
            np.column_stack([drawn[name] for name in fixed]),
            {effect.name: drawn[f"{effect.name}_value"] for effect in assembly.effects},
            [effect.latent(drawn) for effect in assembly.effects],
        )
        if chain == 0:
            store.make_room(len(drawn[fixed[0]]), batch)
        store.add(chain, 0, batch)
    if "diverging" in (stats := idata["sample_stats"].to_dataset()):
        store.divergences = stats["diverging"].values.reshape(settings.chains, -1).sum(axis=1)
    return Run(store, judge(store), settings, idata=idata)
