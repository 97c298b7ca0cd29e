"""Choose the fast updates for a model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesgs.assembly import Assembly, Part
from bayesgs.models.parameters import Parameter
from bayesgs.samplers.chains import Block, Pair
from bayesgs.samplers.coefficients import CoefficientBlock
from bayesgs.samplers.hyperprior import NO_SLOT, RESIDUAL, Coordinate
from bayesgs.samplers.joint import JointPair, Noise, ResidualStep, Step, TraitStep
from bayesgs.samplers.noise import NoiseBlock
from bayesgs.samplers.responses import ResponseBlock
from bayesgs.samplers.tables import tabulate
from bayesgs.samplers.walk import PriorStep

_BYTES_PER_BATCH = 2**22
_BATCH_LIMITS = (16, 256)


def lay_out_parameters(assembly: Assembly) -> tuple[dict[str, Any], list[Coordinate]]:
    """Return where the parameters and partial correlations are in θ, and their priors."""
    # Under Student-t residuals the first slot is a working variance, which only they may change.
    coordinates = [Coordinate(None, 0.0)] * (assembly.family.name == "student")
    slots: dict[str, Any] = {p.name: k for k, p in enumerate(assembly.parameters, len(coordinates))}
    coordinates += [parameter.coordinate(slots) for parameter in assembly.parameters]
    for correlation in assembly.correlations:
        slots[correlation.variable] = len(coordinates) + np.arange(len(correlation.shapes))
        coordinates += correlation.coordinates(slots)
    for name, weight in assembly.liability_weights.items():
        coordinates[slots[name]] = replace(coordinates[slots[name]], weight=weight)
    if assembly.liability_weights:
        coordinates[RESIDUAL] = replace(coordinates[RESIDUAL], power=_flat_count(assembly) / 2)
    return slots, coordinates


def _flat_count(assembly: Assembly) -> int:
    return assembly.parts[0].fixed.flat + len(assembly.family.restated)


def _scalable(assembly: Assembly) -> list[Parameter] | None:
    """Return the variances, if all that is in a liability's units may be rescaled together."""
    part = assembly.parts[0]
    if not (assembly.family.classes and assembly.is_plain) or part.fixed.informed:
        return None
    if not all(effect.draws_residual for effect in part.effects):
        return None
    variances = list(dict.fromkeys(effect.variance for effect in part.effects))
    free = all(not p.is_fixed and p.per in (None, part.context.residual) for p in variances)
    return variances if free else None


class Plan:
    """Where each parameter is in θ, and `start(seed)`, which makes a pair of chains.

    A pair's `draws` are the response's, if it is not normal, and then in the order of the
    assembly's effects, with each trait's fixed effects that have a prior after that trait's own.

    Attributes
    ----------
    expanded
        The slots of any variances that are in multiples of a working residual variance. With that
        free, liabilities pin the variances far less (Liu and Wu 1999). Draws are divided by it.
    """

    start: Callable[[np.random.SeedSequence], Pair]

    def __init__(self, assembly: Assembly) -> None:
        self._assembly, self.expanded = assembly, list[int]()
        self.slots, self._coordinates = _, coordinates = lay_out_parameters(assembly)
        widest = max([4, *(effect.latent_bytes for effect in assembly.effects)])
        batch = int(np.clip(_BYTES_PER_BATCH // widest, *_BATCH_LIMITS))
        parts, family, first = assembly.parts, assembly.family, list[Any]()
        regression, unit = parts[0].context.regression, parts[0].unit
        if not family.is_gaussian:
            first.append(
                ResponseBlock(regression, family.working / unit, family.redraw(unit, self.slots))
            )
        if variances := _scalable(assembly):
            self._expand(variances)
        if assembly.is_plain:
            blocks = first + _blocks(parts[0], self.slots)
            self.start = lambda seed: Pair(blocks, coordinates, regression.start(unit), batch, seed)
            return
        steps, fixed_columns = first + self._steps(), parts[-1].flat.stop
        residuals = np.concatenate([part.context.regression.leftover / part.unit for part in parts])
        self.start = lambda seed: JointPair(
            steps, coordinates, residuals, fixed_columns, batch, seed
        )

    def _expand(self, variances: list[Parameter]) -> None:
        coordinates, slots = self._coordinates, [self.slots[p.name] for p in variances]
        for slot in slots:
            coordinates[slot] = replace(coordinates[slot], per=RESIDUAL)
        # The slope is the Jacobian of rescaling all that has a flat prior.
        working, slope = tabulate(lambda x: -(x**2) / 2, 9.0), _flat_count(self._assembly) / 2
        coordinates[RESIDUAL] = replace(
            coordinates[RESIDUAL], table=working, spread=0.1, slope=slope
        )
        self.expanded = [RESIDUAL, *slots]

    def _steps(self) -> list[Step]:
        assembly, slots = self._assembly, dict(self.slots)
        if assembly.family.name == "student":
            slots["residual_variance"] = RESIDUAL
        noise = assembly.residual.noise(slots)
        tables = [table.step(slots) for table in assembly.tables]
        steps: list[Step] = [*tables]
        held = any(table.holds_residual for table in assembly.tables)
        for number, part in enumerate(assembly.parts):
            fixed_drawn = any(table.shifts.exhaustive[number] for table in tables)
            fixed_drawn &= not part.fixed.informed
            if part.effects or not fixed_drawn or (part.context.residual and not held):
                steps.append(self._trait_step(part, noise, slots))
        sparse = any(table.rescales for table in tables)
        if assembly.family.name in ("gaussian", "censored") and (
            sparse or not (held or assembly.residual.crossing.is_uniform)
        ):
            steps.append(ResidualStep(noise))
        if assembly.concentrations:
            steps.append(PriorStep([self.slots[eta.name] for eta in assembly.concentrations]))
        return steps

    def _trait_step(self, part: Part, noise: Noise, slots: dict[str, Any]) -> TraitStep:
        residual, every = part.context.residual, self._coordinates
        names = [parameter.name for effect in part.effects for parameter in effect.parameters]
        moved = [slots[residual.name] if residual else NO_SLOT, *(slots[name] for name in names)]
        # Other slots that its priors depend on come along, and are held still.
        needed = {every[slot].per for slot in moved[1:]} | {
            k for k, x in enumerate(every) if x.weight
        }
        held = sorted(needed - {*moved, NO_SLOT})
        own = {slot: place for place, slot in enumerate(moved + held)} | {NO_SLOT: NO_SLOT}
        coordinates = [
            Coordinate(None, 0.0)
            if slot == NO_SLOT
            else replace(every[slot], per=own[every[slot].per])
            for slot in moved
        ]
        return TraitStep(
            _blocks(part, {name: own[slots[name]] for name in names}),
            np.array(moved + held),
            coordinates + [Coordinate(None, 0.0, weight=every[slot].weight) for slot in held],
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
