"""The CPU decoder, on PyAV. It skips all that the wanted frames do not need, and stays bit-exact."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from typing import TypeVar

import av
from av.video import VideoFrame

from efs_fast.threads import Prefetch, usable_cores
from efs_fast.timing import Stopwatch
from efs_fast.video.container import open_video
from efs_fast.video.picture import Converter, Pixels
from efs_fast.video.plan import KeyframeRange, Plan
from efs_fast.video.seeking import PacketReader, ShortcutError

T = TypeVar("T")
Decoded = Generator[tuple[int, T], None, None]

_MAX_THREADS = 32
_QUEUED_BYTES = 1 << 30


def decode(plan: Plan, finish: Callable[[Pixels], T], busy: Stopwatch, warnings: list[str]) -> Decoded[T]:
    done = 0
    if plan.timeline.seekable:
        with suppress(ShortcutError):
            for item in _in_parallel(plan, finish, busy):
                done += 1
                yield item
            return
    yield from busy.over(_from_the_start(plan, plan.frames[done:], finish, warnings))


def _in_parallel(plan: Plan, finish: Callable[[Pixels], T], busy: Stopwatch) -> Decoded[T]:
    """Deals the ranges out in turn, and collects their frames in the same turn."""
    ranges, cores = plan.ranges(), min(usable_cores(), _MAX_THREADS)
    count = min(cores, len(ranges))
    frame_bytes = 3 * plan.timeline.geometry.width * plan.timeline.geometry.height
    depth = min(max(_QUEUED_BYTES // (count * frame_bytes), 1), 16)
    with ExitStack() as stack:
        shares = (_decode_ranges(plan, ranges[n::count], finish, cores // count) for n in range(count))
        workers = [stack.enter_context(Prefetch(busy.over(share), depth)) for share in shares]
        for n, span in enumerate(ranges):
            for _ in span.wanted:
                yield next(workers[n % count])


def _decode_ranges(
    plan: Plan, ranges: list[KeyframeRange], finish: Callable[[Pixels], T], threads: int
) -> Decoded[T]:
    convert = Converter(plan.timeline.geometry)
    with PacketReader(plan.path, plan.timeline) as reader:
        codec = reader.source.codec
        codec.thread_type, codec.thread_count = "FRAME", threads
        codec.open()  # before any skip_frame, which the AV1 decoder reads only as it opens
        if ranges[0].first > 0:
            # The first packet may hold headers that are never repeated, such as the version of
            # x264 whose bugs the decoder has to follow.
            reader.source.decode_or_skip(next(reader.read(KeyframeRange(0, 0, {}))))
            reader.source.decode_or_skip(None)
        for span in ranges:
            missing = list(reversed(span.wanted))
            for frame in _pictures(reader, span):
                if frame.is_corrupt and frame.pts >= plan.timeline.packet_pts[span.first]:
                    raise ShortcutError
                if missing and frame.pts == missing[-1]:
                    yield span.wanted[missing.pop()], finish(convert(frame))
            if missing:
                raise ShortcutError


def _pictures(reader: PacketReader, span: KeyframeRange) -> Generator[VideoFrame, None, None]:
    codec = reader.source.codec
    codec.flush_buffers()
    try:
        for packet in reader.read(span):
            codec.skip_frame = "DEFAULT" if packet.pts in span.wanted else "NONREF"
            yield from codec.decode(packet)
        yield from codec.decode(None)  # pictures held back for reordering
    except av.FFmpegError as error:
        raise ShortcutError from error


def _from_the_start(
    plan: Plan, frames: list[int], finish: Callable[[Pixels], T], warnings: list[str]
) -> Decoded[T]:
    """The plain route. One thread, so that damage is concealed in the same way every time."""
    timeline, convert = plan.timeline, Converter(plan.timeline.geometry)
    # A picture is known by its timestamp where those are sound, and otherwise by counting.
    keys = timeline.packet_pts[timeline.frame_packets[frames]].tolist() if timeline.seekable else frames
    missing, latest = dict(zip(keys, frames, strict=True)), -1
    damaged = []
    with open_video(plan.path) as source:
        for count, frame in enumerate(source.pictures()):
            key = frame.pts if timeline.seekable else count
            if missing.get(key, -1) > latest:
                latest = missing.pop(key)
                if frame.is_corrupt:
                    damaged.append(latest)
                yield latest, finish(convert(frame))
                if latest == frames[-1]:
                    break
    for found, problem in [(list(missing.values()), "cannot be decoded"), (damaged, "are damaged")]:
        if found:
            first, last = timeline.seconds(found[0]), timeline.seconds(found[-1])
            warnings.append(
                f"{len(found)} of the wanted frames {problem}, from {first:.1f} s to {last:.1f} s"
            )
