"""What is kept of the draws: all scalars, running sums, and vectors within a memory budget."""

import copy
import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from bayesgs.assembly import Assembly
from bayesgs.memory import require_memory
from bayesgs.models.effect import BoundTerm
from bayesgs.models.movers import DIVERGENCES
from bayesgs.samplers.chains import Draws
from bayesgs.samplers.moments import Moments

FIXED = "(fixed)"
MOST_DRAWS = 4000
"""Enough for an interval, where working on all draws would be slow."""

_VALUES_PER_CHUNK = 2**22
_FEWEST_JUDGED, _MOST_JUDGED = 512, 2048  # per chain, so that diagnostics always have enough
_JUDGED_BYTES = 2**24  # per chain, and whatever the budget, which so cannot change when a run ends
_FEWEST_VALUES = 128
_FEWEST_LATENTS = 2


class Shelf:
    """Arrays of chain × draw × ..., holding every `stride`-th draw.

    Chains may add their draws from different threads, between calls of `make_room`.
    """

    def __init__(self, chains: int) -> None:
        self.stride = 1
        self.arrays: Draws = {}
        self._chains = chains

    def make_room(self, draws: int, stride: int, example: Draws) -> None:
        """Prepare for `draws` in all. `stride` must be a multiple of the present one."""
        length = -(-draws // stride)
        for name, like in example.items():
            room = np.empty((self._chains, length, *like.shape[1:]), like.dtype)
            if name in self.arrays:
                kept = self.arrays[name][:, :: stride // self.stride]
                room[:, : kept.shape[1]] = kept
            self.arrays[name] = room
        self.stride = stride

    def add(self, chain: int, first: int, batch: Draws) -> None:
        """Add a batch that starts at draw number `first`."""
        skipped, place = -first % self.stride, -(-first // self.stride)
        for name, draws in batch.items():
            kept = draws[skipped :: self.stride]
            self.arrays[name][chain, place : place + len(kept)] = kept

    def flat(self, step: int, names: Container[str] | None = None) -> Draws:
        """Return every `step`-th draw that it holds, with the chains end to end."""
        return {
            name: draws[:, ::step].reshape(-1, *draws.shape[2:])
            for name, draws in self.arrays.items()
            if names is None or name in names
        }


def least_bytes(assembly: Assembly, chains: int) -> float:
    """Return about what a fit takes however small its budget."""
    values = sum(math.prod(effect.shape) for effect in assembly.effects)
    lines = sum(
        len(part.section.breeding.lines) for part in assembly.parts if part.section.breeding
    )
    kept = 8 * chains * (_FEWEST_VALUES * values + _FEWEST_JUDGED * lines)
    return kept + sum(effect.working_bytes(chains) for effect in assembly.effects)


def _stride(draws: int, stride: int, most: float) -> int:
    """Double a stride until it keeps no more than the most allowed."""
    while -(-draws // stride) > most:
        stride *= 2
    return stride


class Batch:
    """Some consecutive draws of one chain, with what follows from them."""

    def __init__(
        self,
        assembly: Assembly,
        scalars: Draws,
        fixed: np.ndarray,
        values: Draws,
        latents: Sequence[Draws],
    ) -> None:
        self.breeding_values = assembly.breeding_values(values)
        self.scalars = {p.fixed.intercept: fixed[:, p.coefficients.start] for p in assembly.parts}
        self.scalars |= scalars
        for parameter in assembly.parameters:
            self.scalars |= parameter.variable_draws(scalars)
        kept: Draws = {}
        for effect, latent in zip(assembly.effects, latents, strict=True):
            for name, draws in effect.kept(latent).items():
                (self.scalars if draws.ndim == 1 else kept)[name] = draws
        derived = assembly.derived(scalars)
        derived |= assembly.heritabilities(scalars, values, self.breeding_values)
        self.scalars |= {name: np.asarray(draws, float) for name, draws in derived.items()}
        self.values, self.latents = {FIXED: fixed, **values, **kept}, latents
        names = [part.h2 for part in assembly.parts]
        self.judged = {FIXED: fixed, **dict(zip(names, self.breeding_values, strict=False))}
        self.judged |= kept


class Store:
    """The draws of all chains.

    Attributes
    ----------
    scalars, values, latents : Shelf
        Scalars, with any partial correlations, are never thinned. Values, by effect, are thinned
        to half of the budget, and each effect's latents to what the values leave.
    judged : Shelf
        The fixed effects, each trait's breeding values under the name of its h2, and the arrays
        that declared terms keep, which are among the values too.
    fixed_sums, value_moments, breeding_moments, tallies
        Sums over all draws, by chain.
    """

    def __init__(self, assembly: Assembly, chains: int, budget: float) -> None:
        self.assembly, self.chains, self.draws, self._budget = assembly, chains, 0, budget
        effects = assembly.effects
        self.scalars, self.values, self.judged = Shelf(chains), Shelf(chains), Shelf(chains)
        self.latents = [Shelf(chains) for _ in effects]
        self.latent_stride, self.divergences = 1, np.zeros(chains, int)
        self.fixed_sums = np.zeros((chains, assembly.parts[-1].coefficients.stop))
        sizes = {effect.name: math.prod(effect.shape) for effect in effects}
        self.value_moments = {
            name: [Moments(n) for _ in range(chains)] for name, n in sizes.items()
        }
        self.breeding_moments = [
            [Moments(len(breeding.lines)) for _ in range(chains)]
            for part in assembly.parts
            if (breeding := part.section.breeding)
        ]
        self.tallies: dict[str, list[Any]] = {
            effect.name: tallies
            for effect in effects
            if all(tallies := [effect.tally() for _ in range(chains)])
        }

    def copy(self) -> "Store":
        """Return a store that can grow while this one stays as it is."""
        shelves = [self.scalars, self.values, self.judged, *self.latents]
        # Making room replaces a shelf's arrays, so they can be shared until then.
        shared = [self.assembly, *(x for shelf in shelves for x in shelf.arrays.values())]
        return copy.deepcopy(self, {id(thing): thing for thing in shared})

    def cut(self, draws: int) -> None:
        """Give up the room that was made beyond so many draws."""
        for shelf in (self.scalars, self.values, self.judged, *self.latents):
            shelf.arrays = {k: x[:, : -(-draws // shelf.stride)] for k, x in shelf.arrays.items()}
        self.draws = draws

    def thinned(self, least: int) -> "Store":
        """Return a store that keeps no fewer than so many draws of each vector, in all."""
        other = self.copy()
        stride = 2 ** max(0, math.floor(math.log2(self.chains * self.draws / least)))
        other.latent_stride = max(stride, self.latent_stride)
        for shelf in (other.values, other.judged, *other.latents):
            step = max(stride // shelf.stride, 1)
            shelf.arrays, shelf.stride = (
                {k: x[:, ::step] for k, x in shelf.arrays.items()},
                shelf.stride * step,
            )
        return other

    def make_room(self, draws: int, example: Batch) -> None:
        """Prepare for `draws` per chain in all, shaped like the example's."""
        budget = self._budget / self.chains
        judged_bytes, value_bytes = (
            sum(x[0].nbytes for x in arrays.values()) for arrays in (example.judged, example.values)
        )
        latent_bytes = max(sum(effect.latent_bytes for effect in self.assembly.effects), 1)
        most_judged = np.clip(_JUDGED_BYTES / judged_bytes, 2 * _FEWEST_JUDGED, _MOST_JUDGED)
        self.judged.make_room(
            draws, _stride(draws, self.judged.stride, most_judged), example.judged
        )
        stride = _stride(
            draws, self.values.stride, max(budget / 2 / value_bytes, 2 * _FEWEST_VALUES)
        )
        left = max(budget * 7 / 8 - value_bytes * -(-draws // stride), budget * 3 / 8)
        most_latents = max(left / latent_bytes, _FEWEST_LATENTS)
        self.latent_stride = _stride(draws, max(self.latent_stride, stride), most_latents)
        needed = sum(x[0].nbytes for x in example.scalars.values()) * draws
        needed += value_bytes * draws / stride + latent_bytes * draws / self.latent_stride
        require_memory(self.chains * needed, "Storing these draws", "Lower memory_mb or the draws.")
        self.scalars.make_room(draws, 1, example.scalars)
        self.values.make_room(draws, stride, example.values)
        for shelf, latent in zip(self.latents, example.latents, strict=True):
            shelf.make_room(draws, self.latent_stride, latent)
        self.draws = draws

    def add(self, chain: int, first: int, batch: Batch) -> None:
        self.scalars.add(chain, first, batch.scalars)
        self.values.add(chain, first, batch.values)
        self.judged.add(chain, first, batch.judged)
        self.divergences[chain] = sum(x[DIVERGENCES][-1] for x in batch.latents if DIVERGENCES in x)
        self.fixed_sums[chain] += batch.values[FIXED].sum(axis=0)
        for moments, breeding_values in zip(
            self.breeding_moments, batch.breeding_values, strict=True
        ):
            moments[chain].add(breeding_values)
        for effect, shelf, latent in zip(
            self.assembly.effects, self.latents, batch.latents, strict=True
        ):
            shelf.add(chain, first, latent)
            self.value_moments[effect.name][chain].add(batch.values[effect.name])
            if effect.name in self.tallies:
                self.tallies[effect.name][chain].add(latent)

    def scalars_at(self, stride: int) -> Draws:
        """Return every `stride`-th draw of the scalars, with the chains end to end."""
        return self.scalars.flat(stride)

    def step_for(self, draws: int) -> int:
        """Return the power of 2 that thins the stored values to no fewer than so many draws."""
        return 2 ** max(0, math.floor(math.log2(self.values.arrays[FIXED][..., 0].size / draws)))

    def values_at(self, step: int) -> Draws:
        """Return every `step`-th stored draw of the values, with the chains end to end."""
        return self.values.flat(step)

    def latents_at(self, effect: BoundTerm, step: int) -> Draws:
        """Return an effect's latents at those draws."""
        shelf = self.latents[self.assembly.effects.index(effect)]
        return shelf.flat(step * self.values.stride // shelf.stride)

    def record_means(self, values: Draws) -> np.ndarray:
        """Return draws × records of the sum of the fixed effects and those among these values."""
        assembly, fixed = self.assembly, values[FIXED]
        means = np.hstack(
            [(p.fixed.records @ fixed[:, p.coefficients].T).T for p in assembly.parts]
        )
        for effect, place in assembly.places.items():
            if effect.name in values:
                own = values[effect.name].reshape(len(fixed), -1)
                means[:, place] += own[:, effect.cell] * effect.loading
        return means

    def kept_at(self, step: int) -> Draws:
        """Return the scalars and declared arrays at every `step`-th stored draw of the values."""
        arrays = self.values.flat(step, self.assembly.kept_dims)
        return self.scalars_at(step * self.values.stride) | arrays

    def some_scalars(self, most: int = MOST_DRAWS) -> Draws:
        """Return enough draws to build covariances from, or all if there are none to build."""
        if not self.assembly.crossed:
            return self.scalars_at(1)
        return self.scalars_at(-(-self.chains * self.draws // min(most, MOST_DRAWS)))

    def over_draws(self, function: Callable[[Draws, Draws], np.ndarray]) -> np.ndarray:
        """Apply a function of scalars and values to the stored draws, a few at a time."""
        values, stride = self.values.arrays, self.values.stride
        step = max(1, _VALUES_PER_CHUNK // sum(draws[0, 0].size for draws in values.values()))
        results = []
        for chain in range(self.chains):
            scalars = {name: x[chain, ::stride] for name, x in self.scalars.arrays.items()}
            for first in range(0, values[FIXED].shape[1], step):
                chunk = slice(first, first + step)
                own = {name: x[chain, chunk] for name, x in values.items()}
                results.append(function({name: x[chunk] for name, x in scalars.items()}, own))
        return np.concatenate(results)
