"""When each frame is shown and which packet holds it, found without decoding where that is safe."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from av import Packet
from av.video import VideoFrame
from numpy.typing import NDArray

from efs_fast.errors import VideoError
from efs_fast.video.container import Source, fraction, open_video
from efs_fast.video.picture import Geometry

Ints = NDArray[np.int64]

_PROBE_PICTURES = 8


@dataclass(frozen=True, eq=False)
class Timeline:
    """A frame index counts displayed frames; a packet number counts non-empty packets as stored."""

    time_base: Fraction
    ticks: Ints
    """By frame index, the time from the first frame. One more entry holds the end of the last."""
    geometry: Geometry
    frame_packets: Ints
    """By frame index, the packet number. Empty, like the three below, unless `seekable`."""
    packet_pts: Ints
    packet_sizes: Ints
    keyframes: Ints
    """The packets at which decoding can start."""

    @property
    def seekable(self) -> bool:
        """Whether timestamps identify the pictures. If not, they are found by counting from the start."""
        return len(self.frame_packets) > 0

    @property
    def duration_seconds(self) -> float:
        return self.seconds(len(self.ticks) - 1)

    @property
    def size_bytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def seconds(self, frame_index: int) -> float:
        return int(self.ticks[frame_index]) * self.time_base.numerator / self.time_base.denominator


class _Stored(NamedTuple):
    pts: int | None
    dts: int | None
    duration: int
    size: int
    keyframe: bool
    shown: bool


def read_timeline(path: Path, warnings: list[str]) -> Timeline:
    with open_video(path) as source:
        packets, probe, suspect = _scan(source, warnings)
        stream, format_name = source.stream, source.container.format.name
        if not probe or not stream.time_base:
            raise VideoError(f"{path} has no frame that can be decoded")
        if len(packets) == 1 and format_name.endswith("_pipe"):
            raise VideoError(f"{path} is a still picture, not a video")
        time_base, geometry = fraction(stream.time_base), Geometry.of(stream, probe[0])
        usual_ticks = max(1, round(1 / ((fraction(stream.guessed_rate) or 25) * time_base)))
        declared_ticks = stream.duration or 0

    times = _trusted_pts(packets, [frame.pts for frame in probe])
    if times is None or suspect:
        decoded, durations = _census(path, usual_ticks)
        if decoded != times:
            times = None
    if times is None:
        ticks = _best_clock(packets, decoded, durations)
        tables = [np.empty(0, np.int64)] * 4
    else:
        number = {packet.pts: n for n, packet in enumerate(packets)}
        ticks = [*times, times[-1] + (packets[number[times[-1]]].duration or usual_ticks)]
        tables = [
            np.array([number[pts] for pts in times], np.int64),
            np.array([packet.pts for packet in packets], np.int64),
            np.array([packet.size for packet in packets], np.int64),
            np.array([n for n, packet in enumerate(packets) if packet.keyframe or n == 0], np.int64),
        ]
    timeline = Timeline(time_base, np.array(ticks, np.int64) - ticks[0], geometry, *tables)
    if (declared := float(declared_ticks * time_base)) > timeline.duration_seconds + 1:
        warnings.append(
            f"the video declares {declared:.1f} s, but its frames end at {timeline.duration_seconds:.1f} s"
        )
    return timeline


def _scan(source: Source, warnings: list[str]) -> tuple[list[_Stored], list[VideoFrame], bool]:
    """Lists the packets and decodes the first few. Also says if the list could mislead unnoticed."""
    packets: list[_Stored] = []
    probe: list[VideoFrame] = []
    cut_short = False
    for packet in source.packets():
        if len(probe) < _PROBE_PICTURES:
            probe += source.decode_or_skip(packet)
        key, shown = packet.is_keyframe, _is_shown(packet, source.codec.name)
        packets.append(_Stored(packet.pts, packet.dts, packet.duration or 0, packet.size, key, shown))
        cut_short = packet.is_corrupt
    if len(probe) < _PROBE_PICTURES:
        probe += source.decode_or_skip(None)
    if cut_short:
        warnings.append("the file ends in the middle of a frame")
        packets.pop()

    pts = [packet.pts or 0 for packet in packets]
    # A codec that reorders under timestamps that never do: they may just count the packets.
    suspect = bool(source.codec.has_b_frames) and pts == sorted(pts)
    # Interlaced H.264 may store the two halves of any picture as two packets.
    suspect |= source.codec.name == "h264" and any(frame.interlaced_frame for frame in probe)
    return packets, probe, suspect


def _is_shown(packet: Packet, codec: str) -> bool:
    # An edit list hides packets by a flag. VP8 hides its reference pictures by a bit in their header.
    return not packet.is_discard and (codec != "vp8" or bool(memoryview(packet)[0] & 0x10))


def _trusted_pts(packets: list[_Stored], probe: list[int | None]) -> list[int] | None:
    """The frames' timestamps in order, if they are unique, never restart and match the probe."""
    dts = [packet.dts for packet in packets if packet.dts is not None]
    distinct = {packet.pts for packet in packets} - {None}
    if len(distinct) < len(packets) or dts != sorted(dts) or probe[0] is None:
        return None
    # A stream that was cut inside a GOP starts with pictures that cannot be decoded.
    times = sorted(p.pts for p in packets if p.shown and p.pts is not None and p.pts >= probe[0])
    return times if times[: len(probe)] == probe else None


def _census(path: Path, usual_ticks: int) -> tuple[list[int | None], list[int]]:
    """Decodes everything for each picture's timestamp and duration. Time runs on across a restart."""
    found: list[tuple[int | None, int]] = []
    offset, last = 0, None
    with open_video(path) as source:
        for packet in source.packets():
            if packet.dts is not None:
                if last is not None and packet.dts < last:
                    offset += last + (packet.duration or usual_ticks) - packet.dts
                last = packet.dts
            if packet.pts is not None:
                packet.pts += offset
            found += [(frame.pts, frame.duration) for frame in source.decode_or_skip(packet)]
        found += [(frame.pts, frame.duration) for frame in source.decode_or_skip(None)]
    return [pts for pts, _ in found], [duration or usual_ticks for _, duration in found]


def _best_clock(packets: list[_Stored], decoded: list[int | None], durations: list[int]) -> list[int]:
    """Pictures leave a decoder in order whatever their labels, so the nth gets the nth smallest time."""
    for clock in (decoded, [packet.dts for packet in packets]):
        times = sorted(time for time in clock if time is not None)
        if len(times) == len(clock) == len(decoded):
            return [*times, times[-1] + durations[-1]]
    return list(accumulate(durations, initial=0))
