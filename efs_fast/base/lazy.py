"""An attribute that is computed at first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy_property(Generic[T]):
    """Like `functools.cached_property`, but without a lock, so two threads may both compute the value.

    On Python 3.11 that lock is shared by all instances of a class. It deadlocks with the lock that is held
    while a model loads, because loading reads such properties and some of them load.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
