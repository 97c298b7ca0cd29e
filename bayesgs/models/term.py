"""A term as the user writes it, and as users subclass it."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesgs.errors import ModelError, preview
from bayesgs.models.context import Context
from bayesgs.models.declared import DeclaredEffect
from bayesgs.models.effect import Effect
from bayesgs.models.movers import Target
from bayesgs.models.names import variable_name
from bayesgs.models.parameters import Prior
from bayesgs.models.structures import Structure
from bayesgs.models.traits import Traits
from bayesgs.models.trial import Trial

if TYPE_CHECKING:
    from bayesgs.models.crossed import CrossedEffect

ROLES = ("additive", "nonadditive", "other")


class Coverage(NamedTuple):
    """The IDs that a term has data for, and the column they join on (None for the line column)."""

    column: str | None
    ids: pd.Index
    markers: Sequence[str] | pd.Index = ()


class Term:
    """A part of a model, as the user writes it.

    For a new random effect, subclass it and write `contribution`. NUTS samples its variables,
    unless you also write `update`. `bayesgs.testing.check_term` holds the two to each other.

    Parameters
    ----------
    name
        By default the class name in lower case.
    role
        "additive" counts the term in breeding values; "nonadditive" and "other" do not.

    Attributes
    ----------
    by
        What it is crossed with.
    source
        The genotypes or the matrix that relate its levels, if anything does.
    priors
        The user's, on its SD and on its variance.
    by_trait
        The attributes that may be dicts by trait.
    """

    is_random: ClassVar[bool] = True
    by_trait: ClassVar[tuple[str, ...]] = ("priors",)
    role = "other"
    by: tuple[Structure, ...] = ()
    source: Any = None
    priors: tuple[Prior, Prior] = (None, None)

    def __init__(self, name: str | None = None, role: str = "other") -> None:
        if role not in ROLES:
            raise ModelError(f"role must be one of {preview(ROLES)}, not {role!r}.")
        self.role = role
        if name is not None:
            self.name = variable_name(name)

    @cached_property
    def name(self) -> str:
        return type(self).__name__.lower()

    def contribution(self, records: pd.DataFrame) -> Any:
        """Declare PyMC variables, and return what the term adds to each row. See `Custom`."""
        raise ModelError(f"{type(self).__name__} must define contribution(self, records).")

    def update(
        self,
        records: pd.DataFrame,
        state: dict[str, np.ndarray],
        target: Target,
        rng: np.random.Generator,
    ) -> dict[str, Any]:
        """Return new values of the free variables, by a move that keeps their posterior.

        That is their prior times Normal(target.residual | contribution, 1/target.precision).
        `state` has their present values.
        """
        raise NotImplementedError

    @property
    def is_declared(self) -> bool:
        """Whether `contribution` defines it."""
        return self.is_random and type(self).bind is Term.bind

    def expanded(self) -> Sequence["Term"]:
        """Return the terms that it stands for."""
        return [self]

    def factors(self) -> Sequence[str]:
        """Return the columns that this term takes for factors, even if they hold numbers."""
        return ()

    def coverage(self) -> Coverage | None:
        """Return the lines that this term needs records to be among, if it needs any."""
        return None

    def formula(self) -> str | None:
        """Return the fixed effects that this term adds."""
        return None

    def bind(self, context: Context) -> Sequence[Effect]:
        """Return the random effects that this term adds to one trait."""
        update = None if type(self).update is Term.update else self.update
        return [DeclaredEffect(context, self.name, self.role, self.contribution, update)]

    def level_columns(self, trial: Trial) -> tuple[str, ...]:
        """Return the columns that name its levels, if `cross` can bind it."""
        return ()

    def cross(self, traits: Traits) -> "CrossedEffect":
        """Return its effect on all traits at once."""
        raise NotImplementedError

    def for_trait(self, traits: Traits, number: int) -> Self:
        """Return the term under one trait's name, and with that trait's priors."""
        term = copy.copy(self)
        vars(term).update({key: traits.pick(getattr(self, key), number) for key in self.by_trait})
        term.name = traits.family(self.name)[number]
        return term

    def __repr__(self) -> str:
        by = f"by={list(self.by)}, " if self.by else ""
        return f"{type(self).__name__}({by}name={self.name!r})"


def one_prior(owner: str, sd: Prior, variance: Prior) -> tuple[Prior, Prior]:
    if sd is not None and variance is not None:
        raise ModelError(f"Give {owner} either sd= or variance=, not both.")
    return sd, variance
