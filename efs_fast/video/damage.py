"""Finds what a file has lost: its end, or stretches that the demuxer skipped silently."""

import re
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from efs_fast.video.container import Source, fraction, open_video
from efs_fast.video.packets import Ints, Packets

# These formats store little between packets, so unexplained bytes reveal a loss. Transport streams need no
# such test, because they flag their losses.
_DENSE_FORMATS = ("matroska,webm", "flv")
_OVERHEAD_BYTES, _SLACK_BYTES = 64, 512  # for each packet, and for a cluster's header and the like


def declared_seconds(path: Path, found_seconds: float) -> float:
    """Return the length that the file declares for its video, or 0 if it declares none.

    Args:
        path: The video file.
        found_seconds: The length of the frames that were found. The container's own duration counts only if
            it is over a second longer than this and than every stream's packets.
    """
    with open_video(path) as source:
        stream, container = source.stream, source.container
        tick = fraction(stream.time_base)
        if container.format.name == "avi":  # FFmpeg shortens the duration to suit the file's size
            return float(stream.frames * tick)
        if stream.duration:
            return float(stream.duration * tick)
        # The remaining sources give end times, not lengths, so the start is subtracted.
        start = float((stream.start_time or 0) * tick)
        if tag := re.fullmatch(r"(\d+):(\d\d):(\d\d(?:\.\d+)?)", stream.metadata.get("DURATION", "")):
            return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) - start
        container_seconds = (container.duration or 0) / av.time_base - start
        if container.format.name not in _DENSE_FORMATS or container_seconds <= found_seconds + 1:
            return 0
        # The sound may simply be longer than the picture.
        ends = (_end_seconds(packet) for packet in source.every_packet())
        return container_seconds if max(ends, default=0) - start < container_seconds - 1 else 0


def _end_seconds(packet: av.Packet) -> Fraction:
    return ((packet.pts or 0) + (packet.duration or 0)) * fraction(packet.time_base)


def lost_spans(path: Path, format_name: str, packets: Packets, usual_ticks: int) -> list[tuple[int, int]]:
    """Find the stretches in which pictures are missing, or depend on missing ones.

    A pause in the timestamps alone is just a variable frame rate. It is a loss only if bytes went missing
    at the same place.

    Args:
        path: The video file.
        format_name: FFmpeg's name for the container format.
        packets: The video's packets.
        usual_ticks: The usual duration of a frame, in the stream's time base.

    Returns:
        Each stretch's first timestamp, and the timestamp at which it ends: that of the next keyframe, or
        one past the last frame.
    """
    pts = packets.pts
    # Pictures are stored out of order, so compare the latest time so far with the earliest still to come.
    latest = np.maximum.accumulate(pts)
    earliest = np.minimum.accumulate(pts[::-1])[::-1]
    after_pauses = 1 + np.flatnonzero(earliest[1:] - latest[:-1] > 1.5 * usual_ticks)
    if not len(after_pauses):
        return []
    if format_name in _DENSE_FORMATS:
        with open_video(path) as source:
            skipped = _skipped_bytes(source)
        holes = [n for n in after_pauses if skipped[n] > _SLACK_BYTES]
    else:
        holes = [n for n in after_pauses if packets.corrupt[max(n - 3, 0) : n + 2].any()]
    keyframes, spans = np.flatnonzero(packets.keyframe), []
    for n in holes:
        # The packet before a hole may reach into it.
        later_keyframes = keyframes[keyframes >= n]
        spans.append(
            (int(earliest[n - 1]), int(pts[later_keyframes[0]] if len(later_keyframes) else latest[-1] + 1))
        )
    return spans


def _skipped_bytes(source: Source) -> Ints:
    """Return, for each video packet, how many bytes since the one before belong to no stream."""
    skipped, end = [], None
    for packet in source.every_packet():
        if packet.stream is source.stream and packet.pos is not None:
            skipped.append(0 if end is None else packet.pos - end)
            end = packet.pos
        elif packet.stream is source.stream:
            skipped.append(0)
        if end is not None:
            end += packet.size + _OVERHEAD_BYTES
    return np.array(skipped, np.int64)
