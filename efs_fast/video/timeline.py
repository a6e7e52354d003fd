"""When each frame is shown and which packet holds it, found without decoding where that is safe."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import accumulate, groupby, islice
from pathlib import Path

import numpy as np
from av import Packet
from av.video import VideoFrame
from av.video.frame import PictureType

from efs_fast.base.errors import VideoError
from efs_fast.video import damage, mp4
from efs_fast.video.container import Source, check_size, fraction, open_video, undecodable
from efs_fast.video.packets import NO_TIME, Ints, Packets
from efs_fast.video.picture import Geometry

_NONE = np.empty(0, np.int64)
_PROBE_PICTURES = 8
_STILL_FORMATS, _STILL_BRANDS = ("_pipe", "image2", "gif", "apng", "ico"), ("avif", "heic", "heix", "mif1")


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
    garbled: Ints = field(default_factory=_NONE.copy)
    """The frames that are built on lost data, and so are no candidates. An index does not keep them."""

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
            raise undecodable(path)
        if cut_short := bool(packets.corrupt[-1]):
            packets = Packets(*(column[:-1] for column in packets))
            if not len(packets.pts):
                raise VideoError(f"{path} ends in the middle of its first frame")
        brand = source.container.metadata.get("major_brand")
        if len(packets.pts) == 1 and (format_name.endswith(_STILL_FORMATS) or brand in _STILL_BRANDS):
            raise VideoError(f"{path} is a still picture, not a video")
        time_base, geometry = fraction(stream.time_base), Geometry.of(stream, probe[0])
        usual_ticks = max(1, round(1 / ((fraction(stream.guessed_rate) or 25) * time_base)))
        check_size(path, max(1, round(geometry.width * geometry.pixel_aspect)), geometry.height)
        met_garbage = source.met_garbage
        # A codec that reorders under timestamps that never do: they may just count the packets.
        suspect = bool(source.codec.has_b_frames) and _ascends(packets.pts)
        # Interlaced H.264 may store the two halves of any picture as two packets.
        suspect |= codec == "h264" and any(frame.interlaced_frame for frame in probe)

    order = _display_order(packets, [frame.pts for frame in probe])
    if order is None or suspect:
        decoded, durations, longest_b_run = _census(path, usual_ticks)
        if order is not None and decoded != packets.pts[order].tolist():
            order = None
    if order is None:
        ticks, tables = np.array(_best_clock(packets, decoded, durations), np.int64), [_NONE] * 5
        # An encoder that packs B-frames into AVI writes an empty chunk for each frame of its delay.
        if (
            format_name == "avi"
            and 0 < ticks[-1] - ticks[0] - len(decoded) * usual_ticks <= longest_b_run * usual_ticks
        ):
            ticks = np.arange(len(ticks)) * usual_ticks
    else:
        times = packets.pts[order]
        ticks = np.append(times, times[-1] + (packets.durations[order[-1]] or usual_ticks))
        tables = [order, packets.pts, packets.sizes, np.union1d(0, np.flatnonzero(packets.keyframe)), offsets]
    timeline = Timeline(time_base, ticks - ticks[0], geometry, *(table.copy() for table in tables))

    spans = [] if order is None else damage.lost_spans(path, format_name, packets, usual_ticks)
    if spans:
        garbled = [np.arange(*np.searchsorted(ticks[:-1], span)) for span in spans]
        timeline = replace(timeline, garbled=np.concatenate(garbled))
        named = [
            " to ".join(f"{float((at - int(ticks[0])) * time_base):.1f} s" for at in span)
            for span in spans[:5]
        ]
        more = f", and in {len(spans) - 5} more places" if len(spans) > 5 else ""
        warnings.append(f"the file is damaged, and its frames are lost from {', from '.join(named)}{more}")
    end = timeline.duration_seconds
    # Where the frame rate varies, a muxer may count a pause into the length of a later packet.
    counted = (
        end
        if order is None
        else max(end, float(int((packets.pts + packets.durations).max() - ticks[0]) * time_base))
    )
    if (declared := damage.declared_seconds(path, counted)) > counted + 1:
        warnings.append(f"the video declares {declared:.1f} s, but its frames end at {end:.1f} s")
    elif cut_short:
        warnings.append(f"the file ends in the middle of a frame, at {end:.1f} s")
    elif met_garbage and not spans:
        warnings.append(f"parts of the file cannot be read; the frames that can end at {end:.1f} s")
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


def _census(path: Path, usual_ticks: int) -> tuple[list[int | None], list[int], int]:
    """Decodes everything for each picture's timestamp and duration, and the longest run of B-frames.

    Time runs on across a restart.
    """
    found: list[tuple[int | None, int, bool]] = []

    def note(frames: list[VideoFrame]) -> None:
        found.extend((f.pts, f.duration or usual_ticks, f.pict_type == PictureType.B) for f in frames)

    offset, last = 0, None
    with open_video(path) as source:
        for packet in source.packets():
            if packet.dts is not None:
                if last is not None and packet.dts < last:
                    offset += last + (packet.duration or usual_ticks) - packet.dts
                last = packet.dts
            if packet.pts is not None:
                packet.pts += offset
            note(source.decode_or_skip(packet))
        note(source.decode_or_skip(None))
    runs = (len(list(run)) for is_b, run in groupby(is_b for *_, is_b in found) if is_b)
    return [pts for pts, *_ in found], [duration for _, duration, _ in found], max(runs, default=0)


def _best_clock(packets: Packets, decoded: list[int | None], durations: list[int]) -> list[int]:
    """Pictures leave a decoder in order whatever their labels, so the nth gets the nth smallest time."""
    for clock in (decoded, packets.dts.tolist()):
        times = sorted(time for time in clock if time is not None and time != NO_TIME)
        if len(times) == len(clock) == len(decoded):
            return [*times, times[-1] + durations[-1]]
    return list(accumulate(durations, initial=0))
