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

_EMPTY = np.empty(0, np.int64)
_PROBE_PICTURES = 8
_STILL_FORMATS, _STILL_BRANDS = ("_pipe", "image2", "gif", "apng", "ico"), ("avif", "heic", "heix", "mif1")


@dataclass(frozen=True, eq=False)
class Timeline:
    """When each frame of a video is shown, and which packet holds it.

    A frame index counts displayed frames. A packet number counts non-empty packets in stored order.
    `frame_packets`, `packet_pts`, `packet_sizes` and `keyframes` are empty unless the video is `seekable`.

    Attributes:
        time_base: The length of one tick, in seconds.
        ticks: By frame index, the time since the first frame. One more entry holds the end of the last
            frame.
        geometry: How the stored pictures are shown.
        frame_packets: By frame index, the packet number.
        packet_pts: By packet number, the timestamp as the container gives it.
        packet_sizes: By packet number, the size in bytes.
        keyframes: The numbers of the packets at which decoding can start.
        packet_offsets: By packet number, where its bytes are in the file; empty if that is unknown.
        garbled: The indices of the frames that depend on lost data, and so cannot be candidates.
    """

    time_base: Fraction
    ticks: Ints
    geometry: Geometry
    frame_packets: Ints
    packet_pts: Ints
    packet_sizes: Ints
    keyframes: Ints
    packet_offsets: Ints = field(default_factory=_EMPTY.copy)
    garbled: Ints = field(default_factory=_EMPTY.copy)

    @property
    def seekable(self) -> bool:
        """Return whether timestamps identify the pictures. If not, they must be counted from the start."""
        return len(self.frame_packets) > 0

    @property
    def duration_seconds(self) -> float:
        """Return the time from the start of the first frame to the end of the last."""
        return self.seconds(len(self.ticks) - 1)

    @property
    def size_bytes(self) -> int:
        """Return the memory that the timeline's arrays take."""
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def seconds(self, frame_index: int) -> float:
        """Return when a frame is shown, counted from the first frame."""
        return int(self.ticks[frame_index]) * self.time_base.numerator / self.time_base.denominator

    def seconds_of(self, frames: Ints) -> np.ndarray:
        """Return what `seconds` does for each of `frames`."""
        return self.ticks[frames].astype(float) * self.time_base.numerator / self.time_base.denominator


def read_timeline(path: Path, warnings: list[str]) -> Timeline:
    """Read a video's timeline from its packets, decoding it all only if the timestamps are in doubt.

    Args:
        path: The video file.
        warnings: A list to which any damage that is found is added, in words.

    Raises:
        VideoError: If the file is unreadable, is a still picture, has no frame that decodes, or has
            pictures that are too large.
    """
    with open_video(path) as source:
        listed = mp4.list_packets(source)
    with open_video(path) as source:
        first_frames: list[VideoFrame] = []
        stream, format_name, codec = source.stream, source.container.format.name, source.codec.name
        if listed:
            (packets, offsets), first_frames = listed, list(islice(source.pictures(), _PROBE_PICTURES))
        else:
            packets, offsets = Packets.of(_packets_while_probing(source, first_frames), codec), _EMPTY
        if not first_frames or not stream.time_base:
            raise undecodable(path)
        if cut_short := bool(packets.corrupt[-1]):
            packets = Packets(*(column[:-1] for column in packets))
            if not len(packets.pts):
                raise VideoError(f"{path} ends in the middle of its first frame")
        brand = source.container.metadata.get("major_brand")
        if len(packets.pts) == 1 and (format_name.endswith(_STILL_FORMATS) or brand in _STILL_BRANDS):
            raise VideoError(f"{path} is a still picture, not a video")
        time_base, geometry = fraction(stream.time_base), Geometry.of(stream, first_frames[0])
        usual_ticks = max(1, round(1 / ((fraction(stream.guessed_rate) or 25) * time_base)))
        check_size(path, max(1, round(geometry.width * geometry.pixel_aspect)), geometry.height)
        met_garbage = source.met_garbage
        # If the codec reorders pictures but the timestamps only ascend, they may just count the packets.
        doubtful_timestamps = bool(source.codec.has_b_frames) and _ascends(packets.pts)
        # Interlaced H.264 may store the two halves of any picture as two packets.
        doubtful_timestamps |= codec == "h264" and any(frame.interlaced_frame for frame in first_frames)

    order = _display_order(packets, [frame.pts for frame in first_frames])
    if order is None or doubtful_timestamps:
        decoded, durations, longest_b_run = _decode_all_times(path, usual_ticks)
        if order is not None and decoded != packets.pts[order].tolist():
            order = None
    if order is None:
        ticks = np.array(_fallback_ticks(packets, decoded, durations), np.int64)
        tables = [_EMPTY] * 5  # from `frame_packets` to `packet_offsets`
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
        warnings.append(_describe_losses(spans, int(ticks[0]), time_base))
    end = timeline.duration_seconds
    covered_seconds = end
    if order is not None:
        # Where the frame rate varies, a muxer may count a pause into the length of a later packet.
        last_tick = int((packets.pts + packets.durations).max() - ticks[0])
        covered_seconds = max(end, float(last_tick * time_base))
    if (declared := damage.declared_seconds(path, covered_seconds)) > covered_seconds + 1:
        warnings.append(f"the video declares {declared:.1f} s, but its frames end at {end:.1f} s")
    elif cut_short:
        warnings.append(f"the file ends in the middle of a frame, at {end:.1f} s")
    elif met_garbage and not spans:
        warnings.append(f"parts of the file cannot be read; the frames that can end at {end:.1f} s")
    return timeline


