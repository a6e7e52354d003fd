"""Sampling against a plain PyAV loop that returns the same full-size frames."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from efs_bench.measure import Cost, interleaved
from efs_fast import sample_frames


def plain_pyav(video: Path, wanted: set[int], threaded: bool) -> Iterator[np.ndarray]:
    """Decodes every frame and converts only the wanted ones. It is told which those are for free."""
    reformatter = VideoReformatter()
    with av.open(video) as container:
        stream = container.streams.video[0]
        stream.thread_type, stream.thread_count = "AUTO", 0 if threaded else 1
        for n, frame in enumerate(container.decode(stream)):
            if n in wanted:
                yield reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()


def compare_decoders(video: Path, fps: float, rounds: int) -> tuple[dict[str, Cost], int, int]:
    """The costs, how many frames are bit for bit the same, and how many there are."""
    wanted = {frame.frame_index for frame in sample_frames(video, fps)}
    pairs = zip(sample_frames(video, fps), plain_pyav(video, wanted, threaded=True), strict=False)
    same = sum(np.array_equal(ours.pixels, theirs) for ours, theirs in pairs)
    costs = interleaved(
        {
            "PyAV, one thread": lambda: deque(plain_pyav(video, wanted, threaded=False), 0),
            "PyAV, all cores": lambda: deque(plain_pyav(video, wanted, threaded=True), 0),
            "efs-fast": lambda: deque(sample_frames(video, fps), 0),
        },
        rounds,
    )
    return costs, same, len(wanted)
