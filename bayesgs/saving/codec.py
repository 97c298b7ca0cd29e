"""Models as JSON that points to arrays. Reading builds only the classes that are listed here."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

import bayesgs
from bayesgs.data.calls import Calls
from bayesgs.data.genotypes import Genotypes
from bayesgs.errors import ModelError
from bayesgs.models.distributions import Parts, put_together, take_apart
from bayesgs.models.fixed import Fixed
from bayesgs.models.residual import Residual
from bayesgs.models.structures import Structure
from bayesgs.models.term import Term

_PIECES = (Term, Structure, Residual)
_SOURCES = ("source", "genotypes", "covariance")


class _NeedsCode(Exception):
    """The piece is more than data."""


def _piece_class(name: str) -> Any:
    kind = Structure if name == "Structure" else name in dir(bayesgs) and getattr(bayesgs, name)
    return kind if isinstance(kind, type) and issubclass(kind, _PIECES) else None


def arguments_of(piece: Any) -> dict[str, Any]:
    """Return what builds a piece again. Each argument is kept in the attribute of its name."""
    sd, variance = getattr(piece, "priors", (None, None))
    known = {"sd": sd, "variance": variance, "prior": sd, "by": getattr(piece, "by", None) or None}
    known |= dict.fromkeys(_SOURCES, getattr(piece, "source", None))
    known |= {"formula": piece.formula()} if isinstance(piece, Term) else {}
    names: list[str] = []
    for kind in type(piece).__mro__:
        if "__init__" in vars(kind):
            _, *own = inspect.signature(vars(kind)["__init__"]).parameters.values()
            names += [each.name for each in own if each.kind != each.VAR_KEYWORD]
            if own[-1].kind != own[-1].VAR_KEYWORD:
                break
    return {name: known[name] if name in known else getattr(piece, name) for name in names}


class Encoder:
    """Calling it returns the JSON form. An object that occurs twice is written once.

    Attributes
    ----------
    arrays
        Those that it has pointed to, by name, besides any that were `placed` in the file already.
    unsaved
        The terms that hold code, and must be handed back.
    """

    def __init__(self, placed: Mapping[int, str]) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.shared: list[Any] = []
        self.unsaved: list[str] = []
        self._placed, self._seen = placed, list[Any]()

    def __call__(self, thing: Any) -> Any:
        if isinstance(thing, np.generic):
            thing = thing.item()
        if isinstance(thing, float) and not np.isfinite(thing):
            return {"float": repr(thing)}
        if isinstance(thing, str | int | float | None):
            return thing
        if isinstance(thing, list | tuple | range):
            return [self(each) for each in thing]
        if isinstance(thing, Mapping):
            return {"dict": [[self(key), self(value)] for key, value in thing.items()]}
        if isinstance(thing, np.ndarray):
            return self._array(thing)
        if isinstance(thing, Genotypes | pd.DataFrame):
            return self._once(thing)
        if isinstance(thing, pd.Series):
            return {"series": [self._column(thing), self(thing.index), self(thing.name)]}
        if isinstance(thing, pd.Index):
            levels = [self._column(thing.get_level_values(k)) for k in range(thing.nlevels)]
            return {"index": [levels, self(list(thing.names))]}
        if isinstance(thing, Variable):
            return self._prior(thing)
        if isinstance(thing, _PIECES):
            return self._piece(thing)
        raise _NeedsCode

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind not in "biuf":
            return self._column(array)
        if id(array) not in self._placed:
            self.arrays[name := f"a{len(self.arrays)}"] = array
        return {"array": self._placed.get(id(array)) or f"arrays/{name}"}

    def _column(self, values: Any) -> Any:
        if isinstance(values.dtype, pd.CategoricalDtype):
            own = pd.Categorical(values)
            return {
                "categorical": [self(own.codes), self._column(own.categories), bool(own.ordered)]
            }
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
            return self(np.asarray(values))
        if values.dtype.kind in "iuf":
            return self(values.to_numpy(float, na_value=np.nan))
        codes, distinct = pd.factorize(values)
        labels = [x if isinstance(x, str | int | float | np.number) else str(x) for x in distinct]
        return {"labels": [self(codes.astype(np.int32)), self(labels)]}

    def _once(self, thing: Genotypes | pd.DataFrame) -> Any:
        for number, seen in enumerate(self._seen):
            if seen is thing or (isinstance(seen, pd.DataFrame) and _same_frame(seen, thing)):
                return {"shared": number}
        if isinstance(thing, Genotypes):
            blocks = thing.calls.blocks
            if len({block.dtype for block in blocks}) > 1:
                blocks = [part.T for _, part in thing.calls.chunks()]
            labels = (
                thing.lines,
                thing.markers,
                thing.ploidy,
                thing.map,
                thing.alleles,
                thing.is_part,
            )
            written = {"genotypes": self([np.concatenate(blocks), thing.origin, *labels])}
        elif set(thing.dtypes) == {np.dtype(float)}:
            written = {"matrix": self([thing.to_numpy(), thing.index, thing.columns])}
        else:
            columns = [self._column(column) for _, column in thing.items()]
            written = {"table": [columns, self(thing.index), self(thing.columns)]}
        self._seen.append(thing)
        self.shared.append(written)
        return {"shared": len(self.shared) - 1}

    def _prior(self, prior: Any) -> Any:
        if (parts := take_apart(prior)) is None or any(map(np.ndim, parts.parameters)):
            raise _NeedsCode
        return {"prior": self(parts)}

    def _piece(self, piece: Any) -> Any:
        name = type(piece).__name__
        try:
            if _piece_class(name) is not type(piece):
                raise _NeedsCode
            return {"piece": [name, self(arguments_of(piece))]}
        except _NeedsCode:
            if isinstance(piece, Structure):
                raise
        self.unsaved.append(key := _key(piece))
        return {"unsaved": key}


def _same_frame(one: pd.DataFrame, other: Any) -> bool:
    return one.equals(other) and one.index.names == other.index.names


def _key(piece: Any) -> str:
    return "residual" if isinstance(piece, Residual) else piece.formula() or piece.name


class Decoder:
    """The inverse of `Encoder`. A piece that the user hands back takes the saved one's place."""

    def __init__(self, read: Callable[[str], np.ndarray], shared: list[Any], given: Any) -> None:
        self._read, self._written, self._shared = read, shared, dict[int, Any]()
        given = given if isinstance(given, list | tuple) else [given]
        if not all(isinstance(piece, Term | Residual) for piece in given):
            raise ModelError("terms must be a list of terms, and any Residual.")
        self._given = {_key(piece): piece for piece in given}

    def __call__(self, written: Any) -> Any:
        if isinstance(written, list):
            return [self(each) for each in written]
        if not isinstance(written, dict):
            return written
        ((kind, content),) = written.items()
        return self._READERS[kind](self, self(content))

    def _shared_object(self, number: int) -> Any:
        if number not in self._shared:
            self._shared[number] = self(self._written[number])
        return self._shared[number]

    def _unsaved(self, key: str) -> Any:
        if key not in self._given:
            raise ModelError(
                f"{key!r} holds code or an unusual prior, which no file may carry. Make it again "
                "as it was, and hand it back: gs.load(path, terms=[...])."
            )
        return self._given[key]

    def _piece(self, content: Sequence[Any]) -> Any:
        name, arguments = content
        if (kind := _piece_class(name)) is None:
            raise KeyError(name)
        piece = kind(**arguments)
        if isinstance(piece, Fixed):
            piece.is_trusted = _key(piece) in self._given
        return piece

    def _genotypes(self, content: Sequence[Any]) -> Genotypes:
        block, origin, lines, *labels = content
        genotypes = Genotypes.from_calls(Calls([block], len(lines)), lines, *labels[:4])
        genotypes.origin, genotypes.is_part = origin, any(labels[4:])
        return genotypes

    def _table(self, content: Sequence[Any]) -> pd.DataFrame:
        columns, index, names = content
        return pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1)

    def _index(self, content: Sequence[Any]) -> pd.Index:
        levels, names = content
        if len(levels) > 1:
            return pd.MultiIndex.from_arrays(levels, names=names)
        return pd.Index(levels[0], name=names[0])

    _READERS: Mapping[str, Callable[[Any, Any], Any]] = {
        "float": lambda _, text: float(text),
        "dict": lambda _, pairs: dict(pairs),
        "array": lambda self, name: self._read(name),
        "labels": lambda _, x: np.array([*x[1], None], object)[x[0]],
        "categorical": lambda _, x: pd.Categorical.from_codes(*x),
        "series": lambda _, x: pd.Series(x[0], x[1], name=x[2]),
        "matrix": lambda _, x: pd.DataFrame(*x),
        "prior": lambda _, x: put_together(Parts(*x)),
        "index": _index,
        "table": _table,
        "genotypes": _genotypes,
        "shared": _shared_object,
        "piece": _piece,
        "unsaved": _unsaved,
    }
