"""Terms that the data cannot tell from the residual: independent, with one record in each cell."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesgs.errors import preview
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import BoundTerm
from bayesgs.models.residual import BoundResidual
from bayesgs.models.traits import Traits

_FEWEST_DEGREES = 10  # which give the residual variance to within about half of itself


class Confounding:
    """The confounded `effects`, and the sums of variances that the data do determine."""

    def __init__(
        self, traits: Traits, by_trait: Sequence[Sequence[BoundTerm]], residual: BoundResidual
    ) -> None:
        self.effects: list[BoundTerm] = []
        self._sums: dict[str, dict[str, float]] = {}
        crossing, bare = residual.crossing, traits.names.bare
        fixed_residual = all(parameter.is_fixed for parameter in crossing.parameters)
        for effects, place in zip(by_trait, traits.places, strict=True):
            weights = residual.weights[place]
            found = [effect for effect in effects if _is_confounded(effect, place, weights)]
            if not found or fixed_residual:
                continue
            self.effects += [effect for effect in found if effect not in self.effects]
            prefixes = [_prefixes(effect, place) for effect in found]
            prefixes.append(np.array(crossing.prefixes)[crossing.prefix_of[residual.column[place]]])
            for *terms, noise in dict.fromkeys(zip(*prefixes, strict=True)):
                parts = {
                    f"{term}_variance": 1 / effect.spread
                    for term, effect in zip(terms, found, strict=True)
                }
                parts[f"{noise}_variance"] = float(np.mean(1 / weights))
                self._sums[f"{'+'.join(terms)}+{noise}_variance"] = parts
        for effect in self.effects:
            # An interaction that may be all noise has no place in a breeding value.
            others = [each for each in by_trait[0] if each not in self.effects]
            is_interaction = isinstance(effect, CrossedEffect) and effect.other_factors
            if is_interaction and effect.role == "additive" in (each.role for each in others):
                effect.role = "nonadditive"
        if self.effects:
            names = list(dict.fromkeys(bare(effect.name) for effect in self.effects))
            affected = any(effect.role == "additive" for effect in self.effects)
            traits.contexts[0].note(
                f"With about one record in each cell, the data cannot tell {preview(names)} from "
                f"the residual: only the priors split them{', and so set h2' * affected}. Read "
                f"their sum: {preview(self._sums, 3)}."
            )

    def derived(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: sum(scalars[part] * factor for part, factor in parts.items())
            for name, parts in self._sums.items()
        }


def _is_confounded(effect: BoundTerm, place: slice, weights: np.ndarray) -> bool:
    if not effect.is_independent or all(parameter.is_fixed for parameter in effect.parameters):
        return False
    cell = effect.cell[place] if isinstance(effect, CrossedEffect) else effect.level
    # Repeats tell the two apart, and so do uneven weights.
    degrees = len(cell) - len(np.unique(cell)) + np.sum((np.mean(1 / weights) * weights) ** -2 - 1)
    return bool(degrees < min(_FEWEST_DEGREES, len(cell) / 4))


def _prefixes(effect: BoundTerm, place: slice) -> np.ndarray:
    if not isinstance(effect, CrossedEffect):
        return np.full(place.stop - place.start, effect.name)
    return np.array(effect.crossing.prefixes)[effect.crossing.prefix_of[effect.column[place]]]
