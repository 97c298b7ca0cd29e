"""SUPER BLUP: GBLUP with the kinship of a few markers, each the best of its part of the genome."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgs.data.genotypes import Genotypes, as_genotypes, centre
from bayesgs.data.maps import checked_map
from bayesgs.errors import ModelError
from bayesgs.models.context import Context
from bayesgs.models.effect import Effect
from bayesgs.models.genomic import GenomicTerm
from bayesgs.models.parameters import Prior
from bayesgs.models.placement import Placement, Shares
from bayesgs.models.relationship import MarkerRelationship
from bayesgs.models.selection import Judge, Selection, profile_table, remembered, selected_effect
from bayesgs.samplers.likelihood import maximise

_BINS_IN_MARKERS = (1, 5, 20)
_BINS_IN_BASES = (10_000, 1_000_000, 10_000_000)
_BINS_IN_CM_OR_MB = (0.01, 1, 10)
_LONGEST_IN_CM = 10_000


class SBLUP(GenomicTerm):
    """SUPER BLUP, with the bin size and the number of markers chosen by restricted likelihood.

    Markers are scanned in a mixed model whose variance ratio is GBLUP's. Each bin keeps its best,
    and the best bins make the kinship. The same records choose the markers and fit them, so
    heritability is inflated: judge this term by cross-validation. `Model.selection()` shows the
    markers and the likelihoods.

    Parameters
    ----------
    map
        A table indexed by marker, with the columns chromosome and position. By default the
        genotypes' own, if it is complete. Without one, bins are runs of markers in their order.
    bins
        The bin sizes to try. By default 10 kb, 1 Mb and 10 Mb, or with no map 1, 5, 20 markers.
        A map with no position over 10,000 is taken to be in Mb or cM, and gets 0.01, 1 and 10.
    markers
        The numbers of markers to try. By default 10, 20, … 100.
    genotypes, sd, variance, on, name, role
        As for `BRR`.
    """

    def __init__(
        self,
        genotypes: Genotypes | pd.DataFrame,
        *,
        map: pd.DataFrame | None = None,
        bins: float | Sequence[float] | None = None,
        markers: int | Sequence[int] = range(10, 101, 10),
        sd: Prior = None,
        variance: Prior = None,
        on: str | None = None,
        name: str | None = None,
        role: str = "additive",
    ) -> None:
        super().__init__(as_genotypes(genotypes), sd, variance, on, name, role)
        self.map = map = self.source.map if map is None and self._is_mapped else map
        self.markers = _positive("markers", markers, "iu")
        names = self.source.markers
        self.chromosome, self.position = np.zeros(len(names), int), np.arange(len(names))
        usual: Sequence[float] = _BINS_IN_MARKERS
        self._unit = "markers in their given order, as there is no map"
        if map is not None:
            self.map = places = checked_map(map, names)
            self.chromosome = places["chromosome"].cat.codes.to_numpy()
            self.position = places["position"].to_numpy()
            usual, self._unit = _BINS_IN_BASES, "bases"
            if self.position.max() <= _LONGEST_IN_CM:
                usual, self._unit = _BINS_IN_CM_OR_MB, "cM or Mb"
        self.bins = _positive("bins", usual if bins is None else bins, "iuf")

    @property
    def _is_mapped(self) -> bool:
        own = self.source.map
        return own is not None and own.notna().all(axis=None) and own["position"].any()

    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        selection = remembered(self.name) or self._choose(context, placement, source)
        chosen = source.subset(source.markers.get_indexer(selection.chosen.index))
        return selected_effect(self, context, placement, shares, chosen, selection)

    def _choose(self, context: Context, placement: Placement, source: Any) -> Selection:
        judge, varying = Judge(context, placement), np.flatnonzero(source.varies)
        scores = _scan(source, judge, context)
        order, candidates, picks = np.argsort(-scores, kind="stable"), [], []
        for size in self.bins:
            bins = pd.DataFrame({"c": self.chromosome, "p": self.position // size}).iloc[
                varying[order]
            ]
            best = order[~bins.duplicated().to_numpy()][: max(self.markers)]
            centred = centre(
                source.calls.take(varying[best], judge.recorded), source.means[varying[best]]
            )
            for count in sorted({min(count, len(best)) for count in self.markers}):
                height = judge.maximum(centred[:, :count]).log_likelihood
                candidates.append({"bin": size, "markers": count, "log_likelihood": height})
                picks.append(np.sort(best[:count]))
        profile = profile_table(candidates)
        row = int(profile["chosen"].argmax())
        chosen = source.markers[varying[picks[row]]]
        return Selection(
            pd.Series(scores[picks[row]], chosen, name="chi2"),
            profile,
            f"{len(chosen)} markers, from bins of {candidates[row]['bin']:,g} {self._unit}",
            inflates=True,
        )


def _scan(genotypes: Genotypes, judge: Judge, context: Context) -> np.ndarray:
    """Return each varying marker's χ² as a fixed effect beside GBLUP, at GBLUP's variances.

    A marker is a combination of the kinship's components, in whose basis the data are independent.
    """
    relationship = MarkerRelationship(genotypes, judge.recorded)
    reached = relationship.reached
    eigenvalues, rotation, scores = judge.spectrum(relationship.factor[judge.recorded, :reached])
    null = maximise(eigenvalues, scores, context.ordinary)
    shrink, statistics = 1 / (1 + null.ratio * eigenvalues), []
    for _, loadings in relationship.loadings(rotation):
        own = loadings[:, :reached]
        information = own**2 @ (eigenvalues * shrink)
        usable = information > 1e-9 * information.max()
        statistics.append((own @ (scores * shrink)) ** 2 / np.where(usable, information, np.inf))
    # Rounded, so that identical markers tie exactly and the first of them is always kept.
    return np.round(np.concatenate(statistics) / null.residual_variance, 8)


def _positive(name: str, given: Any, kinds: str) -> list[Any]:
    values = np.ravel(given)
    if values.dtype.kind not in kinds or not len(values) or not (values > 0).all():
        raise ModelError(f"{name} must be one or more positive numbers; got {given!r}.")
    return values.tolist()
