"""What a file has lost: its end, or stretches that the demuxer stepped over without a word."""

import re
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from efs_fast.video.container import Source, fraction, open_video
from efs_fast.video.packets import Ints, Packets

# In these, packets follow one another with little between them. Transport streams flag their losses.
_DENSE_FORMATS = ("matroska,webm", "flv")
_OVERHEAD_BYTES, _SLACK_BYTES = 64, 512  # for each packet, and for a cluster's header and the like


def declared_seconds(path: Path, found_seconds: float) -> float:
    """How long the file says that its video is. 0 if it does not say."""
    with open_video(path) as source:
        stream, container = source.stream, source.container
        tick = fraction(stream.time_base)
        if container.format.name == "avi":  # FFmpeg shortens the duration to suit the file's size
            return float(stream.frames * tick)
        if stream.duration:
            return float(stream.duration * tick)
        # The others are the times at which something ends, not lengths.
        start = float((stream.start_time or 0) * tick)
        if tag := re.fullmatch(r"(\d+):(\d\d):(\d\d(?:\.\d+)?)", stream.metadata.get("DURATION", "")):
            return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) - start
        whole = (container.duration or 0) / av.time_base - start
        if container.format.name not in _DENSE_FORMATS or whole <= found_seconds + 1:
            return 0
        # The sound may simply be longer than the picture.
        ends = (_end_seconds(packet) for packet in source.every_packet())
        return whole if max(ends, default=0) - start < whole - 1 else 0


def _end_seconds(packet: av.Packet) -> Fraction:
    return ((packet.pts or 0) + (packet.duration or 0)) * fraction(packet.time_base)


def lost_spans(path: Path, format_name: str, packets: Packets, usual_ticks: int) -> list[tuple[int, int]]:
    """Timestamps from and until which pictures are missing, or are built on missing ones.

    A pause in time alone is a variable frame rate. It is a loss if bytes went missing at the same place.
    """
    pts = packets.pts
    latest, earliest = np.maximum.accumulate(pts), np.minimum.accumulate(pts[::-1])[::-1]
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
        clean = keyframes[keyframes >= n]
        spans.append((int(earliest[n - 1]), int(pts[clean[0]] if len(clean) else latest[-1] + 1)))
    return spans


def _skipped_bytes(source: Source) -> Ints:
    """For each video packet, the bytes since the one before that belong to no stream."""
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
