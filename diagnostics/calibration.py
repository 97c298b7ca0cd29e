"""Simulation-based calibration: python diagnostics/calibration.py [REPLICATES [STUDY ...]]

Prints a table, and draws calibration.png beside this file if all studies ran. See README.md.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bayesgs as gs
from bayesgs.display.figure import GREY, INK, panels, title

TERMS = ["BRR", "BayesA", "BayesB", "BayesC", "BLASSO", "GBLUP", "CBLUP", "SBLUP", "Random"]
TERMS += ["dense BayesC", "BayesR", "Horseshoe", "RKHS"]
TRIALS = ["interaction", "unstructured", "factor-analytic", "traits"]
SELECTED = ["CBLUP after selection", "SBLUP after selection"]
SEED = 20270102
_LINES, _ENVIRONMENTS = 24, [*"abcd"]


def term_model(kind, data=None):
    """Return a model with blocks and weights. Without data, CBLUP and SBLUP have no choice."""
    rng, method = np.random.default_rng(SEED), kind.removeprefix("dense ").split()[0]
    lines, markers = (20, 400) if kind.startswith("dense") else (30, 40)
    dosages = pd.DataFrame(rng.binomial(2, 0.4, (lines, markers)))
    options = {"sd": pm.HalfNormal.dist(1), "name": "term"}
    if method == "RKHS":
        options["bandwidth"] = 1
    if method in ("BayesB", "BayesC", "Horseshoe"):
        options["pi"] = pm.Beta.dist(2, 2)
    if method == "CBLUP" and data is None:
        options["groups"] = 10
    if method == "SBLUP" and data is None:
        dosages, options["bins"], options["markers"] = dosages.iloc[:, ::4], 1, 10
    if data is None:
        rows = 3 * lines // 2
        data = pd.DataFrame({"line": np.arange(rows) % (lines - 3)})
        data["env"], data["block"] = rng.choice(["a", "b"], rows), rng.integers(4, size=rows)
        data["weight"], data["y"] = rng.uniform(0.5, 2, rows), rng.standard_normal(rows)
        # The last line is then one without records, whatever the term.
        data = pd.concat([data, data[:1].assign(line=lines - 1, y=np.nan)], ignore_index=True)
    if method == "Random":
        term = gs.Random("line", role="additive", **options)
    else:
        term = getattr(gs, method)(gs.Genotypes(dosages), **options)
    terms = [gs.Fixed("env"), term, gs.Random("env:block", sd=pm.HalfNormal.dist(0.5))]
    residual = gs.Residual(variance=pm.InverseGamma.dist(4, 3))
    return gs.Model(data, "y", terms, weights="weight", residual=residual)


def trial_model(kind):
    rng = np.random.default_rng(SEED)
    kinship = gs.kinship(pd.DataFrame(rng.binomial(2, 0.4, (_LINES, 40))))
    kept = 0.35 if kind == "factor-analytic" else 0.75
    env, line = np.nonzero(rng.random((len(_ENVIRONMENTS), _LINES - 2)) < kept)
    if kind in ("interaction", "traits"):
        plots = np.where(line == 0, 5, rng.integers(1, 3, len(line)))
        env, line = np.repeat(env, plots), np.repeat(line, plots)
    data = pd.DataFrame({"line": line, "env": np.array(_ENVIRONMENTS)[env]})
    data["block"] = rng.integers(3, size=len(data))
    data["weight"] = 1.0 if kind == "unstructured" else rng.uniform(0.5, 2, len(data))
    data[["y", "z"]] = rng.standard_normal((len(data), 2))
    if kind == "traits":
        data[["y", "z"]] = data[["y", "z"]].mask(rng.random((len(data), 2)) < 0.15)

    def genomic(name, *by):
        return gs.GBLUP(kinship, by=by, sd=pm.HalfNormal.dist(1), name=name)

    blocks = gs.Random("env:block", sd=pm.HalfNormal.dist(0.5))
    env, trait, by_env = gs.Unstructured("env"), gs.Unstructured("trait"), gs.Diagonal("env")
    terms, by = {
        "interaction": ([genomic("g"), genomic("gxe", "env"), blocks], by_env),
        "unstructured": ([genomic("g", env)], env),
        "factor-analytic": ([genomic("g", gs.FactorAnalytic("env", 2))], by_env),
        "traits": ([genomic("g", trait), genomic("gxe", "env")], trait),
    }[kind]
    response = ["y", "z"] if kind == "traits" else "y"
    options = {
        "weights": "weight",
        "residual": gs.Residual(by=by, variance=pm.InverseGamma.dist(4, 3)),
    }
    return gs.Model(data, response, [gs.Fixed("env"), *terms], **options)


def study(kind, replicates, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gs.BayesGSWarning)
        model = (trial_model if kind in TRIALS else term_model)(kind)
    if kind in SELECTED:
        options["fitted"] = lambda data: term_model(kind, data)
    if kind in TRIALS:
        options = {"draws": 1000, "chains": 2} | options
    seed = SEED + sum(kind.encode())
    return gs.testing.calibrate(model, replicates, seed, **options)


def draw(axes, kind, ranks, band):
    """Draw how far each quantity's ranks are from uniform, with h2 darkest."""
    grid = np.linspace(0, 1, 101)
    axes.axhspan(-band, band, color="0.93")
    for name, own in ranks.items():
        gap = (own.to_numpy()[:, None] <= grid).mean(axis=0) - grid
        style = {"color": INK, "zorder": 3} if name.startswith("h2") else {"color": GREY}
        axes.plot(grid, gap, linewidth=0.8, **style)
    title(axes, kind)


def main(replicates, kinds):
    print("| Study | Quantities | Converged | Largest distance / band | Coverage: h2 | ", end="")
    print("first line | last line | Coverage band | Inside |\n" + "|---" * 9 + "|")
    figure, grid = panels(len(kinds), 4, 2.5, 1.7, sharex=True, sharey=True)
    figure.supxlabel("Rank of the truth", fontsize="medium")
    figure.supylabel("Share of replicates below it, less the rank", fontsize="medium")
    for axes, kind in zip(grid, kinds, strict=True):
        result = study(kind, replicates)
        table = result.summary(studies=len(TERMS + TRIALS))
        distance = (table[["shift", "width"]].max(axis=1) / table.band).max()
        shown = [table.coverage.filter(regex=x).mean() for x in ("^h2", "first br", "last br")]
        cells = [
            kind,
            str(len(table)),
            f"{result.converged.mean():.1%}" * (kind not in TRIALS),
            f"{distance:.2f}",
        ]
        cells += [f"{share:.1%}" for share in shown]
        cells += [f"{table.lowest.iloc[0]:.1%} to {table.highest.iloc[0]:.1%}"]
        cells += ["yes" if table.inside.all() else "no: " + ", ".join(table.index[~table.inside])]
        print("| " + " | ".join(cells) + " |", flush=True)
        draw(axes, kind, result.ranks, table.band.iloc[0])
    return figure


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    picture = main(count, sys.argv[2:] or TERMS + TRIALS + SELECTED)
    if not sys.argv[2:]:
        picture.savefig(Path(__file__).with_suffix(".png"), dpi=90)
