"""A fit as one HTML page, and models and fits as a notebook shows them."""

import base64
import os
import warnings
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import pandas as pd

from bayesgs.data.genotypes import Genotypes
from bayesgs.description import caveats
from bayesgs.display.figure import MOST_PANELS
from bayesgs.display.genome import plot_kinship
from bayesgs.display.pictures import by_trait
from bayesgs.errors import silenced
from bayesgs.files import replacing

if TYPE_CHECKING:
    from bayesgs.fit import Fit
    from bayesgs.model import Model

_MOST_ROWS, _TOP_LINES, _TOP_MARKERS = 200, 25, 10
_MOST_LINES_IN_KINSHIP, _MOST_WINDOW_TERMS = 3000, 4


class Piece(NamedTuple):
    """Part of a section: "text", "lines", "table" or "picture"."""

    kind: str
    content: Any
    caption: str = ""


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("bayesgs.display")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def _table(table: pd.DataFrame, caption: str = "", most: int = _MOST_ROWS) -> Piece:
    if len(table) > most:
        caption += f" The first {most} of {len(table):,} rows."
    flat = table[:most].dropna(axis=1, how="all").reset_index(allow_duplicates=True)
    numeric = [pd.api.types.is_float_dtype(kind) for kind in flat.dtypes]
    rows = [[_cell(cell) for cell in row] for row in flat.itertuples(index=False)]
    return Piece("table", {"header": list(flat), "numeric": numeric, "rows": rows}, caption)


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return "" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _picture(figure: Any, caption: str) -> Piece:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables spell such labels out
        return Piece("picture", base64.b64encode(figure._repr_png_()).decode(), caption)


def _genetics(fit: "Fit", drawn: bool) -> Iterator[tuple[str, list[Piece]]]:
    if fit._assembly.parts[0].section.breeding is None:
        return
    pieces = [_table(fit.heritability()), *(Piece("text", x) for x in caveats(fit._assembly))]
    if drawn and fit.is_sampled:
        pieces.append(_picture(fit.plot.heritability(), "Heritability, before and after the data"))
    yield "Heritability", pieces
    pieces = [_picture(fit.plot.breeding_values(), "Lines in order of merit")] if drawn else []
    for trait, table in by_trait(fit, fit.breeding_values()).items():
        pieces.append(_table(table.nlargest(_TOP_LINES, "mean"), f"The highest for {trait}."))
    yield "Breeding values", pieces
    pieces = []
    for between in fit.model.factors or ["trait"] * (len(fit.model.traits) > 1):
        if len(fit._assembly.traits.levels(between)) > 1:
            table = fit.genetic_correlations(between)
            if table["mean"].notna().any():
                caption = f"Genetic correlations by {between}"
                pieces += [_picture(fit.plot.genetic_correlations(between), caption)] * drawn
                pieces.append(_table(table, most=30))
    yield "Genetic correlations", pieces


def _sections(fit: "Fit") -> Iterator[tuple[str, list[Piece]]]:
    model = fit.model
    drawn = 2 * len(model.traits) <= MOST_PANELS
    yield from _genetics(fit, drawn)
    shares = [_picture(fit.plot.variance_shares(), "Shares of the variance")] if drawn else []
    table = fit.variance_shares()
    caption = f"Shares of {table['denominator'].iloc[0]}."
    table = table[["mean", "sd", "lower", "upper", "variance_mean", "definition"]]
    yield "Variance shares", [*shares, _table(table, caption)]
    for name in fit.marker_terms:
        table = fit.marker_effects(name)
        table = table.iloc[
            (-(table["mean"] / table["sd"]).abs().fillna(0)).argsort()[:_TOP_MARKERS]
        ]
        pieces = [_picture(fit.plot.markers(name), "Markers along the genome")] if drawn else []
        yield f"Markers of {name}", [*pieces, _table(table, "The clearest effects.")]
    for name in fit.window_terms[:_MOST_WINDOW_TERMS] if drawn and fit.is_sampled else ():
        table = fit.windows(name).nlargest(_TOP_MARKERS, ["wppa", "mean"])
        clearest = _table(table.drop(columns=["first", "last", "sd"]), "The clearest.")
        yield f"Windows of {name}", [_picture(fit.plot.windows(name), "Genomic windows"), clearest]
    if fit.is_sampled:
        traces = _picture(fit.plot.trace(), "The slowest scalars' chains")
        yield "Chains", [traces, _picture(fit.plot.ranks(), "Their ranks")]
        yield "Sensitivity to the priors", [Piece("lines", str(fit.sensitivity()))]
        checks = fit.posterior_predictive(200)
        pieces = [_picture(checks.plot(), "The records, and replicates of them")] if drawn else []
        yield "Fit to the records", [Piece("lines", checks.verdict), *pieces, _table(checks.table)]
    for term in model.terms:
        source = term.source if term.coverage() else None
        lines = (
            0 if source is None else len(source.lines if isinstance(source, Genotypes) else source)
        )
        if 3 <= lines <= _MOST_LINES_IN_KINSHIP:
            yield "Kinship", [_picture(plot_kinship(source), f"The kinship of {term.name}")]
            break
    yield "Parameters", [_table(fit.summary())]
    yield "Model", [Piece("lines", str(model))]


def report_html(fit: "Fit") -> str:
    with silenced():
        sections = [(heading, pieces) for heading, pieces in _sections(fit) if pieces]
    return _page(fit, fit.model.equation, fit, sections)


def stack_html(stack: Any) -> str:
    first = next(iter(stack.fits.values()))
    sections = [("Weights", [_table(stack.weights)])]
    for trait, table in by_trait(first, stack.breeding_values()).items():
        sections.append(
            (f"Breeding values for {trait}", [_table(table.nlargest(_TOP_LINES, "mean"))])
        )
    sections += [
        (name, [Piece("lines", f"{fit.model}\n\n{fit}")]) for name, fit in stack.fits.items()
    ]
    return _page(stack, " + ".join(stack.fits), first, sections)


def _filtered(model: "Model") -> Iterator[str]:
    for term in model.terms:
        if isinstance(source := term.source, Genotypes) and source.removed is not None:
            for (kind, reason), own in source.removed.groupby(["kind", "reason"]):
                yield f"Filtered out {len(own):,} {kind}s with {reason}."


def _page(fit: Any, heading: str, first: "Fit", sections: Any) -> str:
    notes = [*dict.fromkeys(_filtered(first.model)), *first.model.notes]
    given = {"notes": notes, "seed": first.seed, "version": version("bayesgs")}
    return (
        _templates()
        .get_template("report.html")
        .render(fit=fit, title=heading, sections=sections, **given)
    )


def write_report(fit: "Fit", path: str | os.PathLike[str]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(report_html(fit), encoding="utf-8")


def fit_html(fit: "Fit") -> str:
    pieces = [Piece("text", x) for x in caveats(fit._assembly)] + [_table(fit.summary(), most=30)]
    page = _templates().get_template("inline.html")
    return page.render(heading=fit.model.equation, fit=fit, pieces=pieces)


def model_html(model: "Model") -> str:
    heading, _, rest = str(model).partition("\n")
    page = _templates().get_template("inline.html")
    return page.render(heading=heading, pieces=[Piece("lines", rest)])
