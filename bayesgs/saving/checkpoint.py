"""A long fit's draws so far, kept on disk as an ordinary saved fit."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bayesgs.errors import DataError, tell
from bayesgs.files import replacing
from bayesgs.models.fingerprint import fingerprint
from bayesgs.sampling import Run, Settings
from bayesgs.saving.reading import opened, read_run
from bayesgs.saving.writing import write

if TYPE_CHECKING:
    from bayesgs.model import Model

SECONDS = 120.0
_LEAST_WORK_PER_WRITE = 20


class Checkpoint:
    def __init__(self, model: "Model", path: str | os.PathLike[str]) -> None:
        self._model, self._path = model, Path(path).expanduser()
        self._identity, self._due = fingerprint(model._identity()), time.monotonic() + SECONDS

    def resume(self, settings: Settings, seed_was_given: bool) -> tuple[Run | None, Settings]:
        """Return the draws so far, or make sure that there is room to write the first."""
        if not self._path.exists():
            with replacing(self._path, rehearsal=True):
                return None, settings
        with opened(self._path) as entry:
            saved = Settings(**entry("settings"))
            seed = settings.seed if seed_was_given else saved.seed
            if (entry("identity"), saved.chains, saved.seed) != (
                self._identity,
                settings.chains,
                seed,
            ):
                raise DataError(
                    f"{self._path} holds a fit of other data, terms, chains or seed, or is no "
                    "checkpoint. Remove it, or name another file."
                )
            run = read_run(self._model._assembly, entry)
        tell(f"Resumed from {run.store.draws:,} draws per chain in {self._path}.")
        return run, replace(settings, seed=seed)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def write(self, run: Run) -> None:
        start = time.monotonic()
        try:
            write(self._model, run, self._path, identity=self._identity)
        except DataError as error:  # a full disk must not cost the draws that are in memory
            tell(f"The checkpoint was not written. {error}")
        now = time.monotonic()
        self._due = now + max(SECONDS, _LEAST_WORK_PER_WRITE * (now - start) * bool(SECONDS))
