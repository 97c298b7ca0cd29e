"""Write a fit."""

import json
import os
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesgs.errors import preview, tell
from bayesgs.files import replacing
from bayesgs.results.inference_data import stored_groups
from bayesgs.sampling import Run
from bayesgs.saving import contents
from bayesgs.saving.codec import Encoder

if TYPE_CHECKING:
    from bayesgs.model import Model

FORMAT = 1
_PACKAGES = ("bayesgs", "pymc", "pytensor", "arviz-stats", "numpy", "scipy", "numba", "pandas")


def write(model: "Model", run: Run, path: str | os.PathLike[str], **extras: Any) -> list[str]:
    """Return the terms that must be handed back. `extras` are further entries of the manifest."""
    assembly, groups = model._assembly, stored_groups(run.store)
    placed = {
        id(variable.data): f"{group}/{name}"
        for group, dataset in groups.items()
        for name, variable in dataset.data_vars.items()
    }
    encode = Encoder(placed)
    arguments = model._arguments | {"line": assembly.traits.trial.line or "line"}
    if not isinstance(arguments["weights"], str | None):
        arguments["weights"] = np.ones(len(model._data))
        arguments["weights"][model._kept] = assembly.traits.trial.rows[assembly.traits.trial.weight]
    entries = {
        "data": contents.used_data(model),
        "arguments": arguments | {"response": np.asarray(arguments["response"], object).tolist()},
        "selections": {name: vars(own) for name, own in model.selections.items()},
        "bases": contents.bases(assembly),
        "settings": asdict(run.settings),
        "warm_up": run.warm_up,
        "draws": contents.draws(run.store),
        **extras,
    }
    manifest = {name: encode(entry) for name, entry in entries.items()} | {"shared": encode.shared}
    arrays = encode.arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}
    groups["arrays"] = xr.Dataset({name: (_dims(x), x) for name, x in arrays.items()})
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        "bayesgs_format": FORMAT,
        "description": str(model),
        "seed": str(run.settings.seed),
        "versions": ", ".join(f"{name} {version(name)}" for name in _PACKAGES),
    }
    with replacing(path) as temporary:
        tree.to_netcdf(temporary, engine="h5netcdf")
    return encode.unsaved


def _dims(array: np.ndarray) -> list[str]:
    return [f"axis{axis}_of_{size}" for axis, size in enumerate(array.shape)]


def tell_of(unsaved: list[str]) -> None:
    if unsaved:
        tell(
            f"The file cannot hold the code or the priors of {preview(unsaved)}. To load it, hand "
            "them back: gs.load(path, terms=[...])."
        )
