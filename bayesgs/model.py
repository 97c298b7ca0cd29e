"""A model is a list of terms."""

import copy
import os
import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm

from bayesgs.assembly import Assembly
from bayesgs.checking.priors import PriorPredictive, prior_predictive
from bayesgs.data.labels import find_column, match_column, with_index_as_column
from bayesgs.description import describe_model, equation
from bayesgs.errors import (
    ConvergenceWarning,
    DataError,
    ModelError,
    preview,
    silenced,
    tell,
    whole_number,
)
from bayesgs.fit import Fit
from bayesgs.models.companions import companions
from bayesgs.models.declared import DeclaredEffect
from bayesgs.models.families.choice import Choice
from bayesgs.models.joining import join
from bayesgs.models.residual import Residual
from bayesgs.models.selection import Selection
from bayesgs.models.term import Term
from bayesgs.models.traits import build_trials, stacked
from bayesgs.models.trial import ROW
from bayesgs.plain_pymc import sample_with_pymc
from bayesgs.reml import REMLFit
from bayesgs.restricted import Restricted
from bayesgs.samplers.compiled import one_blas_thread
from bayesgs.sampling import MAX_DRAWS, Settings, sample_fast

MEMORY_MB = 512


class Model:
    """response = intercept + terms + residual.

    A model is immutable, and keeps its own copy of the data. Printing it shows the equation, every
    prior and how each term will be sampled.

    Parameters
    ----------
    data
        One row per record. A row with a missing response is a row to predict.
    response
        The trait's column, or a list of them. A list makes "trait" a factor: every term and the
        residual are then per trait, each with its own variance, unless their `by` names "trait".
    terms
        Any mix of `Fixed`, `Random`, `AR1`, `Custom` and genomic terms.
    line
        The column of IDs by which records join genotypes.
    env
        The column of environments; by default "env", if there is one. With several environments,
        a term must give each its own mean.
    priors
        The preset for priors that the terms do not set. "weak" puts a half-Student-t on each SD.
        "bglr" has BGLR's priors, which pull heritability towards one half.
    family
        "binary" and "ordinal" are probit models of a liability. "student" is for outliers.
    weights
        A column, or one value per row. A record of weight w has residual variance σ²/w.
    residual
        A `Residual`, to set its covariance or its prior. Without one, a genetic term that has
        `Unstructured` or `FactorAnalytic` brings a matching non-genomic covariance.
    ungenotyped
        What becomes of phenotyped lines without genotypes: "drop" leaves them out and lists them,
        "error" refuses them, and "independent" keeps them as unrelated to all others.
    censored
        A column that says "right" where the true value is above the response, and "left" where it
        is below. For "interval", give a list of that column and one of upper bounds.

    Attributes
    ----------
    ungenotyped : tuple of str
        The lines in the data that have no genotypes.
    notes : tuple of str
        What was done to the data. Each note is also given as a `BayesGSWarning`.
    """

    terms: tuple[Term, ...]
    priors: str
    ungenotyped: tuple[str, ...]
    notes: tuple[str, ...]
    _assembly: Assembly
    _kept: np.ndarray
    _data: pd.DataFrame
    _arguments: dict[str, Any]

    def __init__(
        self,
        data: pd.DataFrame,
        response: str | Sequence[str],
        terms: Sequence[Term],
        line: str = "line",
        env: str | None = None,
        priors: Literal["weak", "bglr"] = "weak",
        family: Literal["gaussian", "binary", "ordinal", "student"] = "gaussian",
        weights: Any = None,
        residual: Residual | None = None,
        ungenotyped: Literal["drop", "error", "independent"] = "drop",
        censored: str | Sequence[str] | None = None,
    ) -> None:
        terms = _checked_terms(terms)
        arguments: dict[str, Any] = {"response": response, "terms": terms, "line": line, "env": env}
        arguments |= {"priors": priors, "family": family, "weights": weights}
        arguments |= {
            "residual": residual,
            "ungenotyped": ungenotyped,
            "censored": copy.copy(censored),
        }
        _choose("priors", priors, ("weak", "bglr"))
        if not isinstance(data, pd.DataFrame):
            raise DataError(
                f"The data must be a DataFrame (see read_phenotypes); got {type(data).__name__}."
            )
        listed = isinstance(response, list | tuple | pd.Index | np.ndarray)
        responses: list[Any] = list(response) if listed else [response]
        named = [*(("response", each) for each in responses), ("line", line), ("env", env)]
        for argument, column in named:
            if not isinstance(column, str | Integral | None):
                raise ModelError(
                    f"{argument} must be one column's name; got {type(column).__name__}."
                )
        if not isinstance(residual, Residual | None):
            raise ModelError("residual must be a Residual, such as Residual(variance=1.0).")
        terms = tuple(each for term in terms for each in term.expanded())
        coverages = [coverage for term in terms if (coverage := term.coverage())]
        data, ids = line_column(data, line, any(c.column is None for c in coverages))
        factors = [name for term in terms for name in term.factors()]
        factors += [structure.column for structure in (residual.by if residual else ())]
        choice = Choice(family, censored, data, response, residual)
        numbered, residual = choice.data, choice.residual
        if any(term.is_declared for term in terms):
            numbered = numbered.assign(**{ROW: np.arange(len(data))})
        trials = build_trials(numbered, responses, listed, ids, env, weights, factors)
        kept, absent, notes = join(stacked(trials), coverages, ungenotyped)
        trials = [trial if kept.all() else trial.keeping(kept) for trial in trials]
        if residual is None:
            added, residual = companions(terms, stacked(trials), listed)
            terms = (*terms, *added)
        with one_blas_thread():
            unrelated = ungenotyped == "independent"
            assembly = Assembly(
                trials, listed, terms, residual, priors, unrelated, choice.bind(trials)
            )
        notes += stacked(trials).notes() + assembly.notes
        vars(self).update(
            terms=terms,
            priors=priors,
            ungenotyped=tuple(absent),
            notes=tuple(notes),
            _assembly=assembly,
            _kept=kept,
            _data=data.copy(),
            _arguments=arguments
            | {name: copy.copy(arguments[name]) for name in ("response", "weights")},
        )
        for note in notes:
            tell(note)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Model is immutable. Make a new one with the change.")

    def to_pymc(self) -> pm.Model:
        """Return the declaration, which defines the model, as a new ordinary PyMC model."""
        with one_blas_thread():
            return self._assembly.declare()

    def fit(
        self,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        seed: int | None = None,
        cores: int | None = None,
        sampler: Literal["auto", "pymc"] = "auto",
        progress: bool = True,
        *,
        max_draws: int = MAX_DRAWS,
        memory_mb: float = MEMORY_MB,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Fit:
        """Sample the posterior. After warm-up, Ctrl-C returns the draws so far.

        Parameters
        ----------
        draws
            Per chain. By default the chains run until every free scalar has R-hat ≤ 1.01 and bulk
            and tail ESS ≥ 400. A fit that falls short gives a `ConvergenceWarning`.
        tune
            Warm-up iterations per chain. By default 200, and more if the chains need it.
        chains
            They start from dispersed points.
        seed
            The same seed gives the same draws, whatever the number of cores.
        cores
            By default all. The fast path can use one core for every two chains.
        sampler
            "auto" is the fast path. "pymc" runs plain `pm.sample` on the declaration, by default
            for 1,000 draws after 1,000 of warm-up.
        progress
            Show a progress bar in a terminal or notebook.
        max_draws
            Where a run without `draws` gives up, per chain. From 100,000 on it also does if it
            would clearly need more.
        memory_mb
            The budget for stored draws of vectors, which are thinned to fit it. Means, SDs and
            inclusion probabilities of lines and markers use all draws whatever it is.
        checkpoint
            A file to save the draws in, every two minutes and at the end. If it is there already,
            the fit goes on from it.
        """
        _choose("sampler", sampler, ("auto", "pymc"))
        if not (isinstance(memory_mb, Real) and memory_mb > 0):
            raise ModelError(f"memory_mb must be a positive number; got {memory_mb!r}.")
        if checkpoint is not None and sampler == "pymc":
            raise ModelError("A checkpoint needs the fast path: leave out sampler='pymc'.")
        seed_was_given = seed is not None
        if seed is None:
            seed = int(np.random.default_rng().integers(2**32))
        settings = Settings(
            draws=None if draws is None else whole_number("draws", draws, 1),
            tune=None if tune is None else whole_number("tune", tune, 0),
            chains=whole_number("chains", chains, 1),
            seed=whole_number("seed", seed, 0),
            cores=available_cores() if cores is None else whole_number("cores", cores, 1),
            progress=progress,
            max_draws=whole_number("max_draws", max_draws, 1),
            memory_bytes=memory_mb * 1e6,
        )
        model = self
        with one_blas_thread():
            if sampler == "pymc":
                run = sample_with_pymc(self._assembly, settings)
            elif checkpoint is None:
                run = sample_fast(self._assembly, settings)
            else:
                from bayesgs.saving.checkpoint import Checkpoint

                # A checkpoint's bases replace the model's, which others may use.
                if os.path.exists(os.path.expanduser(checkpoint)):
                    with silenced():
                        model = Model(self._data, **self._arguments)
                keeper = Checkpoint(model, checkpoint)
                earlier, settings = keeper.resume(settings, seed_was_given)
                run = sample_fast(model._assembly, settings, earlier, keeper)
        if run.check.interrupted or not run.check.converged:
            warnings.warn(str(run.check), ConvergenceWarning, stacklevel=2)
        return Fit(model, run)

    def prior_predictive(self, draws: int = 4000, seed: int | None = None) -> PriorPredictive:
        """Draw what the priors imply for heritability, the number of QTL and every scalar."""
        draws = whole_number("draws", draws, 2)
        return prior_predictive(self._assembly, draws, np.random.default_rng(seed))

    def fit_reml(self) -> REMLFit:
        """Estimate the variances of a Gaussian model by restricted maximum likelihood.

        Priors play no part, but variances that are fixed at a number stay there.
        """
        with one_blas_thread():
            fit = REMLFit.of(self, Restricted(self._assembly), MEMORY_MB * 1e6)
        if not fit.converged:
            warnings.warn(fit.verdict, ConvergenceWarning, stacklevel=2)
        return fit

    def _identity(self) -> list[Any]:
        """Return all that its posterior depends on."""
        # What a user's code does shows in the graph that it builds, and not in its attributes.
        terms = [
            [t.name, t.role, t.factors(), type(t).update.__code__] if t.is_declared else t
            for t in self._arguments["terms"]
        ]
        declared = [e.declaration for e in self._assembly.effects if isinstance(e, DeclaredEffect)]
        graphs = [[x.contribution, x.variables, x.model.potentials] for x in declared]
        return [self._data, self._arguments | {"terms": terms}, graphs]

    @property
    def selections(self) -> dict[str, Selection]:
        return {e.name: e.selection for e in self._assembly.effects if e.selection}

    def selection(self, term: str | None = None) -> Selection:
        """Return the groups that `CBLUP` chose, or the markers that `SBLUP` did, and the profile.

        Parameters
        ----------
        term
            Its name, if there are several; with several traits, as in "sblup[yield]".
        """
        if not (found := self.selections):
            raise ModelError("No term chooses groups or markers, as CBLUP and SBLUP do.")
        term = next(iter(found)) if term is None and len(found) == 1 else term
        if term not in found:
            raise ModelError(f"Name one of the terms that made a choice: {preview(found)}.")
        return found[term]

    @property
    def traits(self) -> list[str]:
        return list(self._assembly.traits.labels)

    @property
    def env(self) -> str | None:
        """The column of environments."""
        return self._assembly.traits.trial.env

    @property
    def environments(self) -> list[str]:
        """Those that have records."""
        return list(self._assembly.traits.trial.records[self.env].unique()) if self.env else []

    @property
    def factors(self) -> list[str]:
        """The columns that some term, or the residual, is crossed with."""
        return self._assembly.crossed_factors

    @property
    def equation(self) -> str:
        return equation(self._assembly, self.terms)

    def __repr__(self) -> str:
        lines = describe_model(self._assembly, self.terms, self.priors)
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        from bayesgs.display.report import model_html

        return model_html(self)


def _checked_terms(terms: Any) -> tuple[Term, ...]:
    terms = (terms,) if isinstance(terms, Term) else terms
    if isinstance(terms, list | tuple):
        terms = [x for own in terms for x in (own if isinstance(own, list | tuple) else [own])]
    if not isinstance(terms, list | tuple) or not all(isinstance(term, Term) for term in terms):
        raise ModelError(
            "terms must be a list of terms, such as [Fixed('env'), BayesB(genotypes)]."
        )
    return tuple(terms)


def line_column(data: pd.DataFrame, line: str, needed: bool) -> tuple[pd.DataFrame, str | None]:
    """Return the data with the line IDs in a column, and its name."""
    data = with_index_as_column(data, line)
    if line == "line" and data.attrs.get("overrules_line") and data.attrs["line"] in data:
        line = data.attrs["line"]  # read_phenotypes was told to pass over the column "line"
    elif line == "line" and match_column(data.columns, line) is None:
        if not needed:
            return data, None
        line = data.attrs.get("line", line)  # as read_phenotypes found it
    return data, find_column(data.columns, line, "the line IDs (line=, --line)")


def _choose(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{name} must be one of {preview(choices)}, not {value!r}.")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
