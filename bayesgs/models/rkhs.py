"""RKHS regression: g ~ N(0, σ²·K), with the Gaussian kernel K = exp(−h·d²/mean d²)."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data import kernels
from bayesgs.data.genotypes import Genotypes
from bayesgs.data.kinship import products
from bayesgs.errors import ModelError
from bayesgs.models.context import Context
from bayesgs.models.derived_kernel import DerivedEffect
from bayesgs.models.effect import Effect
from bayesgs.models.genomic import GenomicTerm, refuse_by
from bayesgs.models.parameters import Prior
from bayesgs.models.placement import Placement, Shares
from bayesgs.models.relationship import checked_root
from bayesgs.models.selection import Judge, Selection, profile_table, remembered
from bayesgs.models.term import Term

_TRIED = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
_AVERAGED = (0.2, 1.0, 5.0)


class RKHS(GenomicTerm):
    """A kernel that also takes in epistasis, by trusting close relatives more than GBLUP does.

    Parameters
    ----------
    source
        `Genotypes`, or a kinship, from which the squared distances d² follow.
    bandwidth
        h. "estimate" takes the best of ⅛, ¼, … 4 by restricted likelihood; see `Model.selection`.
        A list makes a term for each, with its own variance, and "average" means [0.2, 1, 5].
    sd, variance, on, name, role
        As for `BRR`.
    """

    def __init__(
        self,
        source: Genotypes | pd.DataFrame,
        *,
        bandwidth: float | Sequence[float] | str = "estimate",
        sd: Prior = None,
        variance: Prior = None,
        on: str | None = None,
        name: str | None = None,
        role: str = "additive",
        by: None = None,
    ) -> None:
        refuse_by(self, by)
        super().__init__(source, sd, variance, on, name, role)
        given: Any = np.ravel(bandwidth).tolist()
        self.bandwidth: Any = (
            list(_AVERAGED) if given == ["average"] else given[0] if len(given) == 1 else given
        )
        numbers = np.ravel(self.bandwidth)
        if given != ["estimate"] and not (
            numbers.dtype.kind in "iuf" and len(numbers) and (numbers > 0).all()
        ):
            raise ModelError(
                f"bandwidth must be 'estimate', 'average' or positive; got {bandwidth!r}."
            )

    def expanded(self) -> Sequence[Term]:
        if not isinstance(self.bandwidth, list):
            return [self]
        terms = [copy.copy(self) for _ in self.bandwidth]
        for number, (term, bandwidth) in enumerate(zip(terms, self.bandwidth, strict=True), 1):
            term.name, term.bandwidth = f"{self.name}_{number}", bandwidth
        return terms

    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        coding = kernels.additive(source) if isinstance(source, Genotypes) else None
        base = products(source, coding) if coding else source.to_numpy()
        bandwidth, selection = self.bandwidth, None
        if bandwidth == "estimate":
            selection = remembered(self.name) or self._choose(context, placement, base)
            bandwidth = selection.chosen.item()
        transform = kernels.gaussian(base, bandwidth)
        effect = DerivedEffect(self, context, placement, shares, source, coding, base, transform)
        effect.selection = selection
        return effect

    def _choose(self, context: Context, placement: Placement, base: np.ndarray) -> Selection:
        judge, candidates = Judge(context, placement), []
        recorded = base[np.ix_(judge.recorded, judge.recorded)]
        for bandwidth in _TRIED:
            kernel = kernels.transformed(recorded, kernels.gaussian(base, bandwidth))
            root = checked_root(kernel, np.arange(len(kernel)), self.name, context.note)[0]
            candidates.append(
                {"bandwidth": bandwidth, "log_likelihood": judge.maximum(root).log_likelihood}
            )
        profile = profile_table(candidates)
        chosen = profile["bandwidth"][profile["chosen"]].set_axis(pd.Index(["h"], name="parameter"))
        return Selection(
            chosen, profile, f"bandwidth {chosen.item():g}, the best of {len(profile)} tried"
        )
