"""Measures how long each stage of the pipeline is busy, although the stages overlap."""

from collections.abc import Generator
from contextlib import closing
from threading import Lock
from time import perf_counter
from typing import TypeVar

from efs_fast.base import trace

T = TypeVar("T")


class Stopwatch:
    """Adds up the wall time during which at least one thread is inside a `with` block on it.

    Args:
        name: What a trace calls each of these blocks.

    Attributes:
        seconds: The total so far. It is updated whenever the last thread leaves.
    """

    def __init__(self, name: str) -> None:
        self._name, self.seconds = name, 0.0
        self._threads_inside = 0
        self._busy_since = 0.0
        self._lock = Lock()

    def __enter__(self) -> None:
        trace.begin(self._name)
        with self._lock:
            if self._threads_inside == 0:
                self._busy_since = perf_counter()
            self._threads_inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._threads_inside -= 1
            if self._threads_inside == 0:
                self.seconds += perf_counter() - self._busy_since
        trace.end()

    def over(self, source: Generator[T, None, None]) -> Generator[T, None, None]:
        """Yield the items of `source`, timing the making of each but not the wait for it to be taken."""
        with closing(source):
            while True:
                with self:
                    try:
                        item = next(source)
                    except StopIteration:
                        return
                yield item


class Timings:
    """The stopwatches of one call, named as the stages are in the paper's timing table.

    Attributes:
        video_reading: Reading and decoding the video.
        vision_signal: Running the structure model.
        semantic_signal: Running the relevance model.
        selection: Picking frames from the signals.
        start_up: Loading models and building engines.
    """

    def __init__(self) -> None:
        self.video_reading = Stopwatch("video_reading")
        self.vision_signal = Stopwatch("vision_signal")
        self.semantic_signal = Stopwatch("semantic_signal")
        self.selection = Stopwatch("selection")
        self.start_up = Stopwatch("start_up")
        self._began = perf_counter()

    def to_dict(self) -> dict[str, float]:
        """Return each stage's seconds, and as `total` the wall time so far less `start_up`."""
        seconds = {name: watch.seconds for name, watch in vars(self).items() if isinstance(watch, Stopwatch)}
        seconds["total"] = perf_counter() - self._began - self.start_up.seconds
        return {name: round(value, 6) for name, value in seconds.items()}
