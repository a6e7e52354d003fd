"""Lists the packets of a plain H.264 or HEVC MP4 from its tables, without demuxing them all.

FFmpeg has read the tables already. PyAV exposes all of them except `ctts`, which turns decoding times into
presentation times, so that one is parsed here. A file that is at all unusual is left to the demuxer.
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
    """Return the packets and their byte offsets in the file, or None if the file must be demuxed instead.

    This moves `source` to an arbitrary position.
    """
    codec = source.codec.codec.canonical_name
    if "mp4" not in source.container.format.name or codec not in ("h264", "hevc"):
        return None
    try:
        return _from_tables(source, codec)
    except (LookupError, ValueError, BackendError, av.FFmpegError):
        return None


def _from_tables(source: Source, codec: str) -> tuple[Packets, Ints] | None:
    rows = ((entry.pos, entry.size, entry.timestamp, entry.flags) for entry in source.stream.index_entries)
    offsets, sizes, dts, flags = np.fromiter(rows, np.dtype((np.int64, 4))).T.copy()
    delays = _delays(source.file, source.stream.index, len(sizes))
    ends, file_size = offsets + sizes, os.fstat(source.file.fileno()).st_size
    if delays is None or not (sizes > 0).all() or (ends > np.append(offsets[1:], file_size)).any():
        return None
    keyframes = np.flatnonzero(flags & _KEYFRAME)
    if codec == "h264":  # here the demuxer takes keyframes from the pictures, so the table must agree
        nal = NalStream(codec, source.codec.extradata or b"")
        if not all(nal.is_idr(_read(source.file, offsets[n], ends[n])) for n in keyframes):
            return None

    # Demux a few packets at each end. They show how the demuxer shifts both clocks, give the last frame's
    # duration, which only the demuxer knows, and must agree with the tables.
    head = Packets.of(islice(source.packets(), _CHECKED_PACKETS), codec)
    pts = dts + delays + (head.pts[0] - dts[0] - delays[0])
    shown = np.where(flags & _DISCARDED, 0, 1)
    source.container.seek(int(pts[keyframes[-1]]), stream=source.stream)
    tail = Packets.of(source.packets(), codec)
    durations = np.append(np.zeros(len(dts) - len(tail.pts), np.int64), tail.durations)
    packets = Packets(
        pts, dts + (head.dts[0] - dts[0]), durations, sizes, flags & _KEYFRAME, shown, np.zeros_like(sizes)
    )
    for demuxed, start in [(head._replace(durations=durations[: len(head.pts)]), 0), (tail, -len(tail.pts))]:
        if not np.array_equal(demuxed, np.array(packets)[:, start:][:, : len(demuxed.pts)]):
            return None
    last_shown = np.where(shown, pts, pts.min()).argmax()
    return (packets, offsets) if durations[last_shown] else None


def _delays(file: BinaryIO, track: int, count: int) -> Ints | None:
    """Return each sample's presentation time minus its decoding time, from the track's `ctts` box.

    The result is None unless the track is plain: unfragmented, with at most one edit, one set of codec
    headers, and exactly the `count` samples that FFmpeg's index lists.
    """

    def child_boxes(parent: _Span, kind: bytes) -> list[_Span]:
        """Return the start and end of the body of each box of this kind inside `parent`."""
        found, (offset, end) = [], parent
        while offset + 8 <= end:
            header = _read(file, offset, offset + 16)
            size, body = int.from_bytes(header[:4]), offset + 8
            if size == 1:  # a 64-bit size follows
                size, body = int.from_bytes(header[8:]), offset + 16
            stop = min(offset + size, end) if size else end
            if stop < body:
                raise ValueError
            if header[4:8] == kind:
                found.append((body, stop))
            offset = stop
        return found

    def word(box: _Span, n: int) -> int:
        """Return the nth 32-bit number of a box's body."""
        return int.from_bytes(_read(file, box[0] + 4 * n, box[0] + 4 * n + 4))

    (movie,) = child_boxes((0, os.fstat(file.fileno()).st_size), b"moov")
    tables = trak = child_boxes(movie, b"trak")[track]
    for kind in (b"mdia", b"minf", b"stbl"):
        (tables,) = child_boxes(tables, kind)
    edits = sum(word(box, 1) for parent in child_boxes(trak, b"edts") for box in child_boxes(parent, b"elst"))
    headers, samples = word(child_boxes(tables, b"stsd")[0], 1), word(child_boxes(tables, b"stsz")[0], 2)
    if child_boxes(movie, b"mvex") or edits > 1 or headers != 1 or samples != count:
        return None
    if not (boxes := child_boxes(tables, b"ctts")):
        return np.zeros(count, np.int64)
    ((start, stop),) = boxes
    runs, delays = np.frombuffer(_read(file, start + 8, stop), ">i4").reshape(-1, 2).T.astype(np.int64)
    return np.repeat(delays, runs) if runs.sum() == count and np.abs(delays).max() < 2**28 else None


def _read(file: BinaryIO, start: int, stop: int) -> bytes:
    return os.pread(file.fileno(), stop - start, start)  # leaves the position, which FFmpeg shares
