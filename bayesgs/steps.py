"""The fast updates as a PyMC step method, for a declaration that its user has edited.

It takes the variables whose conditional posterior the edits have left as it was, reads everything
else from the edited graph at each step, and leaves the other variables to PyMC.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.pytensorf import compile as compile_graph
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.traversal import ancestors

from bayesgs.assembly import Assembly
from bayesgs.errors import ModelError, preview, tell
from bayesgs.models.distributions import UNCOMPILED
from bayesgs.models.effect import Effect
from bayesgs.models.fingerprint import fingerprint
from bayesgs.models.parameters import Parameter
from bayesgs.samplers.chains import Pair
from bayesgs.samplers.hyperprior import Coordinate
from bayesgs.samplers.noise import NoiseBlock

_ITERATIONS = 4  # enough to take in a draw of the local scales
_ROUNDING = 1e-4


def step_methods(model: pm.Model) -> list[BlockedStep]:
    """Return the `step=` for `pm.sample` that gives a model from `Model.to_pymc` the fast updates.

    The model may be edited, in place or by `pm.do`. A variable that an edit bears on is left to
    PyMC's own samplers, and a warning names it. It takes models of one trait, with no `by=`.
    """
    if not isinstance(model, pm.Model):
        raise ModelError("step_methods takes a PyMC model: give it model.to_pymc().")
    tags = (getattr(variable.tag, "assembly", None) for variable in model.named_vars.values())
    assembly: Assembly | None = next(filter(None, tags), None)
    if assembly is None:
        raise ModelError("This PyMC model does not come from Model.to_pymc().")
    if not (assembly.is_plain and assembly.family.is_gaussian):
        raise ModelError("step_methods takes one normal trait, with no by=. Use gs.Custom.")
    original = assembly.declare()
    effects, parameters, names = _untouched(assembly, original, model)
    if left := [rv.name for rv in model.free_RVs if rv.name in original and rv.name not in names]:
        tell(f"PyMC's own samplers take {preview(left, 20)}.")
    own = [model.rvs_to_values[model[name]] for name in names]
    return [FastStep(own, assembly, effects, parameters, model=model)]


def _free_ancestors(model: pm.Model, variables: Sequence[Any]) -> set[str]:
    return {str(x.name) for x in ancestors(variables) if x in model.free_RVs}


def _untouched(
    assembly: Assembly, original: pm.Model, model: pm.Model
) -> tuple[list[Effect], list[Parameter], list[str]]:
    """Return the effects and parameters that the fast updates may move, and their variables."""
    observed, part = model.named_vars.get(assembly.observed), assembly.parts[0]
    if observed not in model.observed_RVs or type(observed.owner.op) is not type(
        original[assembly.observed].owner.op
    ):
        raise ModelError(
            f"The fast updates need the likelihood of {assembly.observed!r} as it was."
        )

    def is_same(name: str) -> bool:
        if name not in model or name not in original:
            return False
        return len({_outline(assembly, own, name) for own in (model, original)}) == 1

    new = [rv for rv in model.basic_RVs if rv is not observed and not is_same(rv.name)]
    intact = {rv.name for rv in model.free_RVs} - _free_ancestors(model, new + model.potentials)
    hyper = {p.variable for p in assembly.parameters}
    effects, names = [], set[str]()
    for effect in part.effects:
        value = f"{effect.name}_value"
        latents = _free_ancestors(original, [original[value]]) - hyper
        kept = _free_ancestors(model, [model[value]] if value in model else [])
        # A changed hyperprior is harmless, but a term replaced by something else is not ours.
        if effect.draws_residual and not effect.is_remainder and latents <= intact & kept:
            effects.append(effect)
            names |= latents
        else:
            intact -= kept
    informed = {parameter.name for parameter, _ in part.fixed.informed}
    flat = [name for name in (part.fixed.intercept, *part.fixed.labels) if name not in informed]
    if not intact >= set(flat):
        raise ModelError(
            f"The fast updates integrate out {preview(flat)}, so edits must leave those alone. "
            "Give them priors with Fixed(formula, prior=...)."
        )
    candidates = [assembly.parameters[0], *(p for effect in effects for p in effect.parameters)]
    sources = {
        p: _free_ancestors(model, [model[p.name]]) for p in assembly.parameters if p.name in model
    }
    parameters = [p for p in candidates if p.variable in intact & sources.get(p, set())]
    while driving := [
        p
        for p in parameters
        if any(p.variable in own for other, own in sources.items() if other not in parameters)
    ]:
        parameters = [p for p in parameters if p not in driving]
    return effects, parameters, sorted({*names, *flat, *(p.variable for p in parameters)})


def _outline(assembly: Assembly, model: pm.Model, name: str) -> str:
    """Digest a variable's distribution, with the other parameters as names only."""
    others = [p.name for p in assembly.parameters if p.name != name and p.name in model]
    return fingerprint(model[name], {model[other]: other.encode() for other in others})


