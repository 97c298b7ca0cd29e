"""`bayesgs cv`."""

import functools
import io
from pathlib import Path
from typing import Any, Literal

import bayesgs as gs
from bayesgs.cli.problem import Problem
from bayesgs.errors import tell

SOME_FAILED = 3
FILES = (
    "summary.csv",
    "differences.csv",
    "folds.csv",
    "hidden_predictions.csv",
    "failures.csv",
    "accuracy.png",
    "differences.png",
)


def cv(
    *,
    problem: Problem,
    out: Path,
    method: list[str] | None = None,
    reml: bool = False,
    scheme: Literal["kfold", "sparse", "trait"] | None = None,
    leave_out: str | None = None,
    folds: int | None = None,
    share: float | None = None,
    repeats: int | None = None,
    seed: int = 0,
    cores: int | None = None,
    quiet: bool = False,
) -> int:
    """Compare methods by cross-validation on identical splits.

    Finished folds are kept in the output folder, so the same command resumes after an interruption.
    The exit status is 0 on success, 1 for bad input, and 3 if some folds failed.

    Parameters
    ----------
    out
        The folder for the tables and pictures. Those of an earlier run there are replaced.
    method
        As for fit, and by default GBLUP. Repeat it, or use commas. GBLUP-REML, and likewise for
        other Gaussian methods, estimates the variances by REML.
    reml
        Fit every method but IBCF by REML.
    scheme
        "kfold", the default, hides whole lines. "sparse" hides different lines in each
        environment. "trait" hides one trait in one environment.
    leave_out
        In place of a scheme, hide each level of this column in turn: env, a year, or your folds.
    folds
        For kfold. By default 5.
    share
        For sparse: the share of lines hidden in each environment. By default 0.2.
    repeats
        By default 1 for kfold, and 10 for sparse.
    seed
        The same seed gives the same splits and results.
    cores
        By default all.
    quiet
        Show no progress bar and no summary.
    """
    from bayesgs.cli import folder, terms

    texts = (part for given in method or ["GBLUP"] for part in given.split(","))
    wanted = [terms.method_choice(text, reml) for text in texts]
    problem.check(list(dict.fromkeys(kind for each in wanted for kind in each.kinds)))
    splitting = _scheme(scheme, leave_out, seed, folds=folds, share=share, repeats=repeats)
    folder.check_folder(out, problem.files, FILES)
    build = functools.cache(problem.build)
    models = {"+".join(each.names): each.build(build) for each in wanted}
    result = gs.cross_validate(
        models, splitting, seed=seed, cores=cores, checkpoint=out / "checkpoint", progress=not quiet
    )

    files: dict[str, Any] = {"summary.csv": result.summary(), "folds.csv": result.folds()}
    files |= {"hidden_predictions.csv": result.predictions.drop(columns="row")}
    pictures: dict[str, Any] = {"accuracy.png": result.plot}
    if len(models) > 1:
        files["differences.csv"], pictures["differences.png"] = (
            result.differences(),
            result.plot_differences,
        )
    if len(result.failures):
        files["failures.csv"] = result.failures
    for name, plot in pictures.items():
        try:
            plot().savefig(picture := io.BytesIO(), format="png", dpi=120)
        except gs.ModelError as error:
            tell(f"{name} was not drawn. {error}")
        else:
            files[name] = picture.getvalue()
    written = folder.save(files, out, FILES)
    if not quiet:
        print(f"{result}\n\n{written}")
    return SOME_FAILED if len(result.failures) else 0


def _scheme(name: str | None, column: str | None, seed: int, **options: Any) -> Any:
    given = {option: value for option, value in options.items() if value is not None}
    if column is not None and name is not None:
        raise gs.ModelError("Give either --scheme or --leave-out.")
    name = "--leave-out" if column is not None else name or "kfold"
    takes = {"kfold": ("folds", "repeats"), "sparse": ("share", "repeats")}.get(name, ())
    if strays := [f"--{option}" for option in given if option not in takes]:
        raise gs.ModelError(f"{', '.join(strays)} does not go with {name}.")
    if takes:
        kind: Any = gs.KFold if name == "kfold" else gs.SparseTesting
        return kind(**given, seed=seed)
    return gs.LeaveTraitOut() if column is None else gs.LeaveGroupOut(column)
