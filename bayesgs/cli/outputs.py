"""A fit's tables, as files."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesgs.cli.folder import save

if TYPE_CHECKING:
    from bayesgs.fit import Fit
    from bayesgs.ibcf import IBCFFit

FILES = (
    "breeding_values.csv",
    "breeding_values_by_env.csv",
    "predictions.csv",
    "marker_effects.csv",
    "heritability.csv",
    "heritability_by_env.csv",
    "heritability_entry_mean.csv",
    "variance_shares.csv",
    "genetic_correlations.csv",
    "genetic_correlations_by_env.csv",
    "similarities.csv",
    "selection.csv",
    "selection_profile.csv",
    "parameters.csv",
    "effects.csv",
    "ungenotyped.csv",
    "model.txt",
    "report.html",
    "filtered.csv",
    "fit.nc",
    "ranking.csv",
    "windows.csv",
    "weights.csv",
)
_TOP_LINES = 5
_SAVED_VECTORS = 1000


def write(fit: "Fit", folder: Path, report: bool, choices: Any) -> str:
    """Write the results, and return a short summary of them."""
    model, breeding_values = fit.model, ranked(fit.breeding_values())
    tables = {
        "breeding_values.csv": breeding_values,
        "predictions.csv": fit.predict(),
        "heritability.csv": fit.heritability(),
        "variance_shares.csv": fit.variance_shares(),
        "parameters.csv": fit.summary(),
    }
    if len(model.environments) > 1:
        tables["heritability_entry_mean.csv"] = fit.heritability("entry_mean")
        if model.env in model.factors:
            tables["breeding_values_by_env.csv"] = ranked(fit.breeding_values(by="env"))
            tables["heritability_by_env.csv"] = fit.heritability(by="env")
            tables["genetic_correlations_by_env.csv"] = fit.genetic_correlations("env")
    if len(model.traits) > 1:
        tables["genetic_correlations.csv"] = fit.genetic_correlations("trait")
    tables = {name: table for name, table in tables.items() if table["mean"].notna().any()}
    if len(fit.marker_terms) == 1:
        tables["marker_effects.csv"] = fit.marker_effects()
    elif effects := {name: fit.marker_effects(name) for name in fit.marker_terms}:
        tables["marker_effects.csv"] = pd.concat(effects, names=["term"])
    others = {term.name for term in model.terms if not term.coverage()}
    if effects := {name: _levels(fit.effects(name)) for name in fit.effect_terms if name in others}:
        tables["effects.csv"] = pd.concat(effects, names=["term"])
    if chosen := model.selections:
        tables["selection.csv"] = pd.concat(
            {k: x.chosen.to_frame() for k, x in chosen.items()}, names=["term"]
        )
        tables["selection_profile.csv"] = pd.concat(
            [x.profile.assign(term=k) for k, x in chosen.items()]
        )
    tables |= choices.tables(fit)
    if model.ungenotyped:
        tables["ungenotyped.csv"] = pd.DataFrame(index=pd.Index(model.ungenotyped, name="line"))

    sources = (getattr(term.source, "removed", None) for term in model.terms)
    if (removed := next((x for x in sources if x is not None), None)) is not None:
        tables["filtered.csv"] = removed
    texts: dict[str, Any] = {"fit.nc": partial(fit.save, vectors=_SAVED_VECTORS)}
    texts |= {"model.txt": f"{model}\n\n{fit.verdict}\nSeed: {fit.seed}\n"}
    if report:
        from bayesgs.display.report import report_html

        texts["report.html"] = report_html(fit)
    written = save({**tables, **texts}, folder, FILES)
    return f"{fit}\n\n{highest(breeding_values)}\n\n{written}"


def highest(breeding_values: pd.DataFrame) -> str:
    several = "trait" in breeding_values.index.names
    best = breeding_values.groupby("trait", sort=False) if several else breeding_values
    shown = best.head(_TOP_LINES).to_string(float_format="{:.4g}".format, index_names=False)
    return f"Highest breeding values:\n{shown}"


def write_stack(fit: Any, folder: Path, report: bool) -> str:
    breeding_values = ranked(fit.breeding_values())
    files = {"breeding_values.csv": breeding_values, "predictions.csv": fit.predict()}
    files |= {"weights.csv": fit.weights, "model.txt": f"{fit}\n"}
    files |= {"report.html": fit.report} if report else {}
    written = save(files, folder, FILES)
    fit.save(folder / "stack", vectors=_SAVED_VECTORS)
    return f"{fit}\n\n{highest(breeding_values)}\n\n{written}, stack"


def write_baseline(fit: "IBCFFit", folder: Path) -> str:
    similarities = fit.similarities()
    similarities.columns = _joined(similarities.columns)
    tables = {"predictions.csv": fit.predict(fit.model.cells()), "similarities.csv": similarities}
    written = save({**tables, "model.txt": f"{fit.model}\n"}, folder, FILES)
    return f"{fit.model}\n\n{written}"


def ranked(table: pd.DataFrame) -> pd.DataFrame:
    """Put the highest first within each environment and trait."""
    groups = pd.factorize(_joined(table.index.droplevel(0)))[0] if table.index.nlevels > 1 else 0
    order = table.assign(group=groups).reset_index(drop=True)
    return table.iloc[order.sort_values(["group", "mean"], ascending=[True, False]).index]


def _joined(index: pd.Index) -> pd.Index:
    return index.map(":".join) if index.nlevels > 1 else index


def _levels(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(_joined(table.index).rename("level"))
