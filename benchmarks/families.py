"""Classes, censoring and RKHS beside BGLR: python benchmarks/families.py

Needs R with BGLR; set RSCRIPT if Rscript is not on the PATH. See docs/performance.md.
"""

import time
import warnings

import numpy as np
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats

import bayesgs as gs
from against_bglr import run_sections, show
from data import network, real, wheat
from peer import run_bglr_family

SCALE = 3.5


def cases():
    """Yield a label, the term's source, its kernel, the records, and Model's options."""
    genotypes, rice = real("rice_44k_subset")
    rice, g = rice[["line", "BR"]].dropna(), gs.kinship(genotypes) / 2
    yield "Rice blast, 10 classes", g, g, rice.assign(y=rice.BR), {"family": "ordinal"}
    yield "Rice blast, over 5 or not", g, g, rice.assign(y=1 * (rice.BR > 5)), {"family": "binary"}
    g, toy = network("wheat_eyt_ordinal_toy")
    yield "Wheat heading, 3 classes", g, g, toy.assign(y=toy.DTHD), {"family": "ordinal"}
    yield "Wheat height, 2 classes", g, g, toy.assign(y=toy.Height), {"family": "binary"}
    genotypes, records = wheat()
    records, g = records.drop(columns="env"), gs.kinship(genotypes)
    limit = records.y.quantile(0.7)
    censored = records.assign(y=records.y.clip(upper=limit), ended=records.y >= limit)
    yield "Wheat yield, 30% censored", g, g, censored, {"censored": "ended"}
    yield "Wheat yield, RKHS", genotypes, gs.kinship(genotypes, "gaussian"), records, {}


def ours(source, kernel, records, options):
    start, own = (
        time.perf_counter(),
        kernel.loc[records.line.unique(), records.line.unique()].to_numpy(),
    )
    prior = pm.InverseGamma.dist(2.5, SCALE / 2 * (own.diagonal().mean() - own.mean()))
    given = {"variance": prior, "name": "g"}
    terms = [
        gs.GBLUP(source, **given) if source is kernel else gs.RKHS(source, bandwidth=1, **given)
    ]
    terms += [gs.Fixed("env")] * ("env" in records)
    if "family" not in options:
        options = options | {"residual": gs.Residual(variance=pm.InverseGamma.dist(2.5, SCALE / 2))}
    fit = gs.Model(records, "y", terms, priors="bglr", **options).fit(
        5000, seed=1, cores=1, progress=False
    )
    return fit, time.perf_counter() - start


def beside_bglr():
    warnings.simplefilter("ignore", gs.BayesGSWarning)
    show(
        "Data",
        "BGLR ESS/s",
        "BGLR R-hat",
        "Our ESS/s",
        "Ratio",
        "BGLR's variance",
        "Ours",
        "z",
        "r",
    )
    show(*["---"] * 9)
    for label, source, kernel, records, options in cases():
        ours(source, kernel, records, options)  # compile, or load the cache
        fit, seconds = ours(source, kernel, records, options)
        rate = fit.summary()["ess_bulk"].filter(regex="^h2$|_variance$|^threshold").min() / seconds
        fixed = pd.get_dummies(records.get("env", records.y * 0), drop_first=True).to_numpy(float)
        kind = "ordinal" if "family" in options else "censored" if options else "gaussian"
        between = kernel.loc[records.line, records.line].to_numpy()
        peer, variances, values = run_bglr_family(kind, records.y, fixed, between, SCALE)
        both = np.log(variances), np.log(fit.idata["posterior"]["g_coefficient"].values)
        z = (both[1].mean() - both[0].mean()) / np.hypot(*map(array_stats.mcse, both))
        r = np.corrcoef(values, fit.effects("g")["mean"][records.line])[0, 1]
        speeds = (
            f"{peer.ess_per_second:.3g}",
            f"{peer.r_hat:.2f}",
            f"{rate:,.0f}",
            f"{rate / peer.ess_per_second:,.0f}×",
        )
        show(label, *speeds, *(f"{np.exp(x.mean()):.3f}" for x in both), f"{z:.1f}", f"{r:.4f}")


if __name__ == "__main__":
    run_sections({"bglr": beside_bglr})
