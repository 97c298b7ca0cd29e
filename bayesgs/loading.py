"""Open a saved fit."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesgs.errors import silenced
from bayesgs.fit import Fit
from bayesgs.model import Model, available_cores
from bayesgs.models.selection import Selection, remembering
from bayesgs.reml import REMLFit
from bayesgs.saving.reading import opened, read_run, read_store


def load(path: str | os.PathLike[str], terms: Sequence[Any] = ()) -> Any:
    """Return the fit that `Fit.save` or `StackFit.save` wrote. No code in the file is run.

    Parameters
    ----------
    terms
        Those that the file could not hold: a `Custom` term, a subclass, a `Fixed` formula that is
        more than arithmetic, or a term or `Residual` whose prior is a mixture or the like.
    """
    if (path := Path(path).expanduser()).is_dir():
        from bayesgs.evaluation.stacking import load_stack

        return load_stack(path, terms)
    with opened(path, terms) as entry, silenced():
        selections = {name: Selection(**own) for name, own in entry("selections").items()}
        with remembering(selections):
            model = Model(entry("data"), **entry("arguments"))
        if (maximum := entry("reml")) is not None:
            return REMLFit(model, read_store(model._assembly, entry)[0], *maximum)
        run = read_run(model._assembly, entry)
    return Fit(model, replace(run, settings=replace(run.settings, cores=available_cores())))
