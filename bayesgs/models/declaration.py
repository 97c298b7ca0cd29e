"""A user's function of the records, run inside a PyMC model of its own."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.traversal import toposort

from bayesgs.data.labels import as_labels, levels_of
from bayesgs.errors import BayesGSError, DataError, ModelError, preview
from bayesgs.models.distributions import UNCOMPILED
from bayesgs.models.trial import require_complete

Function = Callable[[pd.DataFrame], Any]
_MISSING = "(missing)"  # a level of its own, since the code −1 would index the last level


def as_factors(rows: pd.DataFrame, first: Mapping[str, pd.Index]) -> pd.DataFrame:
    """Make Categoricals of these columns, whose levels start with those given."""
    rows = rows.copy()
    for name, known in first.items():
        labels = pd.Series(as_labels(rows[name]), dtype=object).fillna(_MISSING).to_numpy()
        levels = known.append(levels_of(labels).difference(known, sort=False))
        rows[name] = pd.Categorical(labels, levels)
    return rows


class Declaration:
    """The function's `model`, and the `contribution` to each row that it returns.

    Attributes
    ----------
    variables
        The free variables, then the deterministic ones.
    factors
        The columns that some variable has for a dimension.
    """

    def __init__(self, name: str, function: Function, rows: pd.DataFrame) -> None:
        self.name, self.function, self.rows = name, function, rows
        levels = {str(k): list(rows[k].cat.categories) for k in rows.select_dtypes("category")}
        with pm.Model(coords=levels, model=None) as self.model:
            self.contribution = self._call()
        self.variables = [*self.model.free_RVs, *self.model.deterministics]
        used = {dim for variable in self.variables for dim in self.dims(variable)}
        self.factors = [column for column in levels if column in used]
        self._check_variables()

    def _call(self) -> Any:
        try:
            return pt.as_tensor(self.function(self.rows.copy())).astype("float64")
        except BayesGSError:
            raise
        except Exception as error:
            factors = self.rows.select_dtypes("category")
            raise ModelError(
                f"The function of {self.name!r} failed with {type(error).__name__}: {error}\nIt "
                f"must return one value for each row. It got the columns {preview(self.rows, 20)}, "
                f"of which {preview(factors, 20) or 'none'} are factors: name others in factors=."
            ) from error

    def _check_variables(self) -> None:
        model, problem = self.model, None
        if model.observed_RVs:
            problem = "has observed variables. Write their likelihood as a pm.Potential"
        elif model.discrete_value_vars:
            problem = "has discrete variables, which NUTS cannot sample. Sum them out"
        elif not model.free_RVs:
            problem = "declares no variable. For a known offset, use Fixed(column, prior=1)"
        elif rvs_in_graph(model.replace_rvs_by_values([self.contribution])):
            problem = "uses a .dist(), or another model's variable. Declare each, with a name"
        if problem:
            raise ModelError(f"The function of {self.name!r} {problem}.")

    def dims(self, variable: Any) -> list[str]:
        """Return a variable's dimensions, with PyMC's names for those that have none."""
        given = self.model.named_vars_to_dims.get(variable.name) or [None] * variable.ndim
        return [dim or f"{variable.name}_dim_{axis}" for axis, dim in enumerate(given)]

    @cached_property
    def _reader(self) -> Any:
        outputs = self.model.replace_rvs_by_values([self.contribution, *self.variables])
        return compile_graph(
            self.model.value_vars, outputs, mode=UNCOMPILED, on_unused_input="ignore"
        )

    def read(self, point: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Return the contribution and the variables at a point on PyMC's transformed scale."""
        return self._reader(*(point[value.name] for value in self.model.value_vars))

    def given_variables(self, outputs: Sequence[Any]) -> Any:
        """Return outputs as a function of the free variables on their own scale."""
        inputs = {rv: rv.type() for rv in self.model.free_RVs}
        return compile_graph(
            [*inputs.values()],
            _replaced(outputs, inputs),
            mode=UNCOMPILED,
            on_unused_input="ignore",
        )

    def graft(self, named: Callable[[str], str], dims: Mapping[str, str]) -> Any:
        """Declare it again in the PyMC model in context, under other names and dimensions."""
        outer, own = pm.modelcontext(None), Declaration(self.name, self.function, self.rows)
        for variable in own.variables:
            given = own.model.named_vars_to_dims.get(variable.name)
            renamed = given and tuple(dims.get(dim) for dim in given)
            if variable in own.model.free_RVs:
                options = {
                    "default_transform": own.model.rvs_to_transforms[variable],
                    "initval": own.model.rvs_to_initial_values[variable],
                }
                outer.register_rv(variable, named(variable.name), dims=renamed, **options)
            else:
                pm.Deterministic(named(variable.name), variable, dims=renamed)
        for potential in own.model.potentials:
            pm.Potential(named(potential.name), potential)
        return own.contribution

    def extended(self, rows: pd.DataFrame, start: Mapping[str, np.ndarray], seed: int) -> Any:
        """Return a function from the free variables to the contribution of other rows.

        New levels are drawn from their prior. `start` has values at which to check that the other
        rows leave the first ones' contribution as it was.
        """
        known = {str(k): self.rows[k].cat.categories for k in rows if self._is_factor(k)}
        plain = self.rows[rows.columns].astype(dict.fromkeys(known, object))
        rows = rows.assign(**{column: as_labels(rows[column]) for column in known})
        both = as_factors(pd.concat([plain, rows], ignore_index=True), known)
        wider = Declaration(self.name, self.function, both)
        if [rv.name for rv in wider.model.free_RVs] != [rv.name for rv in self.model.free_RVs]:
            raise self._unmatched("it declares other variables for them")
        for column in wider.factors:
            require_complete(rows, column)
        point, inputs, merged = wider.model.initial_point(0), [], dict[Any, Any]()
        for rv, value in zip(wider.model.free_RVs, wider.read(point)[1:], strict=False):
            inputs.append(given := pt.tensor(dtype=rv.dtype, shape=(None,) * rv.ndim))
            if value.shape == (shape := start[rv.name].shape):
                merged[rv] = pt.specify_shape(given, shape)
                continue
            self._check_growth(rv, wider.dims(rv), shape, value.shape)
            fresh = rv.owner.clone_with_new_inputs(_replaced(rv.owner.inputs, merged))
            merged[rv] = pt.set_subtensor(fresh.outputs[rv.index][tuple(map(slice, shape))], given)
        output = _replaced([wider.contribution], merged)[0]
        function = compile_graph(inputs, output, seed, mode=UNCOMPILED, on_unused_input="ignore")

        values = [start[rv.name] for rv in self.model.free_RVs]
        before, after = self.given_variables([self.contribution])(*values)[0], function(*values)
        tolerance = 1e-7 * np.abs(before).max()
        if after.shape != (len(both),) or not np.allclose(
            after[: len(before)], before, 0, tolerance
        ):
            raise self._unmatched(
                "adding them changes what it gives the records. Take means, ranges and knots from "
                "constants outside the function"
            )
        return lambda *values: function(*values)[len(before) :]

    def _is_factor(self, column: Any) -> bool:
        return isinstance(self.rows[column].dtype, pd.CategoricalDtype)

    def _check_growth(self, rv: Any, dims: Sequence[str], old: tuple, new: tuple) -> None:
        axes = [axis for axis in range(len(old)) if old[axis] != new[axis]]
        if any(dims[axis] not in self.factors for axis in axes):
            raise self._unmatched(
                f"the shape of {rv.name!r} changes with the rows, so its draws cannot be matched "
                "to them. Declare it with dims=<column>"
            )
        if self.model.potentials or max(axes) >= rv.ndim - getattr(
            rv.owner.op, "ndim_supp", rv.ndim
        ):
            raise self._unmatched(
                f"they have new levels of {rv.name!r}, whose levels are not independent a priori. "
                "Build it from independent variables, as in root @ z, and use no Potential"
            )

    def _unmatched(self, reason: str) -> DataError:
        return DataError(f"{self.name!r} cannot predict these rows: {reason}.")


def _replaced(outputs: Sequence[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    """As `graph_replace`, which mishandles an output that is itself to be replaced."""
    new = dict(replacements)
    for node in toposort(outputs, blockers=list(replacements)):
        if any(given in new for given in node.inputs):
            again = node.clone_with_new_inputs([new.get(x, x) for x in node.inputs], strict=False)
            new = dict(zip(node.outputs, again.outputs, strict=True)) | new
    return [new.get(output, output) for output in outputs]
