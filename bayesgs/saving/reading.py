"""Read a saved fit's entries."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

from bayesgs.assembly import Assembly
from bayesgs.errors import BayesGSError, DataError
from bayesgs.judging import judge
from bayesgs.memory import require_memory
from bayesgs.sampling import Run, Settings
from bayesgs.saving import contents
from bayesgs.saving.codec import Decoder
from bayesgs.saving.writing import FORMAT
from bayesgs.store import Store


@contextmanager
def opened(path: str | os.PathLike[str], terms: Any = ()) -> Iterator[Callable[[str], Any]]:
    """Yield a function that returns an entry of the manifest, or None."""
    path = Path(path).expanduser()
    try:
        with path.open("rb") as raw, h5netcdf.File(raw, "r") as file:
            if (version := file.attrs.get("bayesgs_format")) is None:
                raise DataError(f"{path} is not a saved fit: fit.save(path) writes those.")
            if version > FORMAT:
                raise DataError(
                    f"{path} has format {version}, but this bayesgs reads up to {FORMAT}: upgrade."
                )
            require_memory(path.stat().st_size, "This fit", "Save it with fewer vectors=.")

            def read(name: str) -> np.ndarray:
                variable = file[name]
                return variable[...].astype(bool) if "dtype" in variable.attrs else variable[...]

            manifest = json.loads(read("arrays/manifest").tobytes())
            decode = Decoder(read, manifest["shared"], terms)
            yield lambda name: decode(manifest.get(name))
    except BayesGSError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise DataError(f"{path} is not a saved fit, or is damaged ({error!r}).") from error


def read_store(assembly: Assembly, entry: Callable[[str], Any]) -> tuple[Store, Settings]:
    settings = Settings(**entry("settings"))
    contents.restore_bases(assembly, entry("bases"))
    store = Store(assembly, *settings.storage)
    contents.restore_draws(store, entry("draws"))
    return store, settings


def read_run(assembly: Assembly, entry: Callable[[str], Any]) -> Run:
    store, settings = read_store(assembly, entry)
    return Run(store, judge(store), settings, entry("warm_up"))
