"""Cross-validation beside BGLR and rrBLUP: python benchmarks/validation.py

Needs R with both; set RSCRIPT if Rscript is not on the PATH. See docs/performance.md.
"""

import time

import numpy as np

import bayesgs as gs
from against_bglr import run_sections, show
from data import METHODS, wheat
from peer import predict_folds

SCHEME = gs.KFold(5, repeats=100, seed=1)
PEER_FOLDS = {"REML": 100, "GBLUP": 100}  # and else 20


def timed(model, cores):
    start = time.perf_counter()
    result = gs.cross_validate(model, SCHEME, cores=cores, progress=False)
    return result, time.perf_counter() - start


def on_wheat():
    genotypes, records = wheat()
    show("Method", "Peer, s", "Ours, s", "Ratio", "Two cores", "Peer's accuracy", "Ours")
    show(*["---"] * 7)
    for method in ["REML", *METHODS]:
        peer_method = "rrBLUP" if method in ("REML", "GBLUP") else method
        term = getattr(gs, "GBLUP" if method == "REML" else method)(genotypes)
        model = gs.Model(records, "y", [term], priors="bglr")
        model = gs.REML(model) if method == "REML" else model
        gs.cross_validate(model, progress=False)  # compile, or load the cache
        result, seconds = timed(model, cores=1)
        gain = f"{seconds / timed(model, cores=2)[1]:.2f}×"

        folds = [own for _, own in result.predictions.groupby(["repeat", "fold"])][
            : PEER_FOLDS.get(method, 20)
        ]
        hidden = np.column_stack([records.index.isin(own.row) for own in folds])
        y = records.y.to_numpy()
        predicted, peer_seconds = predict_folds(
            peer_method, genotypes.centred(), np.where(hidden, np.nan, y[:, None])
        )
        theirs = np.mean(
            [
                np.corrcoef(y[at], own[at])[0, 1]
                for at, own in zip(hidden.T, predicted.T, strict=True)
            ]
        )
        ours = np.mean([own.observed.corr(own.predicted) for own in folds])
        peer_seconds *= SCHEME.folds * SCHEME.repeats / len(folds)
        speeds = f"{peer_seconds:,.0f}", f"{seconds:.1f}", f"{peer_seconds / seconds:.1f}×", gain
        show(method, *speeds, f"{theirs:.4f}", f"{ours:.4f}")


if __name__ == "__main__":
    run_sections({"wheat": on_wheat})
