"""A digest of data, terms and priors that is the same in every process."""

import hashlib
from collections.abc import Mapping
from numbers import Number
from types import CodeType, EllipsisType
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.sharedvar import TensorSharedVariable

from bayesgs.data.genotypes import Genotypes


def fingerprint(thing: Any, leaves: Mapping[Variable, bytes] | None = None) -> str:
    """`leaves` stand in for parts of a graph."""
    return _digest(thing, dict(leaves or {})).hex()


def _digest(thing: Any, seen: dict[Variable, bytes]) -> bytes:
    if isinstance(thing, Variable) and thing in seen:  # a graph may reach one variable many ways
        return seen[thing]
    digest = hashlib.sha256(f"<{type(thing).__qualname__}>".encode())
    if isinstance(thing, np.ndarray) and thing.dtype != object:
        digest.update(f"{thing.dtype}{thing.shape}".encode())
        digest.update(np.ascontiguousarray(thing).reshape(-1).view(np.uint8).data)
    elif isinstance(thing, str | bytes | Number | np.generic | range | slice | EllipsisType | None):
        digest.update(repr(thing).encode())
    else:
        for part in _parts(thing):
            digest.update(_digest(part, seen))
    if isinstance(thing, Variable):
        seen[thing] = digest.digest()
    return digest.digest()


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, pd.DataFrame):
        return [thing.index, thing.columns, thing.attrs, *(column for _, column in thing.items())]
    if isinstance(thing, pd.Series | pd.Index | np.ndarray):
        values = pd.Series(thing) if isinstance(thing, np.ndarray) else thing
        order = list(values.dtype.categories) if values.dtype == "category" else None
        return [str(values.dtype), order, pd.util.hash_pandas_object(values).to_numpy()]
    if isinstance(thing, Genotypes):
        return [
            [_digest(x, {}) for _, x in thing.calls.chunks()],
            thing.lines,
            thing.markers,
            thing.ploidy,
            thing.map,
        ]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if isinstance(thing, frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, TensorSharedVariable):
        return [thing.get_value()]
    if isinstance(thing, Constant):
        return [thing.data]
    if isinstance(thing, Variable):  # one without an owner is a random generator
        if thing.owner is None:
            return []
        op = thing.owner.op
        inner = getattr(op, "inner_outputs", None)
        return [thing.name, thing.index, type(op).__name__, str(op), inner, thing.owner.inputs]
    return [{name: value for name, value in vars(thing).items() if name != "_cache"}]
