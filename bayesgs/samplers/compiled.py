"""How kernels are compiled, and the arrays that they take."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numba.core import decorators
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import ThreadpoolController

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

PAIR = 2
"""Chains run in fixed pairs. A pair loads each genotype once, and is the unit of parallel work, so
the number of cores cannot change any draw."""

_CACHE_LINE = 64
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))
_njit: Any = decorators.njit  # its type does not know of the options below
# Sums may be reordered, but infinities keep their meaning: they mark the edge of a prior's support.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_OPTIONS["no_cfunc_wrapper"] = True
# A call left in a kernel binds to whichever copy of the helper was loaded first. Copies can round
# differently, and then the run that compiles would not make the draws that later runs do.
_HELPER_OPTIONS = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True, "forceinline": True}


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls: cached on disk, and free of the GIL."""
    # Numba names its cache by this. Left alone, it would miss a change in a helper's file.
    function.__qualname__ += f"_{_SOURCES}"
    return _njit(cache=True, nogil=True, **_OPTIONS)(function)


def helper(function: _Function) -> _Function:
    """Compile a function that only compiled code may call, and that may not allocate.

    Without an entry point for Python it compiles in half the time, and it counts no references.
    """
    return _njit(**_HELPER_OPTIONS)(function)


def allocating(function: _Function) -> _Function:
    """Compile a helper that makes arrays."""
    return _njit(**_HELPER_OPTIONS | {"_nrt": True})(function)


def ordered(function: _Function) -> _Function:
    """Compile a helper that keeps the order of its arithmetic."""
    return _njit(**_HELPER_OPTIONS | {"fastmath": {"contract"}})(function)


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it brings its own BLAS, which must be loaded to be found)

    return ThreadpoolController()


def one_blas_thread() -> Any:
    """Return a context in which BLAS rounds the same way on any number of cores."""
    return _thread_pools().limit(limits=1, user_api="blas")


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)
