"""Time every feature: python benchmarks/features.py [WORD ...]

Words choose the features whose names hold one. The peers need R with BGLR and rrBLUP; set RSCRIPT
if Rscript is not on the PATH. See docs/performance.md.
"""

import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
import pymc as pm

import bayesgs as gs
import peer
from against_bglr import show, with_one_thread
from data import METHODS
from workload import FORMATS, Workload

SIZES = [(200, 1000), (1500, 8000)]
_FIT = "fit --trait y1 --phenotypes {trial} --no-report --seed 1"
_ONE = f"{_FIT} --genotypes {{bed}}"
_MANY = _ONE.replace("{trial}", "{network}")


class Feature(NamedTuple):
    """`python` and `peer` take a workload. The peer returns its seconds."""

    python: Callable
    command: str = ""
    peer: Callable | None = None


def seconds_of(job, *arguments, **options):
    start = time.perf_counter()
    job(*arguments, **options)
    return time.perf_counter() - start


def fitted(records, response, *terms, **options):
    return gs.Model(records, response, terms, **options).fit(seed=1, progress=False)


def bglr(method):
    def seconds(w):
        x = w.genotypes.centred()
        task = peer.NAMES.get(method, method), *x.shape
        return peer.chain_seconds("bglr.R", task, y=w.trial.y1, x=x)

    return seconds


def bglr_family(kind, response):
    def seconds(w):
        n = len(w.trial)
        given = {"y": w.trial[response], "k": w.kinship, "x": np.zeros((n, 0))}
        return peer.chain_seconds("families.R", (kind, n, 0, 3.5), **given)

    return seconds


def bglr_interaction(w):
    records = w.network
    main = w.kinship.loc[records.line, records.line].to_numpy()
    kernels = [main, main * np.equal.outer(*[records.env.to_numpy()] * 2)]
    x = pd.get_dummies(records.env, drop_first=True)
    return peer.chain_seconds("bglr_trials.R", ("kernels", *x.shape), kernels, y=records.y1, x=x)


def bglr_multitrait(table):
    def seconds(w):
        y = table(w).reindex(w.kinship.index)
        return peer.chain_seconds("bglr_trials.R", ("multitrait", *y.shape), [w.kinship], y=y)

    return seconds


def rrblup(folds):
    def seconds(w):
        y = np.tile(w.trial.y1.to_numpy()[:, None], folds)
        y[np.arange(len(y))[:, None] % (5 if folds > 1 else len(y)) == np.arange(folds)] = np.nan
        return peer.predict_folds("rrBLUP", w.genotypes.centred(), y)[1]

    return seconds


def readers():
    from bed_reader import open_bed
    from cyvcf2 import VCF

    peers = {
        "bed": lambda path: open_bed(path).read(dtype="int8"),
        "vcf": lambda path: [site.gt_types.copy() for site in VCF(str(path))],
        "raw": lambda path: pd.read_csv(path, sep=r"\s+"),
        "hapmap": lambda path: pd.read_csv(path, sep="\t"),
        "table": pd.read_csv,
    }
    peers["bcf"] = peers["vcf"]
    for name in [*FORMATS, "table"]:
        yield (
            f"Read {name}",
            Feature(
                lambda w, name=name: gs.read_genotypes(w.files[name]),
                f"{_FIT} --reml --genotypes '{{{name}}}'",
                name in peers and (lambda w, name=name: seconds_of(peers[name], w.files[name])),
            ),
        )
    for name, read, theirs, command in (
        ("network", gs.read_phenotypes, pd.read_csv, f"{_MANY} --reml"),
        (
            "workbook",
            gs.read_phenotypes,
            pd.read_excel,
            _ONE.replace("trial", "workbook") + " --reml",
        ),
        ("kinship", gs.read_kinship, pd.read_csv, f"{_FIT} --reml --kinship {{kinship}}"),
        ("pedigree", gs.read_pedigree, None, f"{_FIT} --reml --pedigree {{pedigree}}"),
    ):
        yield (
            f"Read {name.replace('network', 'records')}",
            Feature(
                lambda w, given=(name, read): given[1](w.files[given[0]]),
                command,
                theirs
                and (lambda w, given=(name, theirs): seconds_of(given[1], w.files[given[0]])),
            ),
        )
    yield (
        "Kinship",
        Feature(
            lambda w: gs.kinship(w.genotypes),
            peer=lambda w: seconds_of(lambda x: x @ x.T, w.genotypes.centred()),
        ),
    )
    yield (
        "Single-step",
        Feature(
            lambda w: gs.single_step(gs.Pedigree(w.pedigree), w.frame[::2]),
            f"{_ONE} --reml --pedigree {{pedigree}}",
        ),
    )


