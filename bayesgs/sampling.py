"""Run chains on the fast path until they converge."""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import xarray as xr

from bayesgs.assembly import Assembly
from bayesgs.diagnostics.convergence import Check
from bayesgs.fast_chains import FastChains
from bayesgs.judging import judge
from bayesgs.memory import require_memory
from bayesgs.store import Store, least_bytes
from bayesgs.terminal import deferred_interrupt, progress_bar

MAX_DRAWS = 500_000
FIRST_DRAWS = 500
FIRST_TUNE = 200
_TELLING_DRAWS = 100_000  # enough to foresee whether the cap will do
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


def next_length(check: Check, most: int) -> int:
    growth = np.clip(1.1 * check.shortfall.to_numpy().max(initial=0), *_GROWTH)
    return min(math.ceil(check.draws * growth / 50) * 50, most)
