"""What own priors and own terms cost: python benchmarks/workbench.py [priors] [custom] [checks]

See docs/performance.md.
"""

import tempfile
import time
import warnings

import pymc as pm

import bayesgs as gs
from against_bglr import SEEDS, ess_per_second, median, run_sections, show
from data import real, wheat


def timed(terms, records, response, **options):
    start = time.perf_counter()
    fit = gs.Model(records, response, terms).fit(cores=1, progress=False, **options)
    return fit, time.perf_counter() - start


def own_priors():
    genotypes, records = wheat()
    priors = {
        "BayesC": {"sd": pm.HalfCauchy.dist(1), "pi": pm.LogitNormal.dist(-1, 1.5)},
        "GBLUP": {"sd": pm.Uniform.dist(0, 2)},
    }
    show("Method", "Preset, ESS/s", "Own priors, ESS/s", "Ratio")
    for method, own in priors.items():
        terms = [[getattr(gs, method)(genotypes, **options)] for options in ({}, own)]
        timed(terms[0], records, "y", seed=0)  # compile, or load the cache
        preset, changed = (
            median([ess_per_second(*timed(each, records, "y", draws=5000, seed=s)) for s in SEEDS])
            for each in terms
        )
        show(method, f"{preset:,.0f}", f"{changed:,.0f}", f"{changed / preset:.2f}")


def cages(records):
    scale = pm.HalfNormal("cage_scale", 0.05)
    return scale * pm.StudentT("cage_t", 4, dims="cage")[records["cage"].cat.codes.to_numpy()]


def custom(plain_iterations=10):
    """Plain PyMC is too slow to converge, so every one of its draws is counted as effective."""
    genotypes, records = real("mice")
    terms = [gs.Fixed("GENDER"), gs.BayesB(genotypes), gs.Custom("cage", cages, factors="cage")]
    fit, seconds = timed(terms, records, "Obesity.BMI", seed=1)
    ours = fit.check().table["ess_bulk"].min() / seconds
    print(f"{fit.verdict}\n{seconds:.0f} s, {ours:.2f} ESS/s", flush=True)
    stamps = []

    def stamp(**_):
        stamps.append(time.perf_counter())
        if len(stamps) > plain_iterations or stamps[-1] - stamps[0] > 60:
            raise KeyboardInterrupt

    options = {"chains": 1, "progressbar": False, "compute_convergence_checks": False}
    pm.sample(tune=0, model=fit.model.to_pymc(), callback=stamp, random_seed=1, **options)
    plain = (len(stamps) - 1) / (stamps[-1] - stamps[0])
    print(f"pm.sample: {plain:.4f} draws/s, so the ratio is at least {ours / plain:,.0f}×")


def checks():
    genotypes, records = wheat()
    show("Method", "Prior predictive, s", "Sensitivity", "Replicates", "LOO", "Report", "Worst k")
    for method in ("GBLUP", "BayesB"):
        fit, _ = timed([getattr(gs, method)(genotypes)], records, "y", seed=1)
        cells = []
        with tempfile.TemporaryDirectory() as folder:
            jobs = fit.model.prior_predictive, fit.sensitivity, fit.posterior_predictive, fit.loo
            for job in (*jobs, lambda fit=fit, folder=folder: fit.report(f"{folder}/r.html")):
                start = time.perf_counter()
                cells.append((job(), f"{time.perf_counter() - start:.2f}"))
        show(method, *(seconds for _, seconds in cells), f"{cells[3][0].pareto_k.max():.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gs.BayesGSWarning)
    run_sections({"priors": own_priors, "custom": custom, "checks": checks})
