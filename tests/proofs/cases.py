"""The models that the proofs run on, each with its design written out independently of bayesgs."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm

import bayesgs as gs
from simulated import METHODS, centred, markers, records, term


@dataclass
class Case:
    """`parts[name]` is (Z, B): the term adds Z·B·x to the records, for independent normal x."""

    model: gs.Model
    data: pd.DataFrame
    parts: dict

    @property
    def fixed(self):
        data = self.data
        return np.column_stack([np.ones(len(data)), data.env == "wet", data.age - data.age.mean()])


def _incidence(labels, levels):
    return (np.asarray(labels)[:, None] == np.asarray(levels)).astype(float)


def _root(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


def _build(frame, data, terms, **options):
    parts = {}
    for each in terms:
        if isinstance(each, gs.Random):
            labels = data[each.column.split(":")].agg(":".join, axis=1)
            known = each.source
            levels = labels.unique() if known is None else known.index
            loading = data[each.slope].to_numpy()[:, None] if each.slope else 1
            basis = np.eye(len(levels)) if known is None else _root(known)
            parts[each.name] = _incidence(labels, levels) * loading, basis
            continue
        basis = centred(frame).to_numpy()
        if isinstance(each, gs.GBLUP):
            frequencies = frame.mean().to_numpy() / 2
            vanraden = basis @ basis.T / np.sum(2 * frequencies * (1 - frequencies))
            basis = _root(each.source if isinstance(each.source, pd.DataFrame) else vanraden)
        parts[each.name] = _incidence(data.line, frame.index), basis
        if options.get("ungenotyped") == "independent":
            strangers = data.line[~data.line.isin(frame.index)].unique()
            parts[f"{each.name}_unrelated"] = (
                _incidence(data.line, strangers),
                np.eye(len(strangers)),
            )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gs.BayesGSWarning)
        model = gs.Model(data, "y", [gs.Fixed("env + age"), *terms], weights="weight", **options)
    return Case(model, data, parts)


def _small(make_terms, count=6, missing=0.1, noise=1.0, **options):
    frame = markers(14, count, missing=missing)
    return _build(frame, records(frame, 24, 2, noise=noise), make_terms(frame), **options)


def _dense(method, **priors):
    """Enough markers per line for the transport move."""
    frame = markers(7, 150)
    data = records(frame, 12, 1, noise=0.7)
    return _build(frame, data, [term(method, frame, **priors)])


def _sharp():
    """Enough markers and signal for every variance to be over-relaxed."""
    frame = markers(14, 60)
    return _build(frame, records(frame, 30, 2, noise=0.5), [term("BayesA", frame)])


def _unrelated(method):
    frame = markers(14, 6)
    data = records(frame, 24, 0)
    frame = frame.iloc[:9]
    return _build(frame, data, [term(method, frame)], ungenotyped="independent")


def _uncentred_kinship(frame):
    return frame.fillna(1) @ frame.fillna(1).T / 3


def _fractional():
    frame = markers(14, 6, missing=0.1)
    frame = (frame + np.random.default_rng(5).uniform(-0.3, 0.3, frame.shape)).clip(0, 2)
    return _build(frame, records(frame, 24, 2), [term("BayesC", frame)])


def _block_covariance():
    return pd.DataFrame(0.5 ** np.abs(np.subtract.outer(range(4), range(4))), [*"abcd"], [*"abcd"])


def _one(method, **options):
    return lambda frame: [term(method, frame, **options)]


_BUILDERS = {
    **{
        f"{method}-{priors}": functools.partial(_small, _one(method), priors=priors)
        for method in METHODS
        for priors in ("weak", "bglr")
    },
    "BRR-wide": lambda: _small(_one("BRR"), count=20),
    "GBLUP-kinship": lambda: _small(lambda f: [gs.GBLUP(_uncentred_kinship(f))]),
    "GBLUP-uniform": lambda: _small(_one("GBLUP", sd=pm.Uniform.dist(0.3, 1.1))),
    "GBLUP-fixed-variance": lambda: _small(_one("GBLUP", variance=0.6)),
    "GBLUP-fixed-residual": lambda: _small(_one("GBLUP"), residual=gs.Residual(sd=0.9)),
    "BayesC-own-priors": lambda: _small(
        _one("BayesC", sd=pm.HalfCauchy.dist(1), pi=pm.LogitNormal.dist(-1, 1))
    ),
    "BayesC-bounded-pi": lambda: _small(_one("BayesC", pi=pm.Uniform.dist(0.2, 0.7))),
    "BayesC-fixed-pi": lambda: _small(_one("BayesC", pi=0.3), priors="bglr"),
    "BayesB-fixed-variance": lambda: _small(_one("BayesB", variance=0.8, df=4)),
    "BayesA-df": lambda: _small(_one("BayesA", df=pm.Uniform.dist(2.2, 12))),
    "BayesB-df": lambda: _small(_one("BayesB", df=pm.Pareto.dist(1.5, 2.1))),
    "GBLUP-truncated": lambda: _small(
        _one("GBLUP", sd=pm.Truncated.dist(pm.Cauchy.dist(0.5, 1), 0.2, 3))
    ),
    "BayesC-fractional": _fractional,
    "BayesC-two-blocks": lambda: _small(_one("BayesC"), count=40, missing=0, noise=2.5),
    **{
        f"{method}-dense": functools.partial(_dense, method)
        for method in ("BayesA", "BayesB", "BayesC", "BLASSO")
    },
    "BayesC-unrelated": lambda: _unrelated("BayesC"),
    "GBLUP-unrelated": lambda: _unrelated("GBLUP"),
    "Random-weak": lambda: _small(lambda _: [gs.Random("env:block")]),
    "Random-bglr": lambda: _small(lambda _: [gs.Random("env:block")], priors="bglr"),
    "Random-covariance": lambda: _small(lambda _: [gs.Random("block", _block_covariance())]),
    "Random-slope": lambda: _small(lambda _: [gs.Random("block", slope="weight")]),
    "wide-BRR-Random": lambda: _small(lambda f: [term("BRR", f), gs.Random("env:block")], 20),
    "BayesA-sharp": _sharp,
    "Fixed-only": lambda: _small(lambda _: []),
    "mix-A-LASSO-Random": lambda: _small(
        lambda f: [term("BayesA", f), term("BLASSO", f), gs.Random("env:block")], priors="bglr"
    ),
    "mix-B-BRR": lambda: _small(lambda f: [term("BayesB", f), term("BRR", f)], priors="bglr"),
    "mix-C-GBLUP": lambda: _small(lambda f: [term("BayesC", f), gs.GBLUP(_uncentred_kinship(f))]),
}
NAMES = list(_BUILDERS)


def build(name):
    return _BUILDERS[name]()
