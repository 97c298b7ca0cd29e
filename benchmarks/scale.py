"""Large files and fits: python benchmarks/scale.py [read] [fit] [growth] [bglr]

Needs 2 GB of temporary space, and for BGLR 20 GB of memory. See docs/performance.md.
"""

import multiprocessing
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgs as gs
from against_bglr import run_sections, show
from bayesgs.fast_chains import FastChains
from peer import sweep_seconds

LINES, MARKERS, BGLR_LINES = 20_000, 50_000, 10_000
_FOLDER = tempfile.TemporaryDirectory()


@cache
def simulate(lines, markers):
    """Write a bed file with 2% missing calls, and records with 500 QTL and an h2 of 0.5."""
    rng, stem = np.random.default_rng(2027), Path(_FOLDER.name, f"{lines}x{markers}")
    values, shifts = np.zeros(lines), np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
    with open(f"{stem}.bed", "wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for marker, p in enumerate(rng.uniform(0.05, 0.95, markers)):
            if marker % 50 == 0:  # a table of bytes, each as likely as its four calls
                shares = np.array([0.98 * p * p, 0.02, 1.96 * p * (1 - p), 0.98 * (1 - p) ** 2])
                table = rng.choice(256, 2**16, p=shares[shifts].prod(axis=1)).astype(np.uint8)
                means = np.array([2, 2 * p, 1, 0]) - 2 * p
            packed = table[rng.integers(2**16, size=lines // 4, dtype=np.uint16)]
            bed.write(packed.tobytes())
            if marker % (markers // 500) == 0:
                values += rng.standard_normal() * means[shifts[packed].ravel()]
    Path(f"{stem}.bim").write_text("".join(f"1 m{j} 0 {j + 1} G A\n" for j in range(markers)))
    Path(f"{stem}.fam").write_text("".join(f"F L{i} 0 0 0 -9\n" for i in range(lines)))
    y = values / values.std() + rng.standard_normal(lines)
    pd.DataFrame({"line": [f"L{i}" for i in range(lines)], "y": y}).to_csv(
        f"{stem}.csv", index=False
    )
    return stem


def gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def apart(function, *arguments):
    """Run in a new process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def model_of(stem):
    warnings.simplefilter("ignore", gs.BayesGSWarning)
    genotypes = gs.read_genotypes(f"{stem}.bed")
    return gs.Model(gs.read_phenotypes(f"{stem}.csv"), "y", [gs.BayesC(genotypes)], priors="bglr")


def _read(stem):
    start = time.perf_counter()
    gs.read_genotypes(f"{stem}.bed")
    return time.perf_counter() - start, gigabytes()


def _sweeps(stem):
    before = gigabytes()
    chains = FastChains(model_of(stem)._assembly, 2, 1, 1)
    chains.tune(16, lambda _: None)
    start = time.perf_counter()
    for _ in range(2):
        chains.pairs[0].advance(16)
    return (time.perf_counter() - start) / 64, gigabytes() - before


def _fit(stem):
    start, model = time.perf_counter(), model_of(stem)
    fit = model.fit(draws=500, tune=50, seed=1, progress=False)
    values = fit.breeding_values()
    fit.save(f"{stem}.nc")
    return time.perf_counter() - start, gigabytes(), fit.heritability()["mean"].item(), len(values)


def read():
    print("Reading: {:.1f} s, {:.2f} GB".format(*apart(_read, simulate(LINES, MARKERS))))


def fit():
    text = (
        "Reading, 4 chains of 550 sweeps and saving: {:.0f} s, {:.2f} GB; h2 {:.3f} of {:,} lines"
    )
    print(text.format(*apart(_fit, simulate(LINES, MARKERS))))


def growth():
    show("Lines", "Markers", "Sweep per chain, ms", "GB beyond the imports")
    for lines, markers in ((LINES // 10, MARKERS), (LINES, MARKERS // 10), (LINES, MARKERS)):
        seconds, size = apart(_sweeps, simulate(lines, markers))
        show(f"{lines:,}", f"{markers:,}", f"{1000 * seconds:.1f}", f"{size:.2f}")


def bglr():
    stem = simulate(BGLR_LINES, MARKERS)
    ours, genotypes = apart(_sweeps, stem)[0], gs.read_genotypes(f"{stem}.bed")
    chunks = (centred for _, centred in genotypes.centred_chunks())
    theirs = sweep_seconds("BayesC", chunks, gs.read_phenotypes(f"{stem}.csv").y)
    print(f"{BGLR_LINES:,} lines: BGLR {theirs:.3f} s, ours {ours:.4f} s, {theirs / ours:.1f}×")


if __name__ == "__main__":
    run_sections({"read": read, "fit": fit, "growth": growth, "bglr": bglr})
