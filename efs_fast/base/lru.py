"""A cache in memory, capped in bytes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Lru(Generic[T]):
    """The newest item stays even if it alone is over the cap."""

    def __init__(self, limit_bytes: float) -> None:
        self._limit, self._total = limit_bytes, 0
        self._items: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def put(self, key: Hashable, item: T, size_bytes: int) -> None:
        with self._lock:
            self._total += size_bytes - self._items.pop(key, (None, 0))[1]
            self._items[key] = item, size_bytes
            while self._total > self._limit and len(self._items) > 1:
                self._total -= self._items.popitem(last=False)[1][1]

    def remove(self, chosen: Callable[[Any], bool]) -> None:
        """By key."""
        with self._lock:
            for key in list(filter(chosen, self._items)):
                self._total -= self._items.pop(key)[1]

    def clear(self) -> None:
        with self._lock:
            self._items.clear()
            self._total = 0
