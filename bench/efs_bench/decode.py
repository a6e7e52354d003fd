"""Compare our decoders with other libraries, all returning the same full-size RGB frames on the host."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from efs_bench.measure import Cost, interleaved
from efs_fast import sample_frames
from efs_fast.base.errors import first_line
from efs_fast.video.decoders import DECODERS

Frames = Iterator[np.ndarray]

OURS = "efs-fast cpu"
_BATCH = 64
_DECORD_BYTES = 7 * 10**9  # enough for the sampled frames of the paper's long videos at 720p


@dataclass(frozen=True)
class Reading:
    """Hold one reader's cost, and how closely its frames match our CPU decoder's."""

    cost: Cost
    identical: int
    """The number of frames that match our CPU decoder's bit for bit."""
    worst_error: float
    """The mean absolute difference of the worst frame, in levels out of 255."""


def _each_second(spans: np.ndarray) -> list[int]:
    """Return the indices of the frames on screen at whole seconds.

    `spans` holds decord's FP32 start and end time of each frame.
    """
    starts = spans[:, 0] - spans[0, 0]
    instants = np.arange(spans[-1, 1] - spans[0, 0] - 0.002) + 0.002
    return list(np.unique(np.searchsorted(starts, instants) - 1).tolist())


# The other libraries get the list of wanted frames at no cost, and convert only those frames to RGB.


def plain_pyav(video: Path, wanted: list[int], threads: int) -> Frames:
    """Decode every frame with PyAV, and yield the wanted ones as RGB.

    Args:
        video: Path of the video file.
        wanted: Indices of the frames to yield.
        threads: Number of decoding threads, or 0 to let FFmpeg choose.
    """
    reformatter, chosen = VideoReformatter(), set(wanted)
    with av.open(video) as container:
        stream = container.streams.video[0]
        stream.thread_type, stream.thread_count = "AUTO", threads
        for index, frame in enumerate(container.decode(stream)):
            if index in chosen:
                yield reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()


def decord(video: Path, wanted: list[int]) -> Frames:
    """Yield the frames at the `wanted` indices, decoded by decord."""
    import torch

    for part in decord_parts(video, wanted):
        yield from torch.from_dlpack(part.to_dlpack()).numpy()  # decord's asnumpy() would copy


def decord_parts(video: Path, wanted: list[int]) -> Iterator[Any]:
    """Read the wanted frames with decord, in one call if they fit in memory.

    Each call gets a new reader, which is closed at once. An open reader would keep decoding in the
    background, and discard that work at the next call.

    Args:
        video: Path of the video file.
        wanted: Indices of the frames to read. An empty list is filled in place with one frame per second.

    Yields:
        A decord array of frames for each call.
    """
    with av.open(video) as container:
        context = container.streams.video[0].codec_context
        start, count = 0, _DECORD_BYTES // (3 * context.width * context.height)
    while start == 0 or start < len(wanted):
        reader = import_module("decord").VideoReader(str(video))
        wanted += [] if wanted else _each_second(reader.get_frame_timestamp(range(len(reader))))
        part, start = reader.get_batch(wanted[start : start + count]), start + count
        del reader
        yield part
        del part


def torchcodec(video: Path, wanted: list[int]) -> Frames:
    """Yield the frames at the `wanted` indices, decoded by torchcodec."""
    reader = import_module("torchcodec.decoders").VideoDecoder(
        video, dimension_order="NHWC", num_ffmpeg_threads=0
    )
    for start in range(0, len(wanted), _BATCH):
        yield from reader.get_frames_at(wanted[start : start + _BATCH]).data.numpy()


def ours(video: Path, fps: float, decoder: str) -> Frames:
    """Yield the frames that efs-fast samples at `fps` with the named decoder."""
    return (frame.pixels for frame in sample_frames(video, fps, decoder))


def compare_decoders(video: Path, fps: float, rounds: int) -> tuple[int, dict[str, Reading | str]]:
    """Time every reader on one video, and compare its frames with our CPU decoder's.

    Args:
        video: Path of the video file.
        fps: Frames to sample per second of video.
        rounds: How often to time each reader.

    Returns:
        The number of sampled frames, and for each reader's name either its `Reading` or the reason why it
        failed.
    """
    wanted = [frame.frame_index for frame in sample_frames(video, fps)]
    # Ours go first: if decord is imported before CUDA starts, it crashes the process.
    readers: dict[str, Callable[[], Frames]] = {
        **{f"efs-fast {name}": partial(ours, video, fps, name) for name in DECODERS},
        "PyAV, one thread": partial(plain_pyav, video, wanted, 1),
        "PyAV": partial(plain_pyav, video, wanted, 0),
        "decord": partial(decord, video, wanted),
        "torchcodec": partial(torchcodec, video, wanted),
    }
    differences, failures = {}, {}
    for name, read in readers.items():
        try:
            differences[name] = [_difference(a, b) for a, b in zip(readers[OURS](), read(), strict=True)]
        except Exception as error:  # each library raises its own exception types
            failures[name] = first_line(error).removeprefix("decoder ")
    costs = interleaved({name: partial(_drain, readers[name]) for name in differences}, rounds)
    readings = {
        name: Reading(cost, differences[name].count(0), max(differences[name]))
        for name, cost in costs.items()
    }
    return len(wanted), {**readings, **failures}


def _drain(read: Callable[[], Frames]) -> None:
    deque(read(), 0)


def _difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape:
        raise ValueError(f"its frames have shape {theirs.shape}, not {ours.shape}")
    return 0 if np.array_equal(ours, theirs) else float(np.abs(ours.astype(np.int16) - theirs).mean())
