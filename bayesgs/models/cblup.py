"""Compressed BLUP: lines are clustered, and each takes its group's value, g ~ N(0, σ²·K).

K between two groups is the mean of their block of G. With as many groups as lines it is GBLUP.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from bayesgs.data.genotypes import Genotypes
from bayesgs.errors import ModelError
from bayesgs.models.context import Context
from bayesgs.models.effect import Effect
from bayesgs.models.gblup import GBLUP
from bayesgs.models.genomic import GenomicTerm
from bayesgs.models.kernel import KernelEffect
from bayesgs.models.newcomers import Extension, Kinships, Reach
from bayesgs.models.parameters import Prior
from bayesgs.models.placement import Placement, Shares
from bayesgs.models.relationship import relationship_of
from bayesgs.models.selection import Judge, Selection, profile_table, remembered
from bayesgs.samplers.roots import pivoted_root

_STEP = 50
_FEWEST_CANDIDATES, _MOST_CANDIDATES = 6, 20


class _Clusters:
    """The tree of a kinship, which does not depend on any response, and so serves every fold."""

    def __init__(self, source: Any, name: str, context: Context) -> None:
        self.source = source
        lines = len(source.lines if isinstance(source, Genotypes) else source)
        factor = relationship_of(source, np.arange(lines), name, context.note).factor
        self.kinship = factor @ factor.T
        distances = squareform(euclidean_distances(self.kinship, self.kinship), checks=False)
        self._tree = hierarchy.linkage(distances, "average")
        self._cuts: dict[int, np.ndarray] = {}

    def cut(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each line's group, and the kinship of the groups."""
        if count not in self._cuts:
            self._cuts[count] = pd.factorize(hierarchy.fcluster(self._tree, count, "maxclust"))[0]
        return self._cuts[count], self.between(self._cuts[count])

    def between(self, group: np.ndarray) -> np.ndarray:
        means = sparse.csr_array((1 / np.bincount(group)[group], (group, np.arange(len(group)))))
        return means @ (means @ self.kinship).T


class CBLUP(GenomicTerm):
    """Compressed BLUP, with the number of groups chosen by restricted likelihood.

    Lines, phenotyped or not, are clustered by average linkage on the Euclidean distances between
    the rows of their kinship. `Model.selection()` shows the groups and the likelihoods.

    Parameters
    ----------
    source
        `Genotypes`, or a labelled kinship matrix.
    groups
        The numbers of groups to try, or one number. By default n, n − 50, … for n lines, with the
        step changed if need be to give 6 to 20 candidates.
    sd, variance, on, name, role
        As for `BRR`.
    """

    def __init__(
        self,
        source: Genotypes | pd.DataFrame,
        *,
        groups: int | Sequence[int] | None = None,
        sd: Prior = None,
        variance: Prior = None,
        on: str | None = None,
        name: str | None = None,
        role: str = "additive",
    ) -> None:
        super().__init__(source, sd, variance, on, name, role)
        lines = len(self.lines)
        if groups is None:
            step = np.clip(_STEP, lines / _MOST_CANDIDATES, lines / _FEWEST_CANDIDATES)
            groups = range(lines, 1, -int(np.ceil(step)))
        self.groups = np.ravel(groups).tolist()
        if not self.groups or not all(isinstance(k, int) and 2 <= k <= lines for k in self.groups):
            raise ModelError(f"groups must be whole numbers from 2 to {lines:,}; got {groups!r}.")
        self._cache: list[_Clusters] = []  # a list, so that the term's copies share it

    def effect(self, context: Context, placement: Placement, shares: Shares, source: Any) -> Effect:
        if not (self._cache and self._cache[0].source is source):
            self._cache[:] = [_Clusters(source, self.name, context)]
        selection, lines = (
            remembered(self.name) or self._choose(context, placement),
            placement.levels,
        )
        group = selection.chosen.to_numpy() - 1
        kinship = self._cache[0].between(group)[np.ix_(group, group)]
        given = (
            context,
            self.name,
            self.role,
            placement,
            shares,
            pd.DataFrame(kinship, lines, lines),
        )
        return _Grouped(*given, self.priors, GBLUP.declare).chosen(selection, self._cache[0])

    def _choose(self, context: Context, placement: Placement) -> Selection:
        clusters, judge, candidates = self._cache[0], Judge(context, placement), []
        for count in self.groups:
            group, kinship = clusters.cut(count)
            present, place = np.unique(group[judge.recorded], return_inverse=True)
            if len(present) > 1:
                root = pivoted_root(kinship[np.ix_(present, present)], np.arange(len(present)))
                assert root is not None, "means of a covariance's blocks make a covariance"
                height = judge.maximum(root.factor[place]).log_likelihood
                candidates.append({"groups": count, "log_likelihood": height})
        if not candidates:
            raise ModelError(
                f"{self.name!r} puts all phenotyped lines in one group. Try more groups."
            )
        profile = profile_table(candidates)
        group, kinship = clusters.cut(profile["groups"][profile["chosen"]].item())
        lines = placement.levels
        return Selection(
            pd.Series(group + 1, lines.rename("line"), name="group"),
            profile,
            f"{len(kinship):,} groups of {len(lines):,} lines, the best of {len(profile)} tried",
        )


class _Grouped(KernelEffect):
    def chosen(self, selection: Selection, clusters: _Clusters) -> "_Grouped":
        self.selection, self._clusters = selection, clusters
        self.genotypes = clusters.source if isinstance(clusters.source, Genotypes) else None
        return self

    def recorded_kernel(self) -> np.ndarray:
        return self._clusters.kinship[np.ix_(self.recorded, self.recorded)]

    def reach(self, given: Any) -> Reach:
        return _NearestGroup(self, self.kinships(given))


class _NearestGroup:
    """A new line joins the group of recorded lines whose kinship rows are, on average, nearest."""

    by_markers = False

    def __init__(self, effect: _Grouped, kinships: Kinships) -> None:
        self._effect, self._kinships, self.lines = effect, kinships, kinships.lines

    def to(self, labels: pd.Index) -> Extension:
        effect, kinships = self._effect, self._kinships
        assert effect.selection is not None
        group = pd.factorize(effect.selection.chosen.to_numpy()[effect.recorded])[0]
        distances = pd.DataFrame(euclidean_distances(kinships.old, kinships.new(labels)[0]))
        nearest = distances.groupby(group).mean().to_numpy().argmin(axis=0)
        member = effect.recorded[np.unique(group, return_index=True)[1][nearest]]

        def distance(mean: np.ndarray) -> np.ndarray:
            diagonal, towards_mean = effect.unit_covariance(mean)
            return (diagonal - 2 * towards_mean + mean @ towards_mean)[member]

        return Extension(lambda values: values[..., member], np.zeros(len(labels)), distance)


def euclidean_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    squares = np.add.outer(np.sum(rows**2, axis=1), np.sum(others**2, axis=1)) - 2 * rows @ others.T
    return np.sqrt(np.maximum(squares, 0))
