"""What all genomic terms share: they join records to genotyped lines by ID."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bayesgs.data.genotypes import Genotypes, as_genotypes
from bayesgs.data.kinship import checked_kinship
from bayesgs.data.labels import levels_of
from bayesgs.errors import ModelError
from bayesgs.models.context import Context
from bayesgs.models.effect import Effect
from bayesgs.models.independent import UnrelatedEffect
from bayesgs.models.parameters import Prior
from bayesgs.models.placement import Placement, Shares
from bayesgs.models.term import Coverage, Term, one_prior
from bayesgs.models.trial import Trial


class GenomicTerm(Term, ABC):
    """A term with a value for every genotyped line. One that `is_method` can stand alone."""

    is_method = True

    def __init__(
        self,
        source: Genotypes | pd.DataFrame,
        sd: Prior,
        variance: Prior,
        on: str | None,
        name: str | None,
        role: str,
    ) -> None:
        super().__init__(name, role)
        # A line without calls is an ungenotyped line.
        source = source.usable() if isinstance(source, Genotypes) else checked_kinship(source)
        self.source, self.on = source, on
        self.priors = one_prior(self.name, sd, variance)
        self.lines = source.lines if isinstance(source, Genotypes) else source.index

    def factors(self) -> Sequence[str]:
        return [*filter(None, [self.on]), *(structure.column for structure in self.by)]

    def coverage(self) -> Coverage:
        return Coverage(self.on, self.lines, getattr(self.source, "markers", ()))

    @abstractmethod
    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        """Return the effect. `source` is the term's own, with any unrelated lines added."""

    def bind(self, context: Context) -> Sequence[Effect]:
        placement, shares, source = self._place(context, context.trial)
        effect = self.effect(context, placement, shares, source)
        if len(placement.levels) == len(self.lines):
            return [effect]
        apart = Placement(placement.columns, placement.levels[len(self.lines) :])
        name = f"{self.name}_unrelated"
        return [effect, UnrelatedEffect(context, name, self.role, apart, effect.variance)]

    def _place(self, context: Context, trial: Trial) -> tuple[Placement, Shares, Any]:
        """Return the levels, their shares of the phenotyped lines, and a source that has them all.

        Unrelated lines come last, and stand at the genotyped lines' mean.
        """
        source, column = self.source, trial.column(self.on or str(trial.line))
        if isinstance(source, Genotypes):
            for note in source.notes():
                context.note(note)
        unrelated = self.lines[:0]
        if context.unrelated:
            unrelated = levels_of(trial.rows[column].to_numpy()).difference(self.lines, sort=False)
        placement = Placement((column,), self.lines.append(unrelated))
        lines = trial.line_rows((column,))
        shares = Shares.among(lines[lines[column].isin(self.lines).to_numpy()], placement)
        if len(unrelated) and isinstance(source, Genotypes):
            source = source.with_unknown_lines(unrelated)
        elif len(unrelated):
            for _ in ("rows", "columns"):
                source = source.reindex(placement.levels).fillna(source.mean()).T
        return placement, shares, source


class OnMarkers(GenomicTerm):
    """A genomic term that needs the markers themselves, and not only a kinship."""

    def __init__(
        self,
        genotypes: Genotypes | pd.DataFrame,
        *,
        sd: Prior = None,
        variance: Prior = None,
        on: str | None = None,
        name: str | None = None,
        role: str = "additive",
        by: None = None,
    ) -> None:
        refuse_by(self, by)
        super().__init__(as_genotypes(genotypes), sd, variance, on, name, role)


def refuse_by(term: Term, by: Any) -> None:
    if by is not None:
        raise ModelError(
            f"{type(term).__name__} takes no by=. Put GBLUP(genotypes, by=...) beside it."
        )
