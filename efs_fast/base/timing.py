"""Busy time of stages that overlap."""

from collections.abc import Generator
from contextlib import closing
from threading import Lock
from time import perf_counter
from typing import TypeVar

from efs_fast.base import trace

T = TypeVar("T")


class Stopwatch:
    """Adds up the wall time during which at least one thread is inside it."""

    def __init__(self, name: str) -> None:
        self._name, self.seconds = name, 0.0
        self._inside = 0
        self._since = 0.0
        self._lock = Lock()

    def __enter__(self) -> None:
        trace.begin(self._name)
        with self._lock:
            if self._inside == 0:
                self._since = perf_counter()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                self.seconds += perf_counter() - self._since
        trace.end()

    def over(self, source: Generator[T, None, None]) -> Generator[T, None, None]:
        """Times the making of each item, but not the wait for it to be taken."""
        with closing(source):
            while True:
                with self:
                    try:
                        item = next(source)
                    except StopIteration:
                        return
                yield item


class Timings:
    """One call's stages, named as in the paper's timing table."""

    def __init__(self) -> None:
        self.video_reading = Stopwatch("video_reading")
        self.vision_signal = Stopwatch("vision_signal")
        self.semantic_signal = Stopwatch("semantic_signal")
        self.selection = Stopwatch("selection")
        self.start_up = Stopwatch("start_up")
        self._began = perf_counter()

    def to_dict(self) -> dict[str, float]:
        """`total` is the wall time so far, less the loading and building in `start_up`."""
        seconds = {name: watch.seconds for name, watch in vars(self).items() if isinstance(watch, Stopwatch)}
        seconds["total"] = perf_counter() - self._began - self.start_up.seconds
        return {name: round(value, 6) for name, value in seconds.items()}