def _describe_losses(spans: list[tuple[int, int]], first_pts: int, time_base: Fraction) -> str:
    named = [
        " to ".join(f"{float((pts - first_pts) * time_base):.1f} s" for pts in span) for span in spans[:5]
    ]
    more = f", and in {len(spans) - 5} more places" if len(spans) > 5 else ""
    return f"the file is damaged, and its frames are lost from {', from '.join(named)}{more}"


def _packets_while_probing(source: Source, first_frames: list[VideoFrame]) -> Iterator[Packet]:
    """Yield every packet, and meanwhile decode the first few pictures into `first_frames`."""
    for packet in source.packets():
        if len(first_frames) < _PROBE_PICTURES:
            first_frames += source.decode_or_skip(packet)
        yield packet
    if len(first_frames) < _PROBE_PICTURES:
        first_frames += source.decode_or_skip(None)


def _ascends(times: Ints) -> bool:
    return bool((times[1:] >= times[:-1]).all())


def _display_order(packets: Packets, first_pts: list[int | None]) -> Ints | None:
    """Return the frames' packet numbers in display order, or None if the timestamps cannot be trusted.

    They are trusted if they are unique, never restart, and begin with `first_pts`, the timestamps of the
    first decoded pictures.
    """
    order = packets.pts.argsort()
    times, dts = packets.pts[order], packets.dts[packets.dts != NO_TIME]
    if NO_TIME in times or (times[1:] == times[:-1]).any() or not _ascends(dts) or first_pts[0] is None:
        return None
    # A stream that was cut inside a GOP starts with pictures that cannot be decoded.
    order = order[(packets.shown[order] == 1) & (times >= first_pts[0])]
    return order if packets.pts[order[: len(first_pts)]].tolist() == first_pts else None


def _decode_all_times(path: Path, usual_ticks: int) -> tuple[list[int | None], list[int], int]:
    """Decode the whole video, and return each picture's timestamp and duration, and the longest B-frame run.

    Where the file's clock restarts, later timestamps are shifted so that time runs on.
    """
    found: list[tuple[int | None, int, bool]] = []

    def note(frames: list[VideoFrame]) -> None:
        found.extend(
            (frame.pts, frame.duration or usual_ticks, frame.pict_type == PictureType.B) for frame in frames
        )

    offset, last_dts = 0, None
    with open_video(path) as source:
        for packet in source.packets():
            if packet.dts is not None:
                if last_dts is not None and packet.dts < last_dts:
                    offset += last_dts + (packet.duration or usual_ticks) - packet.dts
                last_dts = packet.dts
            if packet.pts is not None:
                packet.pts += offset
            note(source.decode_or_skip(packet))
        note(source.decode_or_skip(None))
    runs = (len(list(run)) for is_b, run in groupby(is_b for *_, is_b in found) if is_b)
    return [pts for pts, *_ in found], [duration for _, duration, _ in found], max(runs, default=0)


def _fallback_ticks(packets: Packets, decoded: list[int | None], durations: list[int]) -> list[int]:
    """Return each frame's time and the end of the last, for a video whose timestamps cannot be trusted.

    Pictures leave a decoder in display order whatever their timestamps, so the nth gets the nth smallest
    time. The times come from the decoded pictures, or else from the packets' decoding times, or else from
    adding up the durations.
    """
    for clock in (decoded, packets.dts.tolist()):
        times = sorted(time for time in clock if time is not None and time != NO_TIME)
        if len(times) == len(clock) == len(decoded):
            return [*times, times[-1] + durations[-1]]
    return list(accumulate(durations, initial=0))
