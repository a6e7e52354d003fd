"""A range without the pictures that no wanted frame needs. NVDEC decodes all that it is given."""

from dataclasses import dataclass

from av.video import VideoStream

from efs_fast.base.errors import BackendError
from efs_fast.video.gpu.coding import Coding
from efs_fast.video.gpu.vpx import stated_sizes
from efs_fast.video.plan import KeyframeRange
from efs_fast.video.seeking import PacketReader


@dataclass(frozen=True)
class Clip:
    """Packets that decode on their own, each to exactly one picture."""

    packets: list[bytes]
    places: list[int]
    """Each packet's place in display order."""
    wanted: list[int]
    """The places of the range's wanted frames, ascending."""
    source: VideoStream

    def elementary_stream(self, coding: Coding) -> list[bytes]:
        """The packets as NVDEC's parser takes them, with the stream's headers in front."""
        if coding.nal is None:
            return self.packets
        first, *rest = map(coding.nal.with_start_codes, self.packets)
        return [coding.nal.headers + first, *rest]


def thin(reader: PacketReader, span: KeyframeRange, coding: Coding) -> Clip:
    data = reader.read_data(span)
    times = reader.timeline.packet_pts[span.first : span.last + 1].tolist()
    # Pictures shown before the keyframe belong to the GOP before, and none that follows needs them.
    keep = [time >= times[0] for time in times]
    # NVDEC would scale such pictures to the first size without a word.
    if data is None or (coding.nal and coding.nal.changes_sequence(data[0])):
        raise BackendError("its coding changes on the way")
    size = reader.timeline.geometry.width, reader.timeline.geometry.height
    if coding.codec in ("vp8", "vp9") and any(stated_sizes(packet, coding.codec) - {size} for packet in data):
        raise BackendError("its picture size changes")
    if coding.nal:
        needed = coding.nal.needed(data, [time in span.wanted for time in times])
        # HEVC provides for dropping them. In H.264 it leaves a gap that each decoder fills in its own way.
        if coding.codec == "h264" and any(b and not a for a, b in zip(keep, needed, strict=True)):
            raise BackendError("it has open GOPs that start with reference pictures")
        keep = [a and b for a, b in zip(keep, needed, strict=True)]
    kept = [n for n, is_kept in enumerate(keep) if is_kept]
    place = {time: n for n, time in enumerate(sorted(times[n] for n in kept))}
    places, wanted = [place[times[n]] for n in kept], [place[time] for time in span.wanted]
    return Clip([data[n] for n in kept], places, wanted, reader.source.stream)
