"""A cache in memory that threads can share."""

from collections.abc import Callable, Hashable
from operator import itemgetter
from threading import Lock
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")


class Lru(Generic[T]):
    """Keeps the most recently used items whose sizes add up to at most `limit`.

    The newest item always stays, even if it alone is over the limit. A pickled copy is empty.
    """

    def __init__(self, limit: float) -> None:
        self._items: LRUCache[Hashable, tuple[T, float]] = LRUCache(max(limit, 1), itemgetter(1))
        self._lock = Lock()

    def get(self, key: Hashable) -> T | None:
        """Return the item under `key` and mark it as used, or return None."""
        with self._lock:
            return self._items[key][0] if key in self._items else None

    def put(self, key: Hashable, item: T, size: int = 1) -> None:
        """Keep `item` under `key`, dropping the least recently used items to make room."""
        with self._lock:
            self._items.pop(key, None)
            self._items[key] = item, min(size, self._items.maxsize)

    def remove(self, is_unwanted: Callable[[Any], bool] = lambda key: True) -> None:
        """Drop the items for whose keys `is_unwanted` is true. By default, drop all."""
        with self._lock:
            for key in list(filter(is_unwanted, self._items)):
                del self._items[key]

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return Lru, (self._items.maxsize,)
