"""Functions that Numba compiles once, and keeps on disk."""

from collections.abc import Callable
from typing import Any

from numba import njit


def cached_njit(function: Callable[..., Any]) -> Any:
    """Numba's dispatcher for a function that runs without the GIL."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:  # no folder is writable, as in many containers: each process compiles it
        return njit(function, **options)
