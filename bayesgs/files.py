"""Write a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesgs.errors import DataError


@contextmanager
def replacing(path: str | os.PathLike[str], rehearsal: bool = False) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` once that has succeeded."""
    path = Path(path).expanduser()
    temporary = path.parent / f".{uuid.uuid4().hex}.part"
    try:
        temporary.touch()
        try:
            yield temporary
            if not rehearsal:
                with temporary.open("r+b") as file:
                    os.fsync(file.fileno())
                temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error