def blocks(records):
    scale = pm.HalfNormal("block_scale", 0.5)
    return scale * pm.StudentT("block_t", 4, dims="block")[records["block"].cat.codes.to_numpy()]


def terms():
    for name in [*METHODS, "BayesR", "Horseshoe", "RKHS", "CBLUP", "SBLUP"]:
        yield (
            name,
            Feature(
                lambda w, name=name: fitted(w.trial, "y1", getattr(gs, name)(w.genotypes)),
                f"{_ONE} --method {name}",
                bglr(name) if name in METHODS else name == "RKHS" and bglr("GBLUP"),
            ),
        )
    yield (
        "GBLUP by REML",
        Feature(
            lambda w: gs.Model(w.trial, "y1", [gs.GBLUP(w.genotypes)]).fit_reml(),
            f"{_ONE} --reml",
            rrblup(1),
        ),
    )
    for name, (term, option) in {
        "Dominance": (gs.Dominance, "--dominance"),
        "Epistasis": (gs.Epistasis, "--epistasis"),
        "KnownQTL": (lambda g: gs.KnownQTL(g, ["chr1_1", "chr2_1"]), "--qtl chr1_1,chr2_1"),
        "Random": (lambda g: gs.Random("block"), "--random block"),
        "AR1": (lambda g: gs.AR1(), "--field row,column"),
        "Custom": (lambda g: gs.Custom("blocks", blocks, factors="block"), ""),
    }.items():
        yield (
            f"+ {name}",
            Feature(
                lambda w, term=term: fitted(
                    w.trial, "y1", gs.GBLUP(w.genotypes), term(w.genotypes)
                ),
                option and f"{_ONE} {option}",
            ),
        )
    for name, response, options, kind in (
        ("Binary", "sick", {"family": "binary"}, "ordinal"),
        ("Ordinal", "score", {"family": "ordinal"}, "ordinal"),
        ("Student-t", "y1", {"family": "student"}, None),
        ("Censored", "seen", {"censored": "ended"}, "censored"),
    ):
        yield (
            name,
            Feature(
                lambda w, y=response, given=options: fitted(
                    w.trial, y, gs.GBLUP(w.genotypes), **given
                ),
                _ONE.replace("y1", response) + " --{} {}".format(*next(iter(options.items()))),
                kind and bglr_family(kind, response),
            ),
        )


def structures():
    def crossed(by, main):
        def job(w):
            own = [gs.GBLUP(w.genotypes)] * main + [gs.GBLUP(w.genotypes, by=by(w))]
            return fitted(w.network, "y1", gs.Fixed("env"), *own)

        return job

    by_env = bglr_multitrait(lambda w: w.network.pivot(index="line", columns="env", values="y1"))
    for name, by, main, theirs in (
        ("env", lambda w: "env", True, bglr_interaction),
        ("Diagonal(env)", lambda w: gs.Diagonal("env"), True, None),
        ("Unstructured(env)", lambda w: gs.Unstructured("env"), False, by_env),
        ("FactorAnalytic(env,1)", lambda w: gs.FactorAnalytic("env"), False, None),
        ("Covariates(env,{climate})", lambda w: gs.Covariates("env", w.climate), True, None),
    ):
        label = name.partition("(")[0]
        yield f"By {label}", Feature(crossed(by, main), f"{_MANY} --by '{name}'", theirs)
    traits = ["y1", "y2"]
    yield (
        "Two traits, Unstructured",
        Feature(
            lambda w: fitted(w.trial, traits, gs.GBLUP(w.genotypes, by=gs.Unstructured("trait"))),
            f"{_ONE} --trait y2 --by 'Unstructured(trait)'",
            bglr_multitrait(lambda w: w.trial.set_index("line")[traits]),
        ),
    )
    yield (
        "multitrait_model",
        Feature(
            lambda w: gs.multitrait_model(w.network, traits, w.genotypes).fit(
                seed=1, progress=False
            ),
            f"{_MANY} --trait y2 --model multitrait",
        ),
    )
    yield (
        "IBCF",
        Feature(
            lambda w: gs.IBCF(w.network, traits).fit().predict(),
            _FIT.replace("{trial}", "{network}") + " --trait y2 --method IBCF",
        ),
    )


