"""Turn command-line options into terms. Methods and structures are found among the exports."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

import bayesgs as gs
from bayesgs.data.labels import match_column
from bayesgs.data.long_form import TRAIT
from bayesgs.errors import ModelError
from bayesgs.models.genomic import GenomicTerm
from bayesgs.models.structures import Structure

_CALL = re.compile(r"(\w+)\s*\((.*)\)")
_CROSS = re.compile(r"[:*](?![^(]*\))")  # outside brackets, where a path may hold a colon


def exported(base: type | tuple[type, ...], name: str, what: str) -> Any:
    """Return the exported class of this name, so that a new one needs no entry here."""
    names = [export for export in dir(gs) if export[0].isupper()]
    names = [export for export in names if issubclass(getattr(gs, export), base)]
    names = [export for export in names if getattr(getattr(gs, export), "is_method", True)]
    if (found := match_column(names, name)) is None:
        raise ModelError(f"There is no {what} {name!r}. Choose from {', '.join(names)}.")
    return getattr(gs, found)


class Method(NamedTuple):
    """Classes, each with whether it is fitted by REML. Several make a stack."""

    members: tuple[tuple[Any, bool], ...]

    @property
    def kinds(self) -> list[Any]:
        return [kind for kind, _ in self.members]

    @property
    def names(self) -> list[str]:
        return [kind.__name__ + "-REML" * reml for kind, reml in self.members]

    def build(self, build: Callable[[Any], Any]) -> Any:
        models = [gs.REML(build(kind)) if reml else build(kind) for kind, reml in self.members]
        return (
            gs.Stack(dict(zip(self.names, models, strict=True))) if len(models) > 1 else models[0]
        )


def method_choice(text: str, reml: bool) -> Method:
    """Read "BayesB", "GBLUP-REML" or "GBLUP+RKHS+BayesR"."""
    members = []
    for part in (part.strip() for part in text.split("+")):
        name = re.sub(r"-REML$", "", part, flags=re.IGNORECASE)
        kind = exported((GenomicTerm, gs.IBCF), name, "method")
        members.append((kind, (reml or name != part) and kind is not gs.IBCF))
    return Method(tuple(members))


def structures(text: str, encoding: str | None) -> list[Structure]:
    """Read factors such as "env" or "Unstructured(env):Diagonal(trait)"."""
    return [_structure(part.strip(), encoding) for part in _CROSS.split(text)]


def _structure(text: str, encoding: str | None) -> Structure:
    if (call := _CALL.fullmatch(text)) is None:
        return Structure(text)
    kind = exported(Structure, call[1], "structure")
    column, *given = (part.strip().strip("'\"") for part in call[2].split(",", 1))
    try:
        return kind(column, *(_argument(kind, each, encoding) for each in given))
    except TypeError:
        raise ModelError(
            f"Cannot use {text!r}. Write Diagonal(COLUMN), Unstructured(COLUMN), "
            "FactorAnalytic(COLUMN,RANK), Known(COLUMN,FILE) or Covariates(COLUMN,FILE)."
        ) from None


def _argument(kind: type, text: str, encoding: str | None) -> Any:
    text = re.sub(r"^(rank|eta|matrix|table)\s*=\s*", "", text)
    if kind is gs.Known:
        try:
            return gs.read_kinship(text, encoding=encoding)
        except gs.DataError as error:
            raise gs.DataError(
                "Known takes a square matrix, read as a kinship is; for a table of covariates use "
                f"Covariates. {error}"
            ) from None
    if kind is gs.Covariates:
        return gs.read_phenotypes(text, encoding=encoding)
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise TypeError(text)
    return int(text) if text.isdigit() else float(text)


def genomic_terms(
    method: Any, source: Any, crossings: Sequence[list[Structure]], groups: Any
) -> list[Any]:
    """Return the method's main effect, and a GBLUP term for each crossing."""
    if source is None:
        return []
    crossed = [gs.GBLUP(source, by=crossing) for crossing in crossings]
    if groups is not None:
        return [*gs.marker_groups(method, source, groups), *crossed]
    if method not in (gs.GBLUP, gs.BRR):
        return [method(source), *crossed]
    # Estimated correlations between all levels already hold what the levels have in common.
    if any(all(each.estimated for each in crossing) for crossing in crossings):
        return crossed
    between_traits = [s for by in crossings for s in by if s.correlated and _is_trait(s.column)]
    if [each for each in crossings if each == between_traits[:1]]:
        return crossed
    return [gs.GBLUP(source, by=between_traits[0]) if between_traits else method(source), *crossed]


def _is_trait(column: str) -> bool:
    return match_column([column], TRAIT) is not None


def crossed_columns(crossings: Sequence[list[Structure]]) -> list[str]:
    """Return the factors other than the trait."""
    columns = [structure.column for crossing in crossings for structure in crossing]
    return [column for column in dict.fromkeys(columns) if not _is_trait(column)]


def random_term(text: str, encoding: str | None, genetic: str | None) -> Any:
    """Read "env:block", "line by Unstructured(env)" or "Known(env,FILE)".

    A term on the column `genetic` is additive.
    """
    column, *by = re.split(r"\s+by\s+", text, maxsplit=1, flags=re.IGNORECASE)
    crossing = structures(by[0], encoding) if by else None
    if not _CALL.fullmatch(column):
        role = "additive" if genetic and match_column([genetic], column) else "other"
        return gs.Random(column, by=crossing, role=role)
    known = _structure(column, encoding)
    if not isinstance(known, gs.Known):
        raise ModelError(f"Cannot use --random {text!r}. Write it as 'COLUMN by {column}'.")
    return gs.Random(known.column, known.matrix, by=crossing)


def field_term(text: str) -> Any:
    if len(axes := [axis.strip() for axis in text.split(",")]) != 2:
        raise ModelError(f"--field takes two columns, as in row,column; got {text!r}.")
    return gs.AR1(axes[0], axes[1])


def environment_means(records: pd.DataFrame, env: str | None, random: Sequence[Any]) -> list[Any]:
    """Return a term for the environments' means, unless there is only one or they have theirs."""
    column = match_column(records.columns, env or "env")
    if column is None or records[column].nunique() < 2:
        return []
    own = [term for term in random if match_column([term.column], column)]
    if all(term.source is not None for term in own):
        # A matrix may tie the means to a few covariates, so each keeps a part of its own.
        return [gs.Random(column, name="own_mean") if own else gs.Fixed(column)]
    return []
