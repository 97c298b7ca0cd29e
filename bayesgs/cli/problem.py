"""The options that describe the data and the model, which `fit` and `cv` share.

Heavy modules load on first use, so that `--help` is quick.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter

import bayesgs as gs
from bayesgs.cli.markers import Sources
from bayesgs.errors import ModelError, tell

_WHOLE_PEDIGREE = 10_000


@Parameter(name="*")
@dataclass(kw_only=True)
class Problem(Sources):
    """The data and the model.

    Parameters
    ----------
    phenotypes
        A table of records: delimited text, or a workbook.
    trait
        The column to analyse. Repeat it, or use commas, for several traits.
    wide
        The traits have a column for each environment, as in yield_north.
    sheet
        Of the phenotypes' workbook. By default the first that is not empty.
    map
        A table of marker, chromosome and position, in place of the genotypes' own.
    maf
        Leave out markers with a smaller minor allele frequency.
    call_rate
        Leave out markers with a smaller share of calls.
    pedigree
        A table of lines and their parents. With --genotypes it makes the single-step H.
    family
        The response's distribution.
    classes
        The classes in order, as in low,medium,high, if they are not numbers.
    censored
        A column that marks censored records; for intervals, a comma and a column of upper bounds.
    dominance
        Add a dominance term.
    epistasis
        Add an additive × additive term.
    qtl
        Markers to fit as fixed effects, separated by commas.
    groups
        A table with the columns marker and group. Each group gets its own term.
    model
        "gxe" adds genotype by environment interaction to GBLUP. "multitrait" does so with variances
        that the traits share. Without genotypes or a kinship, lines are independent.
    by
        Add a GBLUP term crossed with factors, such as env, "Unstructured(env)",
        "FactorAnalytic(env,2)", "Known(env,FILE)", "Covariates(env,FILE)" or
        "Diagonal(env):Unstructured(trait)". May be repeated.
    residual
        Factors to cross the residual with, written as for --by.
    fixed
        Fixed effects, such as "sex + I(age)". Environments get theirs without being asked.
    random
        A column, or "env:block", to give random effects; "line by Unstructured(env)" crosses them,
        and "Known(env,FILE)" relates the levels. May be repeated.
    field
        The columns that number the plots, as in row,column, for an AR1 × AR1 trend.
    weights
        A column of record weights.
    line
        The column of line IDs. By default "line", a similar name, or the first column.
    env
        The column of environments. By default "env", if there is one.
    where
        Use only the rows with COLUMN=VALUE, such as env=1. May be repeated.
    priors
        The preset of priors.
    ungenotyped
        What to do with phenotyped lines that have no genotypes.
    similarity
        The form of IBCF.
    decimal
        The phenotypes' decimal mark, where the file does not show it.
    missing
        A further code for a missing phenotype, as in --missing=-1. May be repeated.
    """

    phenotypes: Path
    trait: list[str]
    wide: bool = False
    sheet: str | None = None
    map: Path | None = None
    maf: float = 0.0
    call_rate: float = 0.0
    pedigree: Path | None = None
    family: Literal["gaussian", "binary", "ordinal", "student"] = "gaussian"
    classes: str | None = None
    censored: str | None = None
    dominance: bool = False
    epistasis: bool = False
    qtl: str | None = None
    groups: Path | None = None
    model: Literal["gxe", "multitrait"] | None = None
    by: list[str] | None = None
    residual: str | None = None
    fixed: list[str] | None = None
    random: list[str] | None = None
    field: str | None = None
    weights: str | None = None
    line: str | None = None
    env: str | None = None
    where: list[str] | None = None
    priors: Literal["weak", "bglr"] = "weak"
    ungenotyped: Literal["drop", "error", "independent"] = "drop"
    similarity: Literal["pearson", "mtme"] = "pearson"
    decimal: Literal[".", ","] | None = None
    missing: list[str] | None = None

    @property
    def files(self) -> list[Path | None]:
        return [self.phenotypes, self.genotypes, self.kinship, self.map, self.pedigree, self.groups]

    def check(self, methods: list[Any]) -> None:
        """Refuse options that do not go together, before any file is read."""
        has_source, has_markers = (
            self.genotypes or self.kinship or self.pedigree,
            self.genotypes and not self.pedigree,
        )
        if not has_markers and (self.dominance or self.epistasis or self.qtl or self.groups):
            raise ModelError("--dominance, --epistasis, --qtl and --groups need --genotypes alone.")
        if self.groups and self.model:
            raise ModelError("--model has its own GBLUP terms, so it takes no --groups.")
        if self.pedigree and self.kinship:
            raise ModelError("Give either --pedigree or --kinship.")
        if methods == [gs.IBCF]:
            modelling = (
                "model",
                "by",
                "residual",
                "fixed",
                "random",
                "field",
                "weights",
                "censored",
            )
            if given := [f"--{name}" for name in modelling if getattr(self, name)]:
                raise ModelError(f"IBCF has no model to take {', '.join(given)}.")
            if has_source:
                tell("IBCF uses no genotypes or kinship, so they were not read.")
        for method in set(methods) - {gs.IBCF}:
            if (self.genotypes and self.kinship) or (self.by and not has_source):
                raise ModelError("Give either --genotypes or --kinship.")
            if self.model and (method is not gs.GBLUP or self.by):
                raise ModelError(
                    "--model has its own GBLUP terms. For others, leave it out and use --by env."
                )
            if method is not gs.GBLUP and not (
                has_markers or (has_source and method in (gs.CBLUP, gs.RKHS))
            ):
                raise ModelError(
                    f"{method.__name__} needs markers: give --genotypes alone, or use GBLUP."
                )

    @cached_property
    def _records(self) -> Any:
        from bayesgs.cli.inputs import in_order, select

        options: Any = {
            name: getattr(self, name)
            for name in ("line", "decimal", "missing", "sheet", "encoding")
        }
        if self.wide:
            options["wide"] = [name.strip() for given in self.trait for name in given.split(",")]
        records = select(gs.read_phenotypes(self.phenotypes, **options), self.where or [])
        return in_order(records, self.trait[0], self.classes) if self.classes else records

    @cached_property
    def _source(self) -> Any:
        if self.kinship is not None:
            return self.read_kinship()
        genotypes = self.read_genotypes(self.map, maf=self.maf, call_rate=self.call_rate)
        if self.pedigree is None:
            return genotypes
        ploidy = self.ploidy or max(genotypes.ploidy if genotypes else 2, 2)
        pedigree = gs.read_pedigree(self.pedigree, ploidy=ploidy, encoding=self.encoding)
        lines = list(self._records[self._records.attrs["line"]].dropna())
        lines += list(pedigree.lines) if len(pedigree.lines) <= _WHOLE_PEDIGREE else []
        return gs.single_step(pedigree, genotypes, lines) if genotypes else pedigree.kinship(lines)

    def _further_terms(self) -> list[Any]:
        kinds = {gs.Dominance: self.dominance, gs.Epistasis: self.epistasis}
        terms: list[Any] = [kind(self._source) for kind, wanted in kinds.items() if wanted]
        return terms + ([gs.KnownQTL(self._source, self.qtl.split(","))] if self.qtl else [])

    def build(self, method: Any) -> Any:
        """Return the model that has this method, or IBCF."""
        from bayesgs.cli import inputs, terms
        from bayesgs.data.labels import match_column

        records, encoding = self._records, self.encoding
        response = inputs.responses(records, self.trait, self.model == "multitrait")
        line, env = records.attrs["line"], self.env
        genetic = None if self.genotypes or self.kinship or self.pedigree or self.model else line
        random = [terms.random_term(text, encoding, genetic) for text in self.random or []]
        crossings = [terms.structures(text, encoding) for text in self.by or []]
        factors = terms.crossed_columns([*crossings, *(t.by for t in random if t.role != "other")])
        if env is None and factors and match_column(records.columns, "env") is None:
            env = factors[0]
        if method is gs.IBCF:
            return gs.IBCF(records, response, env or "env", self.similarity, line)
        if genetic and all(term.role == "other" for term in random):
            raise ModelError(f"Give either --genotypes or --kinship, or --random {line}.")

        fixed: list[Any] = [gs.Fixed(formula) for formula in self.fixed or []]
        fixed += [terms.field_term(self.field)] if self.field else []
        options: dict[str, Any] = {"line": line, "env": env, "priors": self.priors}
        options |= {"weights": self.weights, "ungenotyped": self.ungenotyped}
        options |= {"family": self.family, "censored": self.censored and self.censored.split(",")}
        fixed += self._further_terms()
        if self.residual is not None:
            options["residual"] = gs.Residual(by=terms.structures(self.residual, encoding))
        if self.model is not None:
            recipe: Any = gs.gxe_model if self.model == "gxe" else gs.multitrait_model
            return recipe(records, response, self._source, terms=fixed + random, **options)
        means = terms.environment_means(records, env, random)
        genomic = terms.genomic_terms(
            method, self._source, crossings, inputs.groups(self.groups, encoding)
        )
        return gs.Model(records, response, means + fixed + genomic + random, **options)
