"""The result of fitting a model."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesgs.checking.loo import leave_one_out
from bayesgs.checking.replicates import PosteriorPredictive, posterior_predictive
from bayesgs.checking.sensitivity import Sensitivity, sensitivity
from bayesgs.description import caveats
from bayesgs.diagnostics.convergence import Check
from bayesgs.diagnostics.summaries import describe
from bayesgs.errors import ConvergenceWarning, ModelError, whole_number
from bayesgs.judging import judge_markers, labelled_scalars
from bayesgs.models.selection import Selection
from bayesgs.results import breeding, effects, genetics, windows
from bayesgs.results.inference_data import to_datatree
from bayesgs.results.new_lines import NewLines
from bayesgs.results.prediction import predict_rows
from bayesgs.results.ranking import ranking
from bayesgs.samplers.compiled import one_blas_thread
from bayesgs.sampling import MAX_DRAWS, Run, sample_fast
from bayesgs.store import Store

if TYPE_CHECKING:
    from bayesgs.display.pictures import Pictures
    from bayesgs.model import Model

MIN_OVERLAP = 0.8
_MOST_SHOWN = 30


class Fit:
    """Posterior draws of a `Model`, and what breeders read from them.

    Intervals are equal-tailed, and hold 95% unless `level` says otherwise.

    Attributes
    ----------
    model : Model
    seed : int
        Given to `Model.fit` again, it repeats the draws.
    """

    is_sampled = True

    def __init__(self, model: "Model", run: Run) -> None:
        self.model, self.seed = model, run.settings.seed
        self._run, self._assembly = run, run.store.assembly

    @property
    def _store(self) -> Store:
        return self._run.store

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws, named as in `Model.to_pymc`, for ArviZ and for PyMC's helpers."""
        if self._run.idata is not None:
            return self._run.idata
        with one_blas_thread():
            return to_datatree(self._store, self.seed)

    @property
    def converged(self) -> bool:
        return self._run.check.converged

    def check(self, *, markers: bool = False) -> Check:
        """Return the verdict on the chains, which prints in plain words.

        Parameters
        ----------
        markers
            Judge the slowest marker effects too.
        """
        check = self._run.check
        return replace(check, markers=judge_markers(self._store)) if markers else check

    def extend(self, draws: int | None = None, *, max_draws: int = MAX_DRAWS) -> Self:
        """Continue the chains, and return this fit, which now has all their draws.

        Parameters
        ----------
        draws
            How many more, per chain. By default as many as convergence takes.
        max_draws
            How many more at most, without `draws`.
        """
        self.check()
        run, made = self._run, self._store.draws
        if run.idata is not None:
            raise ModelError("A fit by sampler='pymc' cannot be extended. Fit it with more draws.")
        settings = replace(
            run.settings,
            draws=None if draws is None else made + whole_number("draws", draws, 1),
            max_draws=made + whole_number("max_draws", max_draws, 1),
        )
        self._run = replace(run, chains=None)  # if this is interrupted, they are left midway
        with one_blas_thread():
            self._run = sample_fast(self._assembly, settings, run)
        vars(self).pop("idata", None)
        if self._run.check.interrupted or not self.converged:
            warnings.warn(self.verdict, ConvergenceWarning, stacklevel=2)
        return self

    def save(self, path: str | os.PathLike[str], *, vectors: int | None = None) -> None:
        """Write one netCDF file, which `load` and ArviZ open. It holds the records and genotypes.

        Parameters
        ----------
        vectors
            Thin the draws of lines and markers to no fewer than this many, for a smaller file.
            Means and inclusion probabilities are unchanged.
        """
        from bayesgs.saving import writing

        run = self._run
        if vectors is not None:
            run = replace(run, store=run.store.thinned(whole_number("vectors", vectors, 1)))
        writing.tell_of(writing.write(self.model, run, path, **self._extras()))

    def _extras(self) -> dict[str, Any]:
        return {}

    def sensitivity(self) -> Sensitivity:
        """Say, by power scaling, which conclusions lean on which prior."""
        self.check()
        return sensitivity(self._store)

    def posterior_predictive(self, draws: int = 500) -> PosteriorPredictive:
        """Set the records beside replicates of them, from at least so many draws if it has them."""
        rng = np.random.default_rng([self.seed, 3])
        return posterior_predictive(self._store, whole_number("draws", draws, 1), rng)

    def loo(self, draws: int | None = None) -> Any:
        """Return ArviZ's PSIS-LOO result, with each record's elpd and Pareto k. See `compare`."""
        return leave_one_out(self, draws)

    @property
    def plot(self) -> "Pictures":
        """Its pictures, as in `fit.plot.trace()`."""
        from bayesgs.display.pictures import Pictures

        return Pictures(self)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page, with the verdict, the results and their pictures."""
        from bayesgs.display.report import write_report

        write_report(self, path)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each scalar's mean, sd, lower, upper, ess_bulk, ess_tail and r_hat.

        A fixed parameter has no diagnostics.
        """
        label, scalars = self._assembly.names.label, labelled_scalars(self._store, every_pair=True)
        restated = {label(p.variable) for p in self._assembly.parameters if p.variable != p.name}
        names = [
            name for name in scalars if name not in {*restated, *self._assembly.family.restated}
        ]
        names.sort(key=lambda n: (n.partition("[")[0] != "h2", n.partition("[")[0] == "intercept"))
        tables = [pd.DataFrame(describe(scalars[name].reshape(-1, 1), level)) for name in names]
        table = pd.concat(tables).set_axis(pd.Index(names, name="parameter"))
        return table.join(self._run.check.table)

    def heritability(
        self,
        kind: Literal["plot", "entry_mean", "component"] = "plot",
        level: float = 0.95,
        *,
        by: str | Sequence[str] | None = None,
        terms: str | Sequence[str] | None = None,
        denominator: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Return each trait's mean, sd, lower and upper, with the definition and the denominator.

        Where traits share their genetic variance, a column `pooled` says so.

        Parameters
        ----------
        kind
            "plot" is `h2`: in each draw, the variance of the breeding values among the phenotyped
            lines, over that plus their interactions', the other random terms' and the residual's.
            "entry_mean" is for a line's mean over its records: each of those other variances is
            divided by the number of environments, levels or plots that the mean is over.
            "component" puts the classical variance components in their place: the multiplier of a
            kinship as given, or π·σ²·2Σpq for markers. It depends on how those were scaled.
        by
            "env", or another factor of some term's `by`, for a row at each of its levels.
        terms
            The names of the terms whose sum is the numerator. By default the additive ones; add
            a dominance term, say, for broad-sense heritability.
        denominator
            The other random terms that count beside them and the residual. By default all.
        """
        return genetics.heritability(self._store, kind, by, level, terms, denominator)

    def breeding_values(
        self,
        level: float = 0.95,
        *,
        by: str | Sequence[str] | None = None,
        genotypes: Any = None,
        kinship: Any = None,
        min_overlap: float = MIN_OVERLAP,
    ) -> pd.DataFrame:
        """Return every genotyped line's mean, sd, lower, upper and reliability, for each trait.

        A breeding value is the sum of the additive terms, averaged over the trait's environments
        and centred on the phenotyped lines. Reliability is 1 − its posterior variance / its prior
        variance, and at least 0.

        Parameters
        ----------
        by
            "env", or another factor of some term's `by`, for the values at each of its levels.
        genotypes, kinship, min_overlap
            As for `predict`. The table then has their lines, in their order.
        """
        if genotypes is None and kinship is None:
            return breeding.breeding_values(self._store, by, level)
        new = NewLines(self._store, genotypes, kinship, min_overlap)
        return breeding.of_new_lines(self._store, new, by, level, self.seed)

    def ranking(
        self,
        top: int | None = None,
        check: Any = None,
        *,
        weights: Mapping[str, float] | None = None,
        among: Any = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return lines from best to worst, with mean, sd, lower, upper and expected rank.

        Parameters
        ----------
        top
            Adds `p_top`, the probability of being among so many best.
        check
            A line, or several. Adds `p_beats_check`, the probability of beating all of them.
        weights
            By trait, per unit of it. Lines are then ranked on that index of their breeding values.
            A negative weight prefers low values.
        among
            The candidates. By default all lines.
        """
        return ranking(self._store, top, check, weights, among, level)

    def variance_shares(
        self,
        level: float = 0.95,
        *,
        by: str | Sequence[str] | None = None,
        terms: Sequence[str | Sequence[str]] | None = None,
    ) -> pd.DataFrame:
        """Return each random term's and the residual's share of their total variance.

        The columns mean, sd, lower and upper are the share's, and those that start with
        `variance_` are in the trait's units. Terms that the data cannot tell from the residual
        are in one row with it.

        Parameters
        ----------
        by
            As for `heritability`.
        terms
            The names of those that make up the total, with the residual. A list among them is one
            row, for the sum of those terms' variances.
        """
        return genetics.variance_shares(self._store, by, level, terms)

    def genetic_correlations(
        self, between: str | Sequence[str] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Return the mean, sd, lower and upper of the correlation that the additive terms imply.

        Parameters
        ----------
        between
            "trait" (the default if there are several) for pairs of traits, "env" for pairs of
            environments within each trait, or both in a list for all pairs.
        """
        return genetics.genetic_correlations(self._store, between, level)

    @property
    def marker_terms(self) -> list[str]:
        """The names of the terms that have marker effects."""
        return effects.marker_terms(self._store)

    def marker_effects(self, term: str | None = None) -> pd.DataFrame:
        """Return each marker's mean and sd per unit of dosage, and its pip under a spike and slab.

        Constant markers, which the model leaves out, have 0 throughout.

        Parameters
        ----------
        term
            The term's name, if more than one has markers.
        """
        return effects.marker_effects(self._store, term)

    @property
    def window_terms(self) -> list[str]:
        """The names of the terms that `windows` takes."""
        return windows.window_terms(self._store)

    def windows(
        self,
        term: str | None = None,
        *,
        size: float | None = None,
        markers: int | None = None,
        map: pd.DataFrame | None = None,
        share: float | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return each genomic window's place, its share of the term's variance, and its `wppa`.

        Parameters
        ----------
        size, markers
            A window's length in the map's units, or its number of markers. By default 20 markers.
        map
            By default the genotypes' own. Without one, markers are in the order given.
        share
            `wppa` is the probability that a window explains more than this. By default 1%, or
            twice the average window's share if that is more.
        """
        return windows.windows(self._store, term, size, markers, map, share, level)

    @property
    def effect_terms(self) -> list[str]:
        """The names that `effects` takes."""
        return effects.effect_terms(self._assembly)

    def effects(self, term: str, level: float = 0.95) -> pd.DataFrame:
        """Return a term's mean, sd, lower and upper, by level or, for `Fixed`, by coefficient."""
        return effects.effects(self._store, term, level)

    def predict(
        self,
        rows: pd.DataFrame | None = None,
        genotypes: Any = None,
        kinship: Any = None,
        interval: Literal["mean", "record"] = "mean",
        *,
        level: float = 0.95,
        min_overlap: float = MIN_OVERLAP,
    ) -> pd.DataFrame:
        """Return each row's line, env, trait, mean, sd, lower and upper, in the order of the rows.

        For classes these are of the liability, and `p_<class>` is each class's probability.

        Parameters
        ----------
        rows
            Any rows with the columns that the terms use; by default the model's own. A level of
            a `Random` term that the fit has not seen is drawn from its prior. Lines that the model
            left out for want of genotypes get NaN. With several traits, a column "trait" says
            which a row is for; without one, each row is repeated for every trait.
        genotypes
            Of lines that the fit has not seen. Markers are matched by name, flipped alleles are
            corrected where both sides name them, and training means centre and impute.
        kinship
            For terms that were fitted to a matrix: one that covers old and new lines. This and
            `genotypes` may be dicts by the terms' names.
        interval
            "mean" describes the row's expected value; "record" adds the residual of a new record.
        min_overlap
            The least share of the fit's markers that new genotypes must have.
        """
        new = NewLines(self._store, genotypes, kinship, min_overlap)
        return predict_rows(self.model, self._store, rows, new, interval, level, self.seed)

    def selection(self, term: str | None = None) -> Selection:
        """As `Model.selection`."""
        return self.model.selection(term)

    @property
    def verdict(self) -> str:
        """Whether the fit can be trusted, in words."""
        return str(self._run.check)

    def _repr_html_(self) -> str:
        from bayesgs.display.report import fit_html

        return fit_html(self)

    def __repr__(self) -> str:
        summary = self.summary().iloc[:, :4]
        if self._assembly.crossed:
            summary = summary[~summary.index.str.contains(r"_coefficient(?:$|\[)")]
        table = summary[:_MOST_SHOWN].to_string(float_format="{:.4g}".format, index_names=False)
        if len(summary) > _MOST_SHOWN:
            table += f"\nand {len(summary) - _MOST_SHOWN:,} more"
        return "\n".join([self.model.equation, self.verdict, *caveats(self._assembly), "", table])
