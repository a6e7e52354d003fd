"""Compilation with numba that also works where nothing can be written."""

from collections.abc import Callable
from typing import Any


def cached_if_possible(jit: Callable[..., Any], **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a function, and keeps the machine code on disk if it can.

    numba tries NUMBA_CACHE_DIR, the package's folder and the user's cache folder. If none of them is
    writable, each process compiles the function again.

    Args:
        jit: `numba.njit` or `numba.cuda.jit`.
        **options: Passed on to `jit`.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return jit(cache=True, **options)(function)
        except RuntimeError:  # numba found no folder to write to
            return jit(**options)(function)

    return decorate
