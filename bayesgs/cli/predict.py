"""`bayesgs predict`."""

from pathlib import Path
from typing import Any, Literal

import bayesgs as gs
from bayesgs.cli.markers import Sources
from bayesgs.errors import DataError, ModelError, silenced

FILES = ("breeding_values.csv", "breeding_values_by_env.csv", "predictions.csv")


def predict(
    fit: Path,
    *,
    out: Path,
    sources: Sources | None = None,
    rows: Path | None = None,
    interval: Literal["mean", "record"] = "mean",
    min_overlap: float = 0.8,
    quiet: bool = False,
) -> int:
    """Predict new lines, or new rows, from a saved fit.

    Parameters
    ----------
    fit
        A saved fit, or the folder that `bayesgs fit` wrote.
    out
        The folder for the tables.
    rows
        A table of rows to predict, with the columns that the model uses.
    interval
        "record" adds the residual of a new record to the rows' intervals.
    min_overlap
        The least share of the fit's markers that the genotypes must have.
    quiet
        Show no summary.
    """
    from bayesgs.cli import folder, outputs

    sources = sources or Sources()
    if not (sources.genotypes or sources.kinship or rows):
        raise ModelError("Give the new lines' --genotypes or --kinship, or some --rows.")
    if (out / "model.txt").exists():
        raise DataError(
            f"{out} holds a fit's own tables, which these would replace. Choose another."
        )
    folder.check_folder(out, [sources.genotypes, sources.kinship, rows], FILES)
    if (fit / "model.txt").exists():
        fit /= "stack" if (fit / "weights.csv").exists() else "fit.nc"
    saved, tables = gs.load(fit), {}
    new: dict[str, Any] = {"genotypes": sources.read_genotypes(), "kinship": sources.read_kinship()}
    new["min_overlap"], model = (
        min_overlap,
        next(iter(getattr(saved, "fits", {"": saved}).values())).model,
    )
    if rows is not None:
        table = gs.read_phenotypes(rows, encoding=sources.encoding)
        tables["predictions.csv"] = saved.predict(table, interval=interval, **new)
    by_line = all(getattr(term, "on", None) is None for term in model.terms)
    if (sources.genotypes or sources.kinship) and (by_line or rows is None):
        tables["breeding_values.csv"] = outputs.ranked(saved.breeding_values(**new))
        if model.env in model.factors:
            with silenced():
                by_env = saved.breeding_values(by="env", **new)
            tables["breeding_values_by_env.csv"] = outputs.ranked(by_env)
    written = folder.save(tables, out, FILES)
    if not saved.converged:
        print(f"The saved fit: {saved.verdict}\n")
    if not quiet:
        if "breeding_values.csv" in tables:
            print(f"{outputs.highest(tables['breeding_values.csv'])}\n")
        print(written)
    return 0
