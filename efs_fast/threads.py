"""The bounded queue that joins the pipeline's stages."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from queue import Empty, Queue
from threading import Event, Thread
from typing import Generic, Self, TypeVar

T = TypeVar("T")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Prefetch(Generic[T]):
    """Runs a generator in its own thread, at most `depth` items ahead. Its errors reach the consumer."""

    def __init__(self, source: Generator[T, None, None], depth: int) -> None:
        self._queue: Queue[tuple[T] | BaseException] = Queue(depth)
        self._stop = Event()
        # A daemon, so that a half-read iterator cannot keep the interpreter from exiting.
        self._thread = Thread(target=self._produce, args=(source,), name="efs-prefetch", daemon=True)
        self._thread.start()

    def _produce(self, source: Generator[T, None, None]) -> None:
        last: BaseException = StopIteration()
        try:
            with closing(source):
                for item in source:
                    self._queue.put((item,))
                    if self._stop.is_set():
                        return
        except BaseException as error:
            last = error
        if not self._stop.is_set():
            self._queue.put(last)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        item = self._queue.get()
        if isinstance(item, BaseException):
            raise item
        return item[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        with suppress(Empty):
            self._queue.get_nowait()  # room for the one put that may come before the flag is seen
        self._thread.join()
