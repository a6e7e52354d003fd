"""One run of a decoder, and how its ranges are shared among threads."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from efs_fast.base.threads import Prefetch
from efs_fast.base.timing import Stopwatch
from efs_fast.video.plan import KeyframeRange, Plan

Pictures = list[Any]
"""Arrays or tensors, each H x W x 3 uint8."""
Decoded = Generator[tuple[int, Pictures], None, None]
"""Each frame's index and pictures, in order."""

_QUEUED_BYTES = 1 << 30
_SLACK_FRAMES = 16


@dataclass(frozen=True)
class Job:
    plan: Plan
    finish: Callable[[Any], Pictures] = lambda pixels: [pixels]
    """From a batch of upright RGB frames, batches of what is wanted of them. Only these wait in queues."""
    busy: Stopwatch = field(default_factory=lambda: Stopwatch("video_reading"))
    warnings: list[str] = field(default_factory=list)
    """Where frames that cannot be decoded, and so are left out, are reported."""
    device: str = "cpu"
    damaged: list[int] = field(default_factory=list)
    """Where frames that decode with errors are noted, before they are given out."""

    def finish_one(self, pixels: Any) -> Pictures:
        return [pictures[0] for pictures in self.finish(pixels[None])]

    def in_parallel(
        self, ranges: list[KeyframeRange], threads: int, work: Callable[[list[KeyframeRange]], Decoded]
    ) -> Decoded:
        """Deals the ranges out in turn, and collects their frames in the same turn."""
        count = min(threads, len(ranges))
        # A thread keeps busy while it waits for its turn only if it has room for a whole range.
        depth = max(len(span.wanted) for span in ranges) + _SLACK_FRAMES
        limit = _QUEUED_BYTES // count

        def weigh(item: tuple[int, Pictures]) -> int:
            return max(sum(picture.nbytes for picture in item[1]), limit // depth + 1)

        with ExitStack() as stack:
            shares = (self.busy.over(work(ranges[n::count])) for n in range(count))
            workers = [stack.enter_context(Prefetch(share, limit, weigh, "decoder")) for share in shares]
            for n, span in enumerate(ranges):
                for _ in span.wanted:
                    yield next(workers[n % count])
