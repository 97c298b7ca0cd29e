"""Terms bound to records: what the declaration, the samplers and the results share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

from bayesgs.data.long_form import TRAIT
from bayesgs.models.breeding import Breeding
from bayesgs.models.checks import RESERVED, check_means, check_names, check_own_variables
from bayesgs.models.confounding import Confounding
from bayesgs.models.context import Context
from bayesgs.models.crossed import CrossedEffect
from bayesgs.models.effect import BoundTerm, Effect
from bayesgs.models.families.family import Family
from bayesgs.models.fixed import PRIOR_WIDTH, FixedDesign
from bayesgs.models.names import Names, variable_name
from bayesgs.models.relationship import same_source
from bayesgs.models.residual import BoundResidual, Residual
from bayesgs.models.sections import Section
from bayesgs.models.tables import lay_out
from bayesgs.models.term import Term
from bayesgs.models.traits import Traits
from bayesgs.models.trial import Trial
from bayesgs.samplers.regression import Regression


@dataclass(frozen=True, eq=False)
class Part:
    """What one trait has to itself, and where it is among all records and all fixed effects.

    `flat` is its place among those fixed effects that have a flat prior.
    """

    context: Context
    fixed: FixedDesign
    effects: list[Effect]
    section: Section
    records: slice
    coefficients: slice
    flat: slice
    h2: str

    @property
    def trial(self) -> Trial:
        return self.context.trial

    @property
    def unit(self) -> float:
        return float(np.sqrt(self.context.unexplained))


class Assembly:
    """The parts of all traits, the effects that span them, and the residual.

    Attributes
    ----------
    effects
        The crossed effects table by table, then each trait's own.
    parameters, correlations
        All of them, the residual's first.
    liability_weights
        By name, those of the variances whose sum, with the residual's 1, is the liability's. Fixed
        effects and thresholds are flat in units of its root. Flat in the residual's, they would
        favour large variances without limit.
    places
        The records that each effect bears on.
    """

    def __init__(
        self,
        trials: Sequence[Trial],
        listed: bool,
        terms: Sequence[Term],
        residual: Residual,
        preset: str,
        unrelated: bool,
        family: Family,
    ) -> None:
        check_names(terms)
        self.names, self.notes = Names(RESERVED), list[str]()
        self.traits = traits = Traits(trials, listed, self.names)
        fixed = [term for term in terms if term.formula() is not None]
        self.family = family
        ys = [trial.y for trial in trials] if listed else [family.working]
        designs = [FixedDesign(fixed, traits, number, y) for number, y in enumerate(ys)]
        random_terms = [term for term in terms if term.is_random]
        for trial, y, design in zip(trials, ys, designs, strict=True):
            regression = ordinary = Regression(y, trial.weights, design.records)
            if design.informed:
                regression = Regression(y, trial.weights, design.records[:, : design.flat])
            family.check(regression.design)
            shared = preset, len(random_terms), unrelated, self.names, self.notes
            responses = [each.response for each in trials]
            traits.contexts.append(Context(trial, family, regression, ordinary, responses, *shared))
        for structure in (structure for term in terms for structure in term.by):
            column = traits.trial.column(structure.column)
            recorded = traits.levels(column)
            untested = structure.levels(recorded).difference(recorded, sort=False)
            if len(untested) and not (listed and column == TRAIT):
                traits.untested.setdefault(column, untested)
        self.residual = BoundResidual(residual, traits)
        if self.residual.crossing.is_uniform:
            for context, own in zip(
                traits.contexts, self.residual.crossing.parameters, strict=True
            ):
                context.residual = own

        spanning = [term for term in random_terms if _is_crossed(term, random_terms, traits.trial)]
        self.crossed = [term.cross(traits) for term in spanning]
        self.tables = lay_out(self.crossed, traits, self.residual)
        plain = [
            [
                effect
                for term in random_terms
                if term not in spanning
                for effect in term.for_trait(traits, number).bind(context)
            ]
            for number, context in enumerate(traits.contexts)
        ]
        self.effects: list[BoundTerm] = [e for table in self.tables for e in table.effects]
        self.effects += [effect for effects in plain for effect in effects]
        self.parameters = [*self.residual.crossing.parameters]
        self.parameters += [parameter for effect in self.effects for parameter in effect.parameters]
        self.correlations = [*self.residual.crossing.correlations.values()]
        self.correlations += [each for effect in self.effects for each in effect.correlations]
        self.concentrations = [x.concentration for x in self.correlations if x.concentration]
        self.parameters += [*self.concentrations, *family.parameters]
        self.liability_weights = (
            self._liability_weights() if family.classes and preset != "bglr" else {}
        )
        self.confounding = Confounding(traits, [[*self.crossed, *p] for p in plain], self.residual)
        self.parts: list[Part] = []
        for design, effects in zip(designs, plain, strict=True):
            self.parts.append(self._part(design, effects))
        self.y = np.concatenate(ys) if listed else family.observed
        self.places: dict[BoundTerm, slice] = dict.fromkeys(self.crossed, slice(None))
        self.places |= {effect: part.records for part in self.parts for effect in part.effects}
        self._name_dimensions(terms)
        self.kept_dims = {k: dims for e in self.effects for k, dims in e.kept_dims().items()}
        check_own_variables(self.effects, terms, [*self.coords, self.observed, *family.scalars])

    def _liability_weights(self) -> dict[str, float]:
        groups = [
            e.crossing.parameters if isinstance(e, CrossedEffect) else e.parameters
            for e in self.effects
        ]
        sizes = [[p for p in own if p.name.endswith("_variance")] for own in groups]
        return {p.name: 1 / len(own) for own in sizes for p in own if not p.is_fixed}

    def _part(self, design: FixedDesign, effects: list[Effect]) -> Part:
        number, traits = len(self.parts), self.traits
        context, records = traits.contexts[number], traits.places[number]
        trial, factors = context.trial, [*filter(None, [context.trial.env])]
        for effect in self.crossed:
            if effect.role != "other":
                factors += [name for name in effect.crossing.columns if not _follows(trial, name)]
        for factor in dict.fromkeys(factors):
            check_means(context, factor, effects, self.crossed, records)
        additive = [effect for effect in [*effects, *self.crossed] if effect.role == "additive"]
        breeding = Breeding(trial, additive, trial.line) if additive else None
        widest = max((len(e.placement.levels) for e in additive if e.genotypes), default=0)
        if breeding and len(breeding.lines) < widest and any(e.extrapolates for e in additive):
            context.note(
                "A term needs the lines' columns, so only those with a row get breeding values."
            )
        section = Section(trial, effects, self.crossed, self.residual, breeding)
        if additive and all(_averages_out(effect, section) for effect in additive):
            context.note(
                f"{additive[0].name!r} averages to about 0 over the environments, as reaction "
                "norms do, and so do the breeding values. Add a main effect: GBLUP without by=."
            )
        first = self.parts[-1].coefficients.stop if self.parts else 0
        coefficients = slice(first, first + design.records.shape[1])
        first = self.parts[-1].flat.stop if self.parts else 0
        flat, h2 = slice(first, first + design.flat), traits.family("h2")[number]
        return Part(context, design, effects, section, records, coefficients, flat, h2)

    def _name_dimensions(self, terms: Sequence[Term]) -> None:
        self.fixed_labels = {k: v for part in self.parts for k, v in part.fixed.labels.items()}
        self.coords = dict(self.names.coords)
        dims, observed = self.residual.observed(self.y)
        self.coords |= {d: pd.RangeIndex(n) for d, n in zip(dims, observed.shape, strict=True)}
        for variable, labels in self.fixed_labels.items():
            self.coords[f"{variable}_column"] = pd.Index(labels)
        for effect in self.effects:
            self.coords |= effect.coords()
        self.response = "response" if self.traits.listed else self.traits.trial.response
        self.observed = variable_name(self.response)
        prefixes = tuple(f"{name}_" for name in ["residual", *(term.name for term in terms)])
        if self.observed in (*RESERVED, *self.coords) or self.observed.startswith(prefixes):
            self.observed += "_observed"

    @property
    def is_plain(self) -> bool:
        """Whether there is one trait, with one residual variance, and nothing is crossed."""
        return not (self.traits.listed or self.crossed) and self.residual.crossing.is_uniform

    @property
    def caveats(self) -> list[str]:
        """Whether heritabilities are "pooled" over traits, and "inflated" by selection."""
        found = {
            "pooled": any(e.crossing.pooled and e.role == "additive" for e in self.crossed),
            "inflated": any(
                effect.selection and effect.selection.inflates for effect in self.effects
            ),
        }
        return [name for name, holds in found.items() if holds]

    @property
    def crossed_factors(self) -> list[str]:
        crossings = [*(effect.crossing for effect in self.crossed), self.residual.crossing]
        return list(dict.fromkeys(name for crossing in crossings for name in crossing.columns))

    def scalars(self, theta: np.ndarray, slots: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Return the parameters and partial correlations, from draws × θ."""
        scalars = {p.name: p.from_theta(theta[:, slots[p.name]]) for p in self.parameters}
        return scalars | {c.variable: expit(theta[:, slots[c.variable]]) for c in self.correlations}

    def read_scalars(self, drawn: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the same from draws of the declaration, in which families are stacked."""
        names, found = [parameter.name for parameter in self.parameters], dict(drawn)
        for name, stack in self.names.stacks(names).items():
            found |= dict(
                zip(stack.members, drawn[name].reshape(len(drawn[name]), -1).T, strict=True)
            )
        return {
            name: found[name]
            for name in [*names, *(c.variable for c in self.correlations), *self.family.scalars]
        }

    def split_fixed(self, coefficients: np.ndarray) -> dict[str, np.ndarray]:
        """Return all traits' coefficients, which are on the last axis, by variable."""
        return {
            name: draws
            for part in self.parts
            for name, draws in part.fixed.split(coefficients[..., part.coefficients]).items()
        }

    def breeding_values(self, values: Mapping[str, Any]) -> list[Any]:
        """Return each trait's, or an empty list if no term is additive."""
        sections = [part.section for part in self.parts if part.section.breeding]
        return [section.breeding_values(values) for section in sections]

    def derived(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        """Return the scalars that follow from the parameters, from arrays or from tensors."""
        derived = self.residual.crossing.derived(scalars)
        for effect in self.effects:
            derived |= effect.derived(scalars)
        return derived | self.confounding.derived({**scalars, **derived})

    def heritabilities(
        self, scalars: Mapping[str, Any], values: Mapping[str, Any], breeding_values: Sequence[Any]
    ) -> dict[str, Any]:
        """Return them with any other scalars that follow from the values."""
        found = {k: x for e in self.effects for k, x in e.from_values(values[e.name]).items()}
        for part, own in zip(self.parts, breeding_values, strict=False):
            found[part.h2] = part.section.heritability(scalars, values, own)
        return found

    def declare(self) -> pm.Model:
        coords = {name: list(labels) for name, labels in self.coords.items()}
        with pm.Model(coords=coords, model=None) as model:
            scalars: dict[str, Any] = {}
            for parameter in self.parameters:
                scalars[parameter.name] = self._named(parameter.name, parameter.declare(scalars))
            partials = {each.variable: each.declare(scalars) for each in self.correlations}
            scalars |= {name: self._named(name, x) for name, x in self.derived(scalars).items()}
            values = {
                effect.name: pm.Deterministic(
                    f"{effect.name}_value", effect.declare(scalars | partials), dims=effect.dims
                )
                for effect in self.effects
            }
            total = 1 + sum(w * scalars[name] for name, w in self.liability_weights.items())
            width = PRIOR_WIDTH * total**0.5
            mean = pt.concatenate([self._declare_mean(part, values, width) for part in self.parts])
            for effect in self.crossed:
                mean = mean + values[effect.name].ravel()[effect.cell]
            scalars |= self.heritabilities(scalars, values, self.breeding_values(values))
            if self.family.is_gaussian:
                self.residual.declare(self.observed, mean, scalars | partials, self.y)
            else:
                sd = pt.sqrt(scalars["residual_variance"] / self.residual.weights)
                self.family.declare(self.observed, mean, sd, scalars, width)

            scalars |= {rv.name: rv for rv in model.free_RVs if rv.ndim == 0}
            for name, (dims, shape, members) in self.names.stacks(scalars).items():
                stack = pt.stack([scalars.pop(member) for member in members])
                pm.Deterministic(name, stack.reshape(shape), dims=dims)
            for name, value in scalars.items():
                if name not in model.named_vars:
                    pm.Deterministic(name, value)
        for variable in model.named_vars.values():
            variable.tag.assembly = self  # for step_methods, and on all since edits replace some
        return model

    def _named(self, name: str, value: Any) -> Any:
        """Name a scalar before anything uses it, so that `pm.do` on that name takes effect."""
        is_member = self.names.bare(name) != name
        return (
            value if is_member or name in pm.modelcontext(None) else pm.Deterministic(name, value)
        )

    @staticmethod
    def _declare_mean(part: Part, values: Mapping[str, Any], width: Any) -> Any:
        mean = part.fixed.declare(width)
        for effect in part.effects:
            mean = mean + effect.loading * values[effect.name][effect.level]
        return mean


def _is_crossed(term: Term, terms: Sequence[Term], trial: Trial) -> bool:
    """A term without `by` joins the table of one with, since apart they would mix slowly."""
    columns = term.level_columns(trial)
    return any(
        other.level_columns(trial) == columns
        and (term.source is None or other.source is None or same_source(term.source, other.source))
        for other in terms
        if other.by
    )


def _averages_out(effect: BoundTerm, section: Section) -> bool:
    if not isinstance(effect, CrossedEffect) or effect.correlations:
        return False
    weights = section.weights[effect.name]
    root = effect.crossing.root({parameter.name: np.array(1.0) for parameter in effect.parameters})
    return bool(np.sum((weights @ root) ** 2) < weights**2 @ np.sum(root**2, axis=1) / 2)


def _follows(trial: Trial, column: str) -> bool:
    """Say whether each environment has one level of a factor, whose means it then holds."""
    return trial.env is not None and trial.records.groupby(trial.env)[column].nunique().max() == 1