def results():
    def validated(term, wrap=lambda model: model):
        return lambda w: gs.cross_validate(
            wrap(gs.Model(w.trial, "y1", [term(w.genotypes)])), progress=False
        )

    def stacked(w):
        members = {
            k: gs.Model(w.trial, "y1", [getattr(gs, k)(w.genotypes)]) for k in ("GBLUP", "RKHS")
        }
        return gs.Stack({k: gs.REML(x) for k, x in members.items()}).fit(seed=1)

    cv = "cv --trait y1 --phenotypes {trial} --genotypes {bed}"
    yield "Five folds, REML", Feature(validated(gs.GBLUP, gs.REML), f"{cv} --reml", rrblup(5))
    yield (
        "Five folds, BayesC",
        Feature(validated(gs.BayesC), f"{cv} --method BayesC", lambda w: 4 * bglr("BayesC")(w)),
    )
    yield "Stack", Feature(stacked, f"{_ONE} --reml --method GBLUP+RKHS")
    yield "Predict rows", Feature(lambda w: w.fit.predict(), "predict {fit} --rows {trial}")
    yield (
        "Predict new lines",
        Feature(
            lambda w: w.fit.breeding_values(genotypes=w.new), "predict {fit} --genotypes {new}"
        ),
    )
    for name in (
        "breeding_values",
        "ranking",
        "windows",
        "sensitivity",
        "posterior_predictive",
        "loo",
    ):
        yield f"fit.{name}", Feature(lambda w, name=name: getattr(w.fit, name)())
    yield "fit.check", Feature(lambda w: w.fit.check(markers=True))
    yield "fit.idata", Feature(lambda w: w.fit.idata)
    yield "Save", Feature(lambda w: w.fit.save(w.folder / "again.nc"))
    yield "Load", Feature(lambda w: gs.load(w.files["fit"]))
    yield (
        "Report",
        Feature(
            lambda w: w.fit.report(w.folder / "report.html"),
            _ONE.replace(" --no-report", "") + " --method BayesC",
        ),
    )


def in_python(job, workload):
    """Run in a fork, which has the imports and kernels, but whose peak memory is its own."""

    def child(pipe):
        workload.genotypes = workload.genotypes.subset()  # without the products of earlier jobs
        before, start = psutil.Process().memory_info().rss, time.perf_counter()
        converged = getattr(job(workload), "converged", True)
        pipe.send((time.perf_counter() - start, before, converged))

    ours, theirs = multiprocessing.Pipe()
    if not (pid := os.fork()):
        try:
            child(theirs)
        finally:
            os._exit(0)
    theirs.close()
    (seconds, before, converged), peak = ours.recv(), os.wait4(pid, 0)[2].ru_maxrss * 1024
    return f"{seconds:.2f}" + "†" * (not converged), f"{max(peak - before, 0) / 1e6:,.0f}"


def as_command(command, workload):
    if not command:
        return "", ""
    words = [word.format(**workload.files) for word in shlex.split(command)]
    with tempfile.TemporaryDirectory() as out:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "bayesgs", *words, "--quiet", "--out", out],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    if process.returncode not in (0, 3):
        raise RuntimeError(f"bayesgs {shlex.join(words)} failed.")
    return f"{time.perf_counter() - start:.1f}" + "†" * (
        process.returncode == 3
    ), f"{peak / 1e6:,.0f}"


def main(words):
    features = dict(x for group in (readers, terms, structures, results) for x in group())
    features = {k: x for k, x in features.items() if not words or any(word in k for word in words)}
    with tempfile.TemporaryDirectory() as folder:
        tiny, *workloads = (Workload(*size, folder) for size in [(100, 120), *SIZES])
        columns = ["Python, s", "MB", "Command, s", "MB", "Peer, s"]
        show(
            "Feature",
            *(f"Small: {x}" if x == columns[0] else x for x in columns),
            f"Large: {columns[0]}",
            *columns[1:],
        )
        show(*["---"] * 11)
        for name, feature in features.items():
            feature.python(tiny)  # compile, or load the cache
            cells = []
            for workload in workloads:
                cells += [
                    *in_python(feature.python, workload),
                    *as_command(feature.command, workload),
                ]
                cells.append(f"{feature.peer(workload):.2f}" if feature.peer else "")
            show(name, *cells)


if __name__ == "__main__":
    with_one_thread()
    warnings.simplefilter("ignore", gs.BayesGSWarning)
    main(sys.argv[1:])
