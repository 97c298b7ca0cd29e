"""A term that is any PyMC code, with a value for each record or, if it is additive, each line."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rvs_in_graph

from bayesgs.data.labels import match_column, natural_levels
from bayesgs.errors import DataError, ModelError, preview
from bayesgs.models.context import Context
from bayesgs.models.declaration import Declaration, Function, as_factors
from bayesgs.models.distributions import UNCOMPILED, describe_distribution
from bayesgs.models.effect import Effect, Variables
from bayesgs.models.movers import DIVERGENCES, Nuts, OwnUpdate
from bayesgs.models.names import variable_name
from bayesgs.models.placement import UNSEEN, Placement, Shares, level_labels
from bayesgs.models.trial import ROW, WEIGHTS, require_complete
from bayesgs.samplers.chains import Block, Draws
from bayesgs.samplers.external import ExternalBlock

_NUTS_WARM_UP = 500
_SWEEPS_PER_NUTS = 4  # marker terms need more iterations than NUTS does, and theirs cost less


@dataclass(frozen=True, eq=False)
class _Rows(Placement):
    """Only the model's own rows have a number."""

    def locate(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        if ROW in rows:
            return super().locate(rows)
        return np.full(len(rows), UNSEEN), np.ones(len(rows))


def _rows_for(context: Context, name: str, role: str) -> tuple[pd.DataFrame, str]:
    """Return what the function gets, with the column that names its rows."""
    trial = context.trial
    if role != "additive":
        return trial.records, ROW
    if trial.line is None:
        raise ModelError(f"{name!r} is additive, so the model needs a column of lines: set line=.")
    rows = pd.concat([trial.records, trial.rows]).dropna(subset=trial.line)
    constant = rows.groupby(trial.line).nunique(dropna=False).max() == 1
    return rows.drop_duplicates(trial.line)[[trial.line, *constant.index[constant]]], trial.line


class DeclaredEffect(Effect):
    """Its latents are the function's variables, and the variance of its values."""

    draws_residual, is_gaussian, extrapolates = False, False, True

    def __init__(
        self, context: Context, name: str, role: str, function: Function, update: Any
    ) -> None:
        rows, key = _rows_for(context, name, role)
        levels = pd.Index(level_labels(rows, (key,)), dtype=object)
        super().__init__(context, name, role, (_Rows if key == ROW else Placement)((key,), levels))
        given = rows.drop(columns=[ROW, WEIGHTS, *context.responses], errors="ignore")
        given = given.loc[:, ~given.columns.duplicated(keep=False)]
        factors = {k: natural_levels(x) for k, x in given.items() if x.dtype.kind in "OSUT"}
        self.declaration = declaration = Declaration(
            name,
            function,
            as_factors(given, factors).reset_index(drop=True),  # type: ignore[arg-type]
        )
        self.factors, self.parameters, self._update = declaration.factors, [], update
        for column in self.factors:
            require_complete(rows, column)
        self._start = self._checked_start(rows.index)

        self._suffix = name.removeprefix(context.names.bare(name))
        self.realised = f"{name}_realised_variance"
        among = context.trial.line_rows((key,)) if role == "additive" else context.trial.records
        self._shares = Shares.among(among, self.placement)
        self._dims = self._register_dimensions()
        self.latent_bytes = sum(value.nbytes for value in self._start.values())
        self.sampler = "its own update" if update else "NUTS, with the other terms held still"
        self.warm_up = 0 if update else _NUTS_WARM_UP
        self._latest: tuple[pd.DataFrame, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def _checked_start(self, index: pd.Index) -> Draws:
        declaration = self.declaration
        try:
            with np.errstate(all="ignore"):
                values, *variables = declaration.read(declaration.model.initial_point(0))
        except (ValueError, IndexError, TypeError, AssertionError) as error:
            cause = str(error).splitlines()[0]
            raise ModelError(f"The function of {self.name!r} cannot be run: {cause}") from error
        if values.shape != (len(index),):
            raise ModelError(
                f"{self.name!r} must return one value for each of its {len(index):,} rows, but the "
                f"shape is {values.shape}. Index per-level values with records[column].cat.codes."
            )
        if (bad := ~np.isfinite(values)).any():
            raise DataError(
                f"{self.name!r} is not finite in rows {preview(index[bad])}. Fill in the columns "
                "that it uses, or remove those rows."
            )
        return {x.name: value for x, value in zip(declaration.variables, variables, strict=True)}

    def _register_dimensions(self) -> dict[str, str]:
        dims, coords = {}, self.declaration.model.coords
        for variable in self.declaration.variables:
            sizes = self._start[variable.name].shape
            for dim, size in zip(self.declaration.dims(variable), sizes, strict=True):
                if dim in coords:
                    labels = pd.Index(coords[dim] or range(size), dtype=object)
                    dims[dim] = self.context.names.dimension(dim, labels, self.name)
        return dims

    def named(self, variable: str) -> str:
        """Return a variable's name in the posterior."""
        return variable_name(variable + self._suffix)

    def kept_dims(self) -> dict[str, tuple[str, ...]]:
        return {
            self.named(x.name): tuple(
                self._dims.get(dim, f"{self.named(x.name)}_dim_{axis}")
                for axis, dim in enumerate(self.declaration.dims(x))
            )
            for x in self.declaration.variables
        } | {self.realised: ()}

    def extent(self) -> str:
        return f"a value for each {'record' if self.placement.columns == (ROW,) else 'line'}"

    def settings(self) -> list[str]:
        free = self.declaration.model.free_RVs
        return [f"{self.named(rv.name)} ~ {describe_distribution(rv)}" for rv in free]

    def declare(self, scalars: Mapping[str, Any]) -> Any:
        values = self.declaration.graft(self.named, self._dims)
        pm.Deterministic(self.realised, self._shares.variance(values))
        return values

    def block(self, slots: Mapping[str, int]) -> Block:
        context, levels = self.context, len(self.placement.levels)
        given = self.declaration, context.regression.incidence(self.level, self.loading, levels)
        movers = OwnUpdate(*given, self._update) if self._update else Nuts(*given)
        every = _SWEEPS_PER_NUTS if context.has_sweeps and not self._update else 1
        return ExternalBlock(given[1], np.sqrt(context.unexplained), movers, every)

    def interpret(self, sampled: Draws, unit: float) -> tuple[np.ndarray, Draws]:
        latent = {self.named(name): sampled[f"variable {name}"] for name in self._start}
        latent[self.realised] = self._shares.variance(sampled["values"])
        latent |= {name: sampled[name] for name in sampled.keys() & {DIVERGENCES}}
        return sampled["values"].astype(np.float32), {k: x.copy() for k, x in latent.items()}

    def latent(self, posterior: Draws) -> Draws:
        return self.kept(posterior)

    def kept(self, latent: Draws) -> Draws:
        return {name: latent[name] for name in self.kept_dims()}

    def variables(
        self, values: np.ndarray, latent: Draws, scalars: Draws, rng: np.random.Generator
    ) -> Variables:
        return {}

    def expected_variance(self, scalars: Draws) -> Any:
        return scalars[self.realised]

    def component_variance(self, scalars: Draws) -> np.ndarray:
        return scalars[self.realised]

    def typical_variance(self, scalars: Draws, tallies: Any) -> float:
        return np.nan  # no reliability, since its prior variance is not known line by line

    def unit_covariance(self, mean_loading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 0 * mean_loading, 0 * mean_loading

    def draw_prior(self, scalars: Draws, count: int, rng: np.random.Generator) -> Draws:
        declaration = self.declaration
        own = [variable for variable in declaration.variables if variable.ndim == 0]
        outputs = [*own, self._shares.variance(declaration.contribution)]
        draw = compile_graph([], outputs, int(rng.integers(2**31)), mode=UNCOMPILED)
        try:
            if declaration.model.potentials:
                raise NotImplementedError
            draws = np.transpose([draw() for _ in range(count)])
        except NotImplementedError:
            raise ModelError(
                f"The prior of {self.name!r} cannot be drawn from: it is flat, or has a Potential."
            ) from None
        names = [*(self.named(variable.name) for variable in own), self.realised]
        return dict(zip(names, draws, strict=True))

    def log_priors(self, scalars: Draws) -> Draws:
        priors = {}
        for rv in self.declaration.model.free_RVs:
            if rv.ndim == 0 and not rvs_in_graph(rv.owner.inputs):
                name = self.named(rv.name)
                priors[name] = pm.logp(rv, scalars[name]).eval(mode=UNCOMPILED)
        return priors

    def locate(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        for column in self.factors:
            if (found := match_column(rows.columns, column)) is not None:
                require_complete(rows, found)
        return super().locate(rows)

    def draw_unseen(
        self, rows: pd.DataFrame, scalars: Draws, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        declaration = self.declaration
        draws = {rv.name: scalars[self.named(rv.name)] for rv in declaration.model.free_RVs}
        if (latest := self._latest) is None or latest[0] is not rows:
            found = {own: match_column(rows.columns, own) for own in declaration.rows}
            given = pd.DataFrame(
                {k: rows[x] for k, x in found.items() if x is not None}, rows.index
            )
            start = {name: np.array(x[0]) for name, x in draws.items()}
            # Validation asks again for the same rows after each batch of draws.
            latest = self._latest = (
                rows,
                declaration.extended(given, start, int(rng.integers(2**31))),
            )
        as_array = partial(np.asarray, dtype=float)
        drawn = [latest[1](*map(as_array, one)) for one in zip(*draws.values(), strict=True)]
        return np.array(drawn, np.float32), np.arange(len(rows))
