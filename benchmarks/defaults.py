"""What default fits do: python benchmarks/defaults.py [census] [regimes] [noise] [units]

See docs/performance.md.
"""

import _thread
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pandas as pd

import bayesgs as gs
from against_bglr import run_sections, show
from data import FOLDER, METHODS, hide, network, wheat

PATIENCE = 120
"""Seconds after which a fit is interrupted, and counts as not converged."""
EVERY = ["GBLUP", "BayesA", "BayesB", "BayesC", "BLASSO", "BayesR", "Horseshoe"]
_NO_TRAITS = r"line|env|loc|fold|weight|family|set|block|cage|Litter|CageDensity|.*(Date|Age).*"


def timed(*arguments, **options):
    """Return the seconds, and whether the fit converged. Say why it did not."""
    start, timer = time.perf_counter(), threading.Timer(PATIENCE, _thread.interrupt_main)
    timer.start()
    try:
        fit = gs.Model(*arguments, **options).fit(seed=1, progress=False)
    except KeyboardInterrupt:
        return PATIENCE, False
    finally:
        timer.cancel()
    if not fit.converged:
        print(fit.model.equation, fit.verdict, file=sys.stderr, flush=True)
    return time.perf_counter() - start, fit.converged


def _sets():
    """Yield a name, the genotypes or kinship, the records, other terms and the model's options."""
    for folder in sorted(FOLDER.iterdir()):
        if (folder / "phenotypes.csv").exists() and folder.name != "potato_pedigree":
            source, records = network(folder.name)
            others = [gs.Fixed("GENDER"), gs.Random("cage")] if folder.name == "mice" else []
            yield folder.name, source, records, others, {"weights": records.get("weight")}
    records = gs.read_phenotypes(FOLDER / "potato_pedigree" / "phenotypes.csv")
    pedigree = gs.read_pedigree(FOLDER / "potato_pedigree" / "pedigree.csv", ploidy=4)
    yield "potato_pedigree", pedigree.kinship(records.line), records, [], {}


def census():
    """GBLUP on every trait; BayesC on the first three, and the other methods on the first."""
    show("Data", "Traits", "Fits", "Converged", "Median, s", "Longest, s", "Its model")
    show(*["---"] * 7)
    for name, source, records, others, options in _sets():
        numbers = records.select_dtypes("number").columns
        traits, fits = numbers[~numbers.str.fullmatch(_NO_TRAITS)], {}
        for number, trait in enumerate(traits):
            own = records.dropna(subset=trait)
            means = [gs.Fixed("env")] if "env" in own and own.env.nunique() > 1 else []
            methods = EVERY if number == 0 else ["GBLUP", "BayesC"][: 1 + (number < 3)]
            for method in methods if isinstance(source, gs.Genotypes) else ["GBLUP"]:
                terms = [*means, *others, getattr(gs, method)(source)]
                fits[f"{method}, {trait}"] = timed(records, trait, terms, **options)
                print(name, trait, method, fits[f"{method}, {trait}"], file=sys.stderr, flush=True)
        table = pd.DataFrame(fits, ["seconds", "converged"]).T.astype(float)
        counts = len(traits), len(table), int(table.converged.sum())
        seconds = (f"{x:.1f}" for x in (table.seconds.median(), table.seconds.max()))
        show(name, *map(str, counts), *seconds, table.seconds.idxmax())


REGIMES = {
    "10,000 lines × 300 markers": {"lines": 10_000, "markers": 300},
    "200 lines × 20,000 markers": {"lines": 200, "markers": 20_000},
    "Linkage of 0.99": {"linkage": 0.99},
    "h2 of 0.02": {"h2": 0.02},
    "h2 of 0.98": {"h2": 0.98},
    "Three QTL, linkage of 0.9": {"qtl": 3, "linkage": 0.9},
    "8 environments, 80% empty, G×E": {"environments": 8},
}


def regimes():
    """Unless its name says otherwise, each has 500 lines, 2,000 markers and an h2 of 0.5."""
    show("Seconds", *EVERY)
    show(*["---"] * (1 + len(EVERY)))
    for label, options in REGIMES.items():
        made = gs.simulate(**{"lines": 500, "markers": 2000, "seed": 8} | options)
        records, others, cells = made.phenotypes, [], []
        if "env" in records:
            records = hide(records, ["y"], 0.8, 8)
            others = [gs.Fixed("env"), gs.GBLUP(made.genotypes, by="env")]
        for method in EVERY:
            terms = [*others, getattr(gs, method)(made.genotypes)]
            seconds, converged = timed(records, "y", terms)
            cells.append(f"{seconds:.1f}" + ", not converged" * (not converged))
        show(label, *cells)


def fit_on(method, genotypes, records, priors="weak"):
    model = gs.Model(records, "y", [getattr(gs, method)(genotypes)], priors=priors)
    return model.fit(seed=1, progress=False)


def noise():
    genotypes, records = wheat()
    traits = np.random.default_rng(2027).standard_normal((10, len(records)))
    for method, priors in [*((method, "weak") for method in METHODS), ("GBLUP", "bglr")]:
        fits = (fit_on(method, genotypes, records.assign(y=y), priors) for y in traits)
        h2, converged = np.mean(
            [(x.heritability()["mean"].item(), x.converged) for x in fits], axis=0
        )
        print(f"{method}, {priors}: mean h2 of noise {h2:.3f}; {converged:.0%} converged")


def units():
    genotypes, records = wheat()
    recoded = gs.Genotypes(2 * genotypes.to_frame() - 1)
    for method in METHODS:
        plain = fit_on(method, genotypes, records)
        values, h2 = plain.breeding_values(), plain.heritability()["mean"].item()
        for label, unit, fit in (
            (
                "response × 1,000",
                1000,
                fit_on(method, genotypes, records.assign(y=1000 * records.y)),
            ),
            ("markers as −1/1", 1, fit_on(method, recoded, records)),
        ):
            shift = (
                ((fit.breeding_values()["mean"] / unit - values["mean"]) / values["sd"]).abs().max()
            )
            change = abs(fit.heritability()["mean"].item() - h2)
            print(
                f"{method}, {label}: h2 moves {change:.1g}, breeding values {shift:.1g} SD at most"
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", gs.BayesGSWarning)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    run_sections({"census": census, "regimes": regimes, "noise": noise, "units": units})
