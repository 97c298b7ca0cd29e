"""Choose the fast updates for a model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesgs.assembly import Assembly, Part
from bayesgs.samplers.chains import Block, Pair
from bayesgs.samplers.coefficients import CoefficientBlock
from bayesgs.samplers.hyperprior import NO_SLOT, Coordinate
from bayesgs.samplers.joint import JointPair, Noise, ResidualStep, Step, TraitStep
from bayesgs.samplers.noise import NoiseBlock
from bayesgs.samplers.walk import PriorStep

_BYTES_PER_BATCH = 2**22
_BATCH_LIMITS = (16, 256)


def lay_out_parameters(assembly: Assembly) -> tuple[dict[str, Any], list[Coordinate]]:
    """Return where the parameters and partial correlations are in θ, and their priors."""
    slots: dict[str, Any] = {p.name: slot for slot, p in enumerate(assembly.parameters)}
    coordinates = [parameter.coordinate(slots) for parameter in assembly.parameters]
    for correlation in assembly.correlations:
        slots[correlation.variable] = len(coordinates) + np.arange(len(correlation.shapes))
        coordinates += correlation.coordinates(slots)
    return slots, coordinates


class Plan:
    """Where each parameter is in θ, and `start(seed)`, which makes a pair of chains.

    A pair's `draws` are in the order of the assembly's effects, with each trait's fixed effects
    that have a prior after that trait's own.
    """

    start: Callable[[np.random.SeedSequence], Pair]

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self.slots, coordinates = lay_out_parameters(assembly)
        widest = max([4, *(effect.latent_bytes for effect in assembly.effects)])
        batch = int(np.clip(_BYTES_PER_BATCH // widest, *_BATCH_LIMITS))
        parts = assembly.parts
        if assembly.is_plain:
            blocks, regression = _blocks(parts[0], self.slots), parts[0].context.regression
            self.start = lambda seed: Pair(
                blocks, coordinates, regression.start(parts[0].unit), batch, seed
            )
            return
        steps, fixed_columns = self._steps(), parts[-1].flat.stop
        residuals = np.concatenate([part.context.regression.leftover / part.unit for part in parts])
        self.start = lambda seed: JointPair(
            steps, coordinates, residuals, fixed_columns, batch, seed
        )

    def _steps(self) -> list[Step]:
        assembly, noise = self._assembly, self._assembly.residual.noise(self.slots)
        tables = [table.step(self.slots) for table in assembly.tables]
        steps: list[Step] = [*tables]
        held = any(table.holds_residual for table in assembly.tables)
        for number, part in enumerate(assembly.parts):
            fixed_drawn = any(table.shifts.exhaustive[number] for table in tables)
            fixed_drawn &= not part.fixed.informed
            if part.effects or not fixed_drawn or (part.context.residual and not held):
                steps.append(self._trait_step(part, noise))
        sparse = any(table.rescales for table in tables)
        if sparse or not (held or assembly.residual.crossing.is_uniform):
            steps.append(ResidualStep(noise))
        if assembly.concentrations:
            steps.append(PriorStep([self.slots[eta.name] for eta in assembly.concentrations]))
        return steps

    def _trait_step(self, part: Part, noise: Noise) -> TraitStep:
        residual = part.context.residual
        parameters = [residual, *(p for effect in part.effects for p in effect.parameters)]
        own = {p.name: slot for slot, p in enumerate(parameters) if p}
        return TraitStep(
            _blocks(part, own),
            np.array([self.slots[p.name] if p else NO_SLOT for p in parameters]),
            [p.coordinate(own) if p else Coordinate(None, 0.0) for p in parameters],
            part.context.regression,
            part.records,
            part.flat,
            noise,
        )


def _blocks(part: Part, slots: dict[str, int]) -> list[Block]:
    blocks, context = [effect.block(slots) for effect in part.effects], part.context
    for parameter, places in part.fixed.informed:
        start = context.ordinary.least_squares[places]
        start = np.full(len(places), parameter.prior) if parameter.is_fixed else start
        design = part.fixed.records[:, places] * (parameter.unit / part.unit)
        blocks.append(
            CoefficientBlock(context.regression, design, parameter.table, start / parameter.unit)
        )
    if context.residual and not any(effect.draws_residual for effect in part.effects):
        blocks.append(NoiseBlock())
    return blocks
