"""One method on one fold: its outcome, and the keeping of outcomes on disk."""

import hashlib
import os
import tempfile
import time
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesgs.errors import BayesGSError, DataError, silenced
from bayesgs.evaluation.candidates import Candidate
from bayesgs.evaluation.hidden import Predicted
from bayesgs.files import replacing
from bayesgs.models.fingerprint import fingerprint
from bayesgs.samplers.compiled import one_blas_thread


class Fold(NamedTuple):
    """The hidden records, by their row's position and their trait's number."""

    repeat: int
    fold: Any
    row: np.ndarray
    trait: np.ndarray


class Outcome(NamedTuple):
    predicted: Predicted | None
    seconds: float
    error: str = ""


Task = tuple[str, int]
"""A method's name, and a fold's number."""


@dataclass(frozen=True, eq=False)
class Study:
    """All that a worker needs."""

    candidates: dict[str, Candidate]
    traits: list[str]
    folds: list[Fold]
    seed: int

    def hidden(self, task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the hidden records of the method's own traits, and a mark on them in the fold."""
        own, fold = self.candidates[task[0]].traits, self.folds[task[1]]
        trait = np.array([own.index(name) if name in own else -1 for name in self.traits])[
            fold.trait
        ]
        return fold.row[trait >= 0], trait[trait >= 0], trait >= 0

    def run(self, task: Task) -> Outcome:
        start, (row, trait, _) = time.perf_counter(), self.hidden(task)
        # The seed follows from what is hidden, so no other fold or method has a say in a result.
        seed = int(fingerprint([self.seed, row, trait])[:15], 16)
        try:
            with silenced(), one_blas_thread():
                predicted = self.candidates[task[0]].predict(row, trait, seed)
        except Exception as error:  # one fold's failure must not lose the others
            kind = "" if isinstance(error, BayesGSError) else f"{type(error).__name__}: "
            return Outcome(None, time.perf_counter() - start, f"{kind}{error}")
        return Outcome(predicted, time.perf_counter() - start)


class Checkpoint:
    """A folder with a file for each finished fold, named for everything that went into it."""

    def __init__(self, folder: str | os.PathLike[str], study: Study) -> None:
        self._folder, self._study = Path(folder).expanduser(), study
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
        except OSError as error:
            raise DataError(f"Cannot keep folds in {folder}: {error.strerror}.") from None
        self._inputs = {
            name: fingerprint([_code(), own.inputs(), study.seed])
            for name, own in study.candidates.items()
        }

    def _path(self, task: Task) -> Path:
        key = fingerprint([self._inputs[task[0]], *self._study.hidden(task)[:2]])
        return self._folder / f"fold-{key[:32]}.npz"

    def load(self, task: Task) -> Outcome | None:
        try:
            with open(self._path(task), "rb") as file, np.load(file) as saved:
                predicted = Predicted(*(saved[name][()] for name in Predicted._fields))
                return Outcome(predicted, float(saved["seconds"]))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None  # absent or damaged, so it is run again

    def save(self, task: Task, outcome: Outcome) -> None:
        if outcome.predicted is None:
            return
        with replacing(self._path(task)) as temporary, temporary.open("wb") as file:
            np.savez(file, seconds=outcome.seconds, **outcome.predicted._asdict())


@cache
def _code() -> str:
    """Identify this version of the package by its source, so that no change of it reuses a fold."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
