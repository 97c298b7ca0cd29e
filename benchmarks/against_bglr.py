"""Effective samples per second beside BGLR: python benchmarks/against_bglr.py [wheat] [dense]

Needs R with BGLR; set RSCRIPT if Rscript is not on the PATH. See docs/performance.md.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

import bayesgs as gs
from data import FOLDER, METHODS, dense, wheat
from peer import run_bglr

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
SLOWING_BLAS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
SEEDS = (1, 2, 3)


def timed_fit(method, genotypes, records, priors, **options):
    start = time.perf_counter()
    model = gs.Model(records, "y", [getattr(gs, method)(genotypes)], priors=priors)
    fit = model.fit(progress=False, **options)
    return fit, time.perf_counter() - start


def ess_per_second(fit, seconds):
    ess = fit.summary()["ess_bulk"]
    return ess.filter(regex="^h2$|_variance$|_pi$").min() / seconds


def peak_megabytes(*arguments):
    tracemalloc.start()
    timed_fit(*arguments, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def command_line_seconds(method):
    folder = FOLDER / "wheat599"
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "bayesgs", "fit", "--trait=GY", "--where=env=1"]
        command += [f"--phenotypes={folder}/phenotypes.csv", f"--genotypes={folder}/markers.csv.gz"]
        start = time.perf_counter()
        subprocess.run(
            [*command, f"--method={method}", f"--out={out}", "--seed=1", "--quiet"], check=True
        )
        return time.perf_counter() - start


def median(values):
    return sorted(values)[len(values) // 2]


def show(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def on_wheat():
    genotypes, records = wheat()
    show(
        "Method",
        "BGLR ESS/s",
        "BGLR R-hat",
        "Our ESS/s",
        "Ratio",
        "BGLR chain, s",
        "Default fit, s",
        "On 2 cores, s",
        "Command, s",
        "Peak MB",
    )
    show(*["---"] * 10)
    for method in METHODS:
        given = method, genotypes, records
        timed_fit(*given, "bglr", seed=0)  # compile, or load the cache
        peer = run_bglr(method, genotypes.centred(), records.y, chains=4)
        ours = median(
            [
                ess_per_second(*timed_fit(*given, "bglr", draws=5000, seed=seed, cores=1))
                for seed in SEEDS
            ]
        )
        default = [
            median([timed_fit(*given, "weak", seed=seed, cores=cores)[1] for seed in SEEDS])
            for cores in (1, 2)
        ]
        show(
            method,
            f"{peer.ess_per_second:.3g}",
            f"{peer.r_hat:.2f}",
            f"{ours:,.0f}",
            f"{ours / peer.ess_per_second:,.0f}×",
            *(f"{x:.1f}" for x in (peer.seconds_per_chain, *default, command_line_seconds(method))),
            f"{peak_megabytes(*given, 'weak'):.0f}",
        )


def on_dense():
    given = "BayesC", *dense()
    timed_fit("BayesC", *dense(30, 600), "bglr", seed=0)
    fit, seconds = timed_fit(*given, "bglr", seed=1, cores=1)
    ours = ess_per_second(fit, seconds)
    print(f"\nBayesC, 700 × 50,000: {ours:.3g} ESS/s in {seconds:.0f} s. {fit.check()}", flush=True)
    peer = run_bglr("BayesC", given[1].centred(), given[2].y, chains=2)
    print(
        f"BGLR: {peer.ess_per_second:.3g} ESS/s, R-hat {peer.r_hat:.2f}, "
        f"{peer.seconds_per_chain:.0f} s a chain. Ratio {ours / peer.ess_per_second:,.0f}×"
    )


def with_one_thread():
    wanted = {k: v for k, v in os.environ.items() if k not in SLOWING_BLAS} | ONE_THREAD
    if wanted != dict(os.environ):  # BLAS reads these when it loads, for us as for R
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=wanted).returncode)


def run_sections(sections):
    with_one_thread()
    for name in sys.argv[1:] or sections:
        sections[name]()


if __name__ == "__main__":
    run_sections({"wheat": on_wheat, "dense": on_dense})
