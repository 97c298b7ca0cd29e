"""Small simulated trials."""

import numpy as np
import pandas as pd
import pymc as pm

import bayesgs as gs

METHODS = ["BRR", "BayesA", "BayesB", "BayesC", "BLASSO", "GBLUP"]


def markers(lines=40, count=60, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    dosages = rng.binomial(2, rng.uniform(0.25, 0.75, count), (lines, count)).astype(float)
    dosages[:2] = [[0], [2]]  # so that every marker varies
    dosages[2:][rng.random((lines - 2, count)) < missing] = np.nan
    return pd.DataFrame(dosages, [f"L{i}" for i in range(lines)], [f"m{j}" for j in range(count)])


def centred(frame):
    return (frame - frame.mean()).fillna(0)


def records(frame, rows=70, unphenotyped=4, seed=1, noise=1.0):
    """Repeated, weighted records in two environments, with blocks, a covariate and a large QTL."""
    rng = np.random.default_rng(seed)
    grown = frame.index[: len(frame) - unphenotyped]
    effects = rng.normal(0, 0.7 / np.sqrt(frame.shape[1]), frame.shape[1])
    effects[0] += 0.9
    data = pd.DataFrame(
        {
            "line": np.resize(rng.permutation(grown), rows),
            "env": rng.choice(["dry", "wet"], rows),
            "block": rng.choice(list("abc"), rows),
            "age": rng.normal(30, 4, rows),
            "weight": rng.uniform(0.4, 2.5, rows),
        }
    )
    blocks = pd.factorize(data.env + data.block)[0]
    data["y"] = (
        10
        + 1.5 * (data.env == "wet")
        + 0.1 * data.age
        + (centred(frame) @ effects)[data.line].to_numpy()
        + rng.normal(0, 0.6, 6)[blocks]
        + rng.normal(0, noise / np.sqrt(data.weight))
    )
    return data


def term(method, frame, **options):
    return getattr(gs, method)(gs.Genotypes(frame), **options)


def student_blocks(records):
    sd = pm.HalfNormal("block_scale", 1)
    return sd * pm.StudentT("block_t", 4, dims="block")[records["block"].cat.codes.to_numpy()]


def network(frame, environments=3, kept=0.8, repeats=1, unphenotyped=3, seed=2):
    """Two traits on very different scales, with interactions, blocks and empty cells."""
    rng = np.random.default_rng(seed)
    grown = len(frame) - unphenotyped
    line, env = np.nonzero(rng.random((grown, environments)) < kept)
    line, env = np.repeat(line, repeats), np.repeat(env, repeats)
    effects = rng.normal(0, 1.5 / np.sqrt(frame.shape[1]), (frame.shape[1], environments + 2))
    values = centred(frame).to_numpy() @ effects
    genetic = values[line, -1] + 0.6 * values[line, env]
    data = pd.DataFrame({"line": frame.index[line], "env": env + 1})
    data["block"] = rng.choice(list("abc"), len(line))
    data["y"] = 5 + 2 * env + genetic + rng.normal(0, 0.8, len(line))
    data["height"] = 900 - 80 * (env + genetic + values[line, -2] + rng.normal(0, 1, len(line)))
    return data
