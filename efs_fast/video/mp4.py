"""The packets of a plain H.264 or HEVC MP4, listed from its tables without demuxing them all.

FFmpeg has read the tables already, and PyAV shows them all but the one that turns decoding times into
presentation times. Whatever is at all unusual is left to the demuxer.
"""

import os
from itertools import islice
from typing import BinaryIO

import av
import numpy as np

from efs_fast.base.errors import BackendError
from efs_fast.video.container import Source
from efs_fast.video.nal import NalStream
from efs_fast.video.packets import Ints, Packets

_Span = tuple[int, int]

_CHECKED_PACKETS = 32
_KEYFRAME, _DISCARDED = 1, 2  # the flags of an index entry


def list_packets(source: Source) -> tuple[Packets, Ints] | None:
    """The packets and their offsets in the file, or None. Leaves `source` at any position."""
    codec = source.codec.codec.canonical_name
    if "mp4" not in source.container.format.name or codec not in ("h264", "hevc"):
        return None
    try:
        return _from_tables(source, codec)
    except (LookupError, ValueError, BackendError, av.FFmpegError):
        return None


def _from_tables(source: Source, codec: str) -> tuple[Packets, Ints] | None:
    rows = ((e.pos, e.size, e.timestamp, e.flags) for e in source.stream.index_entries)
    offsets, sizes, dts, flags = np.fromiter(rows, np.dtype((np.int64, 4))).T.copy()
    delays = _delays(source.file, source.stream.index, len(sizes))
    ends, file_size = offsets + sizes, os.fstat(source.file.fileno()).st_size
    if delays is None or not (sizes > 0).all() or (ends > np.append(offsets[1:], file_size)).any():
        return None
    keyframes = np.flatnonzero(flags & _KEYFRAME)
    if codec == "h264":  # for which the demuxer believes the pictures, not the table
        nal = NalStream(codec, source.codec.extradata or b"")
        if not all(nal.is_idr(_read(source.file, offsets[n], ends[n])) for n in keyframes):
            return None

    # The demuxer shifts both clocks, and alone knows the last duration. It must agree at both ends.
    head = Packets.of(islice(source.packets(), _CHECKED_PACKETS), codec)
    pts, shown = dts + delays + (head.pts[0] - dts[0] - delays[0]), 1 - (flags & _DISCARDED) // _DISCARDED
    source.container.seek(int(pts[keyframes[-1]]), stream=source.stream)
    tail = Packets.of(source.packets(), codec)
    durations = np.append(np.zeros(len(dts) - len(tail.pts), np.int64), tail.durations)
    packets = Packets(
        pts, dts + (head.dts[0] - dts[0]), durations, sizes, flags & _KEYFRAME, shown, np.zeros_like(sizes)
    )
    for found, start in [(head._replace(durations=durations[: len(head.pts)]), 0), (tail, -len(tail.pts))]:
        if not np.array_equal(found, np.array(packets)[:, start:][:, : len(found.pts)]):
            return None
    return (packets, offsets) if durations[np.where(shown, pts, pts.min()).argmax()] else None


def _delays(file: BinaryIO, track: int, count: int) -> Ints | None:
    """From decoding to presentation, if the index lists all the track's samples under one set of headers."""

    def inside(parent: _Span, kind: bytes) -> list[_Span]:
        found, (at, end) = [], parent
        while at + 8 <= end:
            header = _read(file, at, at + 16)
            size, body = int.from_bytes(header[:4]), at + 8
            if size == 1:
                size, body = int.from_bytes(header[8:]), at + 16
            stop = min(at + size, end) if size else end
            if stop < body:
                raise ValueError
            found += [(body, stop)] * (header[4:8] == kind)
            at = stop
        return found

    def word(box: _Span, n: int) -> int:
        return int.from_bytes(_read(file, box[0] + 4 * n, box[0] + 4 * n + 4))

    (movie,) = inside((0, os.fstat(file.fileno()).st_size), b"moov")
    tables = trak = inside(movie, b"trak")[track]
    for kind in (b"mdia", b"minf", b"stbl"):
        (tables,) = inside(tables, kind)
    edits = sum(word(box, 1) for parent in inside(trak, b"edts") for box in inside(parent, b"elst"))
    headers, samples = word(inside(tables, b"stsd")[0], 1), word(inside(tables, b"stsz")[0], 2)
    if inside(movie, b"mvex") or edits > 1 or headers != 1 or samples != count:
        return None
    if not (boxes := inside(tables, b"ctts")):
        return np.zeros(count, np.int64)
    ((start, stop),) = boxes
    runs, delays = np.frombuffer(_read(file, start + 8, stop), ">i4").reshape(-1, 2).T.astype(np.int64)
    return np.repeat(delays, runs) if runs.sum() == count and np.abs(delays).max() < 2**28 else None


def _read(file: BinaryIO, start: int, stop: int) -> bytes:
    return os.pread(file.fileno(), stop - start, start)  # FFmpeg shares the file's position