class FastStep(BlockedStep):
    """Each step loads PyMC's point into a pair of chains, and reads the first chain back."""

    name, tune = "bayesgs", True
    stats_dtypes_shapes: dict[str, Any] = {"sweeps": (int, [])}  # noqa: RUF012

    def __init__(
        self,
        vars: Sequence[Any],
        assembly: Assembly,
        effects: Sequence[Effect],
        parameters: Sequence[Parameter],
        model: pm.Model,
    ) -> None:
        self.vars, self.rng = list(vars), np.random.default_rng()
        self.var_names = [variable.name for variable in vars]
        self._assembly, self._effects, self._parameters = assembly, effects, parameters
        self._pair: tuple[Any, Pair] | None = None
        observed = model[assembly.observed]
        mean, sd = observed.owner.op.dist_params(observed.owner)
        wanted = {"(y)": model.rvs_to_values[observed], "(mean)": mean, "(sd)": sd}
        names = [f"{e.name}_{part}" for e in effects for part in ("value", "effect", "scale")]
        names += [parameter.name for parameter in assembly.parameters]
        names += [assembly.parts[0].fixed.intercept, *assembly.fixed_labels]
        wanted |= {name: model[name] for name in names if name in model}
        self._wanted, self._inputs = list(wanted), [variable.name for variable in model.value_vars]
        outputs = model.replace_rvs_by_values([*wanted.values()])
        self._reader = compile_graph(
            model.value_vars, outputs, mode=UNCOMPILED, on_unused_input="ignore"
        )
        self._writers = {}
        for value in vars:
            rv = model.values_to_rvs[value]
            given, transform = rv.type(), model.rvs_to_transforms[rv]
            forward = transform.forward(given, *rv.owner.inputs) if transform else given.copy()
            self._writers[value.name] = rv.name, compile_graph([given], forward, mode=UNCOMPILED)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pair": None}

    def reset_tuning(self) -> None:
        self._pair, self.tune = None, True

    def _chains(self) -> Pair:
        if self._pair is None or self._pair[0] is not self.rng:  # each chain brings its generator
            part, every = self._assembly.parts[0], self._assembly.parameters
            slots = {parameter.name: slot for slot, parameter in enumerate(every)}
            coordinates = [
                p.coordinate(slots) if p in self._parameters else Coordinate(None, 0.0)
                for p in every
            ]
            blocks = [effect.block(slots) for effect in self._effects] or [NoiseBlock()]
            seed = np.random.SeedSequence(int(self.rng.integers(2**63)))
            residuals = part.context.regression.start(part.unit)
            self._pair = self.rng, Pair(blocks, coordinates, residuals, _ITERATIONS, seed)
        return self._pair[1]

    def _read(self, point: Any) -> tuple[dict[str, Any], np.ndarray]:
        """Return the wanted variables and parameters, and the response less what is not ours."""
        outputs = self._reader(*(point[name] for name in self._inputs))
        read, part = dict(zip(self._wanted, outputs, strict=True)), self._assembly.parts[0]
        fixed = np.hstack([read[name] for name in (part.fixed.intercept, *part.fixed.labels)])
        ours = part.context.regression.design @ fixed[: part.fixed.flat] + self._sum(read)
        if not np.allclose(
            read["(sd)"] ** 2 * part.trial.weights, read["residual_variance"], atol=0
        ):
            raise ModelError("The fast updates need the residual variance as it was declared.")
        return read, read["(y)"] - read["(mean)"] + ours

    def _sum(self, read: dict[str, Any]) -> Any:
        return sum(e.loading * read[f"{e.name}_value"][e.level] for e in self._effects)

    def step(self, point: Any) -> tuple[Any, list[Any]]:
        (read, response), pair = self._read(point), self._chains()
        part, every = self._assembly.parts[0], self._assembly.parameters
        regression, state = part.context.regression, pair.state
        state.theta[:] = [p.to_theta(read[p.name]) if p.name in read else 0 for p in every]
        state.residuals.records[:] = (response - self._sum(read)) / part.unit
        for update, effect in zip(pair.updates, self._effects, strict=False):
            update.load(effect.resumed(read, part.unit))  # type: ignore[attr-defined]
        state.residuals.records[:] -= regression.fitted(
            regression.project(state.residuals.records.T).T
        )
        state.residuals.fixed[:] = 0
        pair.advance(_ITERATIONS, self.tune)

        theta, drawn = state.trace[0, -1], dict[str, Any]()
        scalars = {
            p.name: p.from_theta(theta[[slot]]) if p in self._parameters else np.ravel(read[p.name])
            for slot, p in enumerate(every)
            if p.name in read
        }
        for parameter in self._parameters:
            drawn |= parameter.variable_draws(scalars)
        for effect, sampled in zip(self._effects, pair.draws, strict=False):
            values, latent = effect.interpret({k: x[0, -1:] for k, x in sampled.items()}, part.unit)
            given = scalars | effect.derived(scalars)
            drawn |= {
                k: x for k, (_, x) in effect.variables(values, latent, given, self.rng).items()
            }
            drawn[f"{effect.name}_value"] = values
        drawn = {name: x[0] for name, x in drawn.items()}
        projection = regression.project((response - self._sum(drawn))[:, None]).T
        noisy = self.rng.normal(projection, np.sqrt(scalars["residual_variance"]))
        drawn |= part.fixed.split(regression.coefficients(noisy)[0])

        new = dict(point)
        for value, (name, write) in self._writers.items():
            new[value] = write(np.asarray(drawn[name], point[value].dtype))
        size = part.unit + np.abs(response - response.mean()).max()
        after, again = self._read(new)
        drift = np.abs(again - response) + np.abs(self._sum(after) - self._sum(drawn))
        if drift.max() > _ROUNDING * size:
            raise ModelError(
                "The fast updates need each term added to the mean as it was declared."
            )
        return new, [{"sweeps": _ITERATIONS}]
