"""Bounds on waiting work. All of this runs on the event loop, so none of it needs a lock."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from efs_fast.server import Refusal

T = TypeVar("T")


class Places:
    """`count` places for one kind of work, called `name` in messages. `with` holds one."""

    def __init__(self, name: str, count: int) -> None:
        self.name, self.taken, self._count = name, 0, count

    def take(self, admitted: bool = False) -> None:
        """Take a place. If all are taken, refuse with 429 unless the request is already `admitted`."""
        if self.taken >= self._count and not admitted:
            raise Refusal(429, f"the {self.name} queue is full")
        self.taken += 1

    def leave(self, *_: object) -> None:
        """Give a place back."""
        self.taken -= 1

    __enter__, __exit__ = take, leave


@dataclass
class _Run:
    in_pool: Future[Any]
    result: asyncio.Future[Any]
    callers: int = 0


class Queue(Places):
    """Threads that take work in the order of its arrival.

    Args:
        name: The kind of work.
        count: How much may wait or run at once.
        threads: How much runs at once.
        keeps_abandoned: Whether work still runs if all its callers leave before its turn.
    """

    def __init__(self, name: str, count: int, threads: int, keeps_abandoned: bool = False) -> None:
        super().__init__(name, count)
        self._pool, self._keeps_abandoned = ThreadPoolExecutor(threads, f"efs-{name}"), keeps_abandoned
        self._runs: dict[Hashable, _Run] = {}

    def has(self, key: Hashable) -> bool:
        """Return whether work with this key is waiting or running."""
        return key in self._runs

    async def run(self, work: Callable[[], T], key: Hashable = None, admitted: bool = False) -> T:
        """Run `work` on one of the threads, and return its result.

        Args:
            work: The function to call.
            key: Callers that give the same key share one run.
            admitted: Set it for a request that has already waited elsewhere, too long to be refused now.

        Raises:
            Refusal: If the queue is full.
        """
        key = key or object()
        if key not in self._runs:
            self.take(admitted)
            in_pool = self._pool.submit(work)
            self._runs[key] = _Run(in_pool, asyncio.wrap_future(in_pool))
            self._runs[key].result.add_done_callback(partial(self._finished, key))
        run = self._runs[key]
        run.callers += 1
        try:
            return await asyncio.shield(run.result)  # other callers may still want it
        finally:
            run.callers -= 1
            if not (run.callers or self._keeps_abandoned) and run.in_pool.cancel():
                self._finished(key, run.result)  # now, so that no new caller joins the cancelled run

    def close(self) -> None:
        """Drop the work that waits. The work that runs goes on, as a thread cannot be interrupted."""
        self._pool.shutdown(wait=False, cancel_futures=True)

    def wait_until_idle(self, seconds: float | None) -> bool:
        """Block for at most `seconds`, or with None for as long as work runs. Return whether it has ended."""
        # `wait` would never count the work that `close` dropped as done.
        unfinished = [run.in_pool for run in list(self._runs.values()) if not run.in_pool.done()]
        return not wait(unfinished, seconds).not_done

    def _finished(self, key: Hashable, result: asyncio.Future[Any]) -> None:
        if result.done() and not result.cancelled():
            result.exception()  # or asyncio logs it, if all its callers have left
        if key in self._runs and self._runs[key].result is result:
            del self._runs[key]
            self.leave()
