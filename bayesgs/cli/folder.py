"""Write tables into one folder, and nowhere else."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgs.errors import DataError
from bayesgs.files import replacing

_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def check_folder(folder: Path, inputs: Sequence[Path | None], names: Sequence[str]) -> None:
    """Refuse, before any work is done, a folder that cannot take the results safely."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise DataError(f"Cannot write into {folder}: {nearest} is not a writable folder.")
    given = {path.resolve() for path in inputs if path is not None}
    if overwritten := [name for name in names if (folder / name).resolve() in given]:
        raise DataError(
            f"The results would replace the input {overwritten[0]}. Choose another --out."
        )


def save(
    results: Mapping[str, pd.DataFrame | str | bytes | Callable[[Path], None]],
    folder: Path,
    names: Sequence[str],
) -> str:
    """Write results, remove any other of the command's `names`, and say what was written."""
    texts = {name: _csv(x) if isinstance(x, pd.DataFrame) else x for name, x in results.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            # No earlier fit's table may pass for this one's, and no link lead out of the folder.
            if (text := texts.get(name)) is None:
                (folder / name).unlink(missing_ok=True)
            elif callable(text):
                text(folder / name)
            else:
                with replacing(folder / name) as temporary:
                    temporary.write_bytes(text.encode() if isinstance(text, str) else text)
    except OSError as error:
        raise DataError(f"Cannot write {error.filename}: {error.strerror}.") from error
    return f"In {folder}: {', '.join(texts)}"


def _csv(table: pd.DataFrame) -> str:
    table = table.reset_index(drop=table.index.names == [None])
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].map({cell: as_text(cell) for cell in table[column].unique()})
    return table.rename(columns=as_text).to_csv(
        index=False, float_format="%.8g", lineterminator="\n"
    )


def as_text(cell: Any) -> str:
    """Keep a spreadsheet from running a label as a formula."""
    text = "" if pd.isna(cell) else str(cell)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
