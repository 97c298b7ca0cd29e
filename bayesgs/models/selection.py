"""Kernels that are chosen by likelihood, and then declared and sampled like any other."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.models.context import Context
from bayesgs.models.gblup import GBLUP
from bayesgs.models.genomic import GenomicTerm
from bayesgs.models.kernel import KernelEffect
from bayesgs.models.placement import Placement, Shares
from bayesgs.samplers.likelihood import Maximum, level_scores, maximise
from bayesgs.samplers.spectral import diagonalise


@dataclass(frozen=True, eq=False)
class Selection:
    """What a term chose from the records.

    Attributes
    ----------
    chosen
        Each line's group, or each chosen marker's score.
    profile
        The restricted log likelihood of every candidate, with the best marked `chosen`.
    description
        The choice in words.
    inflates
        Whether the choice fits noise enough to inflate heritability.
    """

    chosen: pd.Series
    profile: pd.DataFrame
    description: str
    inflates: bool = False

    def __repr__(self) -> str:
        return self.description


_REMEMBERED = ContextVar[Mapping[str, Selection] | None]("remembered", default=None)


@contextmanager
def remembering(selections: Mapping[str, Selection]) -> Iterator[None]:
    """Build a saved model with the choices that it made, which rounding might change."""
    token = _REMEMBERED.set(selections)
    try:
        yield
    finally:
        _REMEMBERED.reset(token)


def remembered(name: str) -> Selection | None:
    return (_REMEMBERED.get() or {}).get(name)


class Judge:
    """Compares kernels by restricted likelihood, beside the fixed effects alone."""

    def __init__(self, context: Context, placement: Placement) -> None:
        self._regression = context.ordinary
        level, self._loading = placement.locate_seen(context.trial.records)
        self.recorded, self._level = np.unique(level, return_inverse=True)

    @cached_property
    def _incidence(self) -> Any:
        return self._regression.incidence(self._level, self._loading, len(self.recorded))

    def spectrum(self, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the information, rotation and scores of a factor at the recorded levels."""
        eigenvalues, rotation = diagonalise(factor, self._incidence)
        return (
            eigenvalues,
            rotation,
            level_scores(self._regression, self._incidence) @ factor @ rotation,
        )

    def maximum(self, factor: np.ndarray) -> Maximum:
        eigenvalues, _, scores = self.spectrum(factor)
        return maximise(eigenvalues, scores, self._regression)


def profile_table(candidates: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(candidates)
    return table.assign(chosen=table.index == table["log_likelihood"].idxmax())


def selected_effect(
    term: GenomicTerm,
    context: Context,
    placement: Placement,
    shares: Shares,
    source: Any,
    selection: Selection,
) -> KernelEffect:
    effect = KernelEffect(
        context, term.name, term.role, placement, shares, source, term.priors, GBLUP.declare
    )
    effect.selection = selection
    return effect
