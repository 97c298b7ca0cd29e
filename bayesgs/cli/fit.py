"""`bayesgs fit`."""

from pathlib import Path
from typing import Any, Literal

import bayesgs as gs
from bayesgs.cli.choices import Choices
from bayesgs.cli.problem import Problem

NOT_CONVERGED, INTERRUPTED = 3, 130


def fit(
    *,
    problem: Problem,
    out: Path,
    method: str = "GBLUP",
    reml: bool = False,
    choices: Choices | None = None,
    seed: int | None = None,
    draws: int | None = None,
    tune: int | None = None,
    max_draws: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    sampler: Literal["auto", "pymc"] = "auto",
    memory_mb: float | None = None,
    checkpoint: Path | None = None,
    no_report: bool = False,
    quiet: bool = False,
) -> int:
    """Fit a model, print a summary, and write tables, a report and the fit itself.

    The exit status is 0 on success, 1 for bad input, and 3 if the chains reached their cap without
    converging.

    Parameters
    ----------
    out
        The folder for the tables. Those of an earlier fit there are replaced.
    method
        GBLUP, BRR, BayesA, BayesB, BayesC, BayesR, BLASSO, Horseshoe, RKHS, CBLUP, SBLUP, or IBCF,
        which needs no genotypes. Join several with + for a stack.
    reml
        Estimate the variances of a Gaussian model by REML, and do not sample.
    seed
        The same seed gives the same results.
    draws
        Per chain. By default, as many as convergence takes.
    tune
        Warm-up iterations per chain.
    max_draws
        Where a run without --draws gives up, per chain. By default 500000.
    chains
        The number of chains.
    cores
        By default all.
    sampler
        "pymc" samples the model with plain PyMC, which is far slower.
    memory_mb
        The budget for stored draws. By default 512.
    checkpoint
        A file that keeps the draws so far. The same command then goes on from it.
    no_report
        Do not write report.html, which takes a few seconds.
    quiet
        Show no progress bar and no summary.
    """
    from bayesgs.cli import folder, outputs, terms

    chosen, choices = terms.method_choice(method, reml), choices or Choices()
    problem.check(chosen.kinds)
    folder.check_folder(out, problem.files, outputs.FILES)
    built = chosen.build(problem.build)
    choices.check(built, checkpoint)
    given = {"max_draws": max_draws, "memory_mb": memory_mb, "checkpoint": checkpoint}
    cap: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if isinstance(built, gs.Stack):
        options = {
            "draws": draws,
            "tune": tune,
            "chains": chains,
            "cores": cores,
            "sampler": sampler,
        }
        result: Any = built.fit(seed, progress=not quiet, **options, **cap)
        report = outputs.write_stack(result, out, not no_report)
    else:
        result = built.fit(draws, tune, chains, seed, cores, sampler, progress=not quiet, **cap)
        if isinstance(built, gs.IBCF):
            report = outputs.write_baseline(result, out)
        else:
            report = outputs.write(result, out, not no_report, choices)
    if not quiet or not result.converged:
        print(report)
    if getattr(result, "is_sampled", False) and result.check().interrupted:
        return INTERRUPTED
    return 0 if result.converged or draws is not None else NOT_CONVERGED
