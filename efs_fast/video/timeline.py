"""When each frame is shown and which packet holds it, found without decoding where that is safe."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
from av import Packet
from av.video import VideoFrame

from efs_fast.errors import VideoError
from efs_fast.video import mp4
from efs_fast.video.container import Source, fraction, open_video
from efs_fast.video.packets import NO_TIME, Ints, Packets
from efs_fast.video.picture import Geometry

_NONE = np.empty(0, np.int64)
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
    packet_offsets: Ints = field(default_factory=_NONE.copy)
    """Where in the file each packet's bytes are, if that is known. An index does not keep them."""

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


def read_timeline(path: Path, warnings: list[str]) -> Timeline:
    with open_video(path) as source:
        listed = mp4.list_packets(source)
    with open_video(path) as source:
        probe: list[VideoFrame] = []
        stream, format_name, codec = source.stream, source.container.format.name, source.codec.name
        if listed:
            (packets, offsets), probe = listed, list(islice(source.pictures(), _PROBE_PICTURES))
        else:
            packets, offsets = Packets.of(_probed(source, probe), codec), _NONE
        if not probe or not stream.time_base:
            raise VideoError(f"{path} has no frame that can be decoded")
        if packets.corrupt[-1]:
            warnings.append("the file ends in the middle of a frame")
            packets = Packets(*(column[:-1] for column in packets))
        if len(packets.pts) == 1 and format_name.endswith("_pipe"):
            raise VideoError(f"{path} is a still picture, not a video")
        time_base, geometry = fraction(stream.time_base), Geometry.of(stream, probe[0])
        usual_ticks = max(1, round(1 / ((fraction(stream.guessed_rate) or 25) * time_base)))
        declared_ticks = stream.duration or 0
        # A codec that reorders under timestamps that never do: they may just count the packets.
        suspect = bool(source.codec.has_b_frames) and _ascends(packets.pts)
        # Interlaced H.264 may store the two halves of any picture as two packets.
        suspect |= codec == "h264" and any(frame.interlaced_frame for frame in probe)

    order = _display_order(packets, [frame.pts for frame in probe])
    if order is None or suspect:
        decoded, durations = _census(path, usual_ticks)
        if order is not None and decoded != packets.pts[order].tolist():
            order = None
    if order is None:
        ticks, tables = np.array(_best_clock(packets, decoded, durations), np.int64), [_NONE] * 5
    else:
        times = packets.pts[order]
        ticks = np.append(times, times[-1] + (packets.durations[order[-1]] or usual_ticks))
        tables = [order, packets.pts, packets.sizes, np.union1d(0, np.flatnonzero(packets.keyframe)), offsets]
    timeline = Timeline(time_base, ticks - ticks[0], geometry, *(table.copy() for table in tables))
    if (declared := float(declared_ticks * time_base)) > timeline.duration_seconds + 1:
        warnings.append(
            f"the video declares {declared:.1f} s, but its frames end at {timeline.duration_seconds:.1f} s"
        )
    return timeline


def _probed(source: Source, probe: list[VideoFrame]) -> Iterator[Packet]:
    """Every packet. The first few pictures are added to `probe` on the way."""
    for packet in source.packets():
        if len(probe) < _PROBE_PICTURES:
            probe += source.decode_or_skip(packet)
        yield packet
    if len(probe) < _PROBE_PICTURES:
        probe += source.decode_or_skip(None)


def _ascends(times: Ints) -> bool:
    return bool((times[1:] >= times[:-1]).all())


def _display_order(packets: Packets, probe: list[int | None]) -> Ints | None:
    """The frames' packet numbers, if their timestamps are unique, never restart and match the probe."""
    order = packets.pts.argsort()
    times, dts = packets.pts[order], packets.dts[packets.dts != NO_TIME]
    if NO_TIME in times or (times[1:] == times[:-1]).any() or not _ascends(dts) or probe[0] is None:
        return None
    # A stream that was cut inside a GOP starts with pictures that cannot be decoded.
    order = order[(packets.shown[order] == 1) & (times >= probe[0])]
    return order if packets.pts[order[: len(probe)]].tolist() == probe else None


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


def _best_clock(packets: Packets, decoded: list[int | None], durations: list[int]) -> list[int]:
    """Pictures leave a decoder in order whatever their labels, so the nth gets the nth smallest time."""
    for clock in (decoded, packets.dts.tolist()):
        times = sorted(time for time in clock if time is not None and time != NO_TIME)
        if len(times) == len(clock) == len(decoded):
            return [*times, times[-1] + durations[-1]]
    return list(accumulate(durations, initial=0))
