"""What the further methods gain: python benchmarks/accuracy.py [pedigree] [sparse] [stack]

See docs/performance.md.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgs as gs
from against_bglr import run_sections, show
from data import FOLDER, real

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from alphabet_study import TRAITS, common_markers

SPARSE = ["BayesB", "BayesC", "BayesR", "Horseshoe"]


def pedigree():
    start = time.perf_counter()
    pigs = gs.read_pedigree(FOLDER / "files" / "pig_cleveland" / "pedigree.txt").kinship()
    print(f"Reading and relating {len(pigs):,} pigs: {time.perf_counter() - start:.1f} s")
    (genotypes, records), tree = real("pine"), gs.read_pedigree(FOLDER / "pine" / "pedigree.csv")
    typed = genotypes.lines.isin(pd.read_csv(FOLDER / "pine" / "genotyped_655.csv", dtype=str).line)
    genotypes = genotypes.subset(lines=np.flatnonzero(typed))
    matrices = {"A": tree.kinship(records.line), "H": gs.single_step(tree, genotypes, records.line)}
    untyped = np.flatnonzero(~records.line.isin(genotypes.lines))
    traits = records.columns[1:]
    for folds in (1, 5):
        records["fold"] = pd.Series(
            np.random.default_rng(1).permutation(len(untyped)) % folds, untyped
        )
        rows = []
        for trait in traits:
            models = {
                k: gs.REML(gs.Model(records, trait, [gs.GBLUP(x)])) for k, x in matrices.items()
            }
            cv = gs.cross_validate(models, "fold", cores=1)
            rows.append([*cv.summary().pearson, cv.differences("A").se.item()])
        a, h, error = np.mean(rows, axis=0)
        print(f"{len(untyped)} trees in {folds} folds, {len(traits)} traits: ", end="")
        print(f"A {a:.4f}, H {h:.4f}; a trait's difference has an error of {error:.4f}")


def sparse(replicates=10):
    rows = []
    for seed in range(replicates):
        made = gs.simulate(700, 3000, 0.5, 10, linkage=0.9, chromosomes=10, seed=seed)
        new, markers = made.genotypes.lines[500:], made.genotypes.markers
        for method in ["GBLUP", *SPARSE]:
            term = getattr(gs, method)(made.genotypes)
            fit = gs.Model(made.phenotypes[:500], "y", [term]).fit(seed=seed, progress=False)
            accuracy = fit.breeding_values()["mean"][new].corr(made.breeding_values["y"][new])
            row = {"method": method, "accuracy": accuracy, "converged": fit.converged}
            if method in SPARSE:
                called, qtl = (
                    fit.windows().query("wppa >= 0.9"),
                    markers.get_indexer(made.effects.index) + 1,
                )
                true = [
                    ((a <= qtl) & (qtl <= b)).any()
                    for a, b in zip(called.start, called.end, strict=True)
                ]
                row |= {"called": len(called), "true": sum(true)}
            rows.append(row)
    show("Method", "Accuracy", "Converged", "Windows called", "With a QTL")
    show(*["---"] * 5)
    for method, own in pd.DataFrame(rows).groupby("method", sort=False):
        accuracy = f"{own.accuracy.mean():.3f} ± {own.accuracy.sem():.3f}"
        counts = [f"{own[name].sum():.0f}" * (method in SPARSE) for name in ("called", "true")]
        show(method, accuracy, f"{own.converged.sum()} of {len(own)}", *counts)


def stack(repeats=3):
    """The recipe: GBLUP and RKHS by REML, and BayesR, all with their defaults."""
    show("Trait", "GBLUP", "Stack", "Difference")
    show(*["---"] * 4)
    gains = []
    for label, (name, trait, env) in TRAITS.items():
        genotypes, records = real(name)
        genotypes, records = (
            common_markers(genotypes),
            records if env is None else records[records.env == env],
        )
        models = {
            k: gs.Model(records, trait, [getattr(gs, k)(genotypes)])
            for k in ("GBLUP", "RKHS", "BayesR")
        }
        models |= {k: gs.REML(models[k]) for k in ("GBLUP", "RKHS")}
        methods = {"GBLUP": models["GBLUP"], "Stack": gs.Stack(models)}
        cv = gs.cross_validate(methods, gs.KFold(5, repeats, seed=1), progress=False)
        gap = cv.differences("GBLUP").iloc[0]
        gains.append(gap.difference)
        show(
            label,
            *(f"{x:.3f}" for x in cv.summary().pearson),
            f"{gap.difference:+.3f} ± {gap.se:.3f}",
        )
    show("Mean", "", "", f"{np.mean(gains):+.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gs.BayesGSWarning)
    run_sections({"pedigree": pedigree, "sparse": sparse, "stack": stack})
