"""Refuse a job that cannot fit in memory before it starts, and not by a crash hours later."""

from pathlib import Path

import psutil

from bayesgs.errors import ModelError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALWAYS_FITS = 2**28


def available_bytes() -> float:
    available = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(available, int(limit) - psutil.Process().memory_info().rss)
    return available


def require_memory(needed: float, job: str, mend: str) -> None:
    if needed > _ALWAYS_FITS and needed > (available := available_bytes()):
        raise ModelError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB "
            f"are free. {mend}"
        )
