"""Bounds on waiting work. All of this runs on the event loop, so none of it needs a lock."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from efs_fast.server import Refusal

T = TypeVar("T")


class Places:
    """`with` takes one, or refuses."""

    def __init__(self, name: str, count: int) -> None:
        self.name, self.taken, self._count = name, 0, count

    def take(self, admitted: bool = False) -> None:
        if self.taken >= self._count and not admitted:
            raise Refusal(429, f"the {self.name} queue is full")
        self.taken += 1

    def leave(self, *_: object) -> None:
        self.taken -= 1

    __enter__, __exit__ = take, leave


class Queue(Places):
    """Threads that take work in order of arrival. Callers that give the same key share one run."""

    def __init__(self, name: str, count: int, threads: int) -> None:
        super().__init__(name, count)
        self._pool = ThreadPoolExecutor(threads, f"efs-{name}")
        self._runs: dict[Hashable, asyncio.Future[Any]] = {}

    def has(self, key: Hashable) -> bool:
        return key in self._runs

    async def run(self, work: Callable[[], T], key: Hashable = None, admitted: bool = False) -> T:
        """`admitted` is for a request that holds a place elsewhere, and has waited too long to be refused."""
        key = key or object()
        if key not in self._runs:
            self.take(admitted)
            self._runs[key] = asyncio.wrap_future(self._pool.submit(work))
            self._runs[key].add_done_callback(partial(self._finished, key))
        return await asyncio.shield(self._runs[key])  # others may still want it

    def _finished(self, key: Hashable, run: asyncio.Future[Any]) -> None:
        _ = run.cancelled() or run.exception()  # or asyncio logs it, if all its callers have left
        del self._runs[key]
        self.leave()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
