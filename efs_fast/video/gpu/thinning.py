"""A range without the pictures that no wanted frame needs. NVDEC decodes all that it is given."""

from dataclasses import dataclass

from av import Packet

from efs_fast.errors import BackendError
from efs_fast.video.gpu.coding import Coding
from efs_fast.video.gpu.nal import NalStream
from efs_fast.video.plan import KeyframeRange
from efs_fast.video.seeking import PacketReader


@dataclass(frozen=True)
class Clip:
    """Packets that decode on their own, each to exactly one picture."""

    packets: list[Packet]
    places: list[int]
    """Each packet's place in display order."""
    wanted: list[int]
    """The places of the range's wanted frames, ascending."""

    def elementary_stream(self, coding: Coding) -> list[bytes]:
        """The packets as NVDEC's parser takes them, with the stream's headers in front."""
        if (nal := _nal_stream(coding)) is None:
            return [bytes(packet) for packet in self.packets]
        first, *rest = (nal.with_start_codes(bytes(packet)) for packet in self.packets)
        return [nal.headers + first, *rest]


def thin(reader: PacketReader, span: KeyframeRange, coding: Coding) -> Clip:
    packets = list(reader.read(span))
    times = [packet.pts or 0 for packet in packets]
    # Pictures shown before the keyframe belong to the GOP before, and none that follows needs them.
    keep = [time >= times[0] for time in times]
    if nal := _nal_stream(coding):
        data = [bytes(packet) for packet in packets]
        # NVDEC would scale such pictures to the first size without a word.
        if nal.changes_sequence(data[0]) or packets[0].has_sidedata("new_extradata"):
            raise BackendError("its coding changes on the way")
        needed = nal.needed(data, [time in span.wanted for time in times])
        # HEVC provides for dropping them. In H.264 it leaves a gap that each decoder fills in its own way.
        if coding.codec == "h264" and any(b and not a for a, b in zip(keep, needed, strict=True)):
            raise BackendError("it has open GOPs that start with reference pictures")
        keep = [a and b for a, b in zip(keep, needed, strict=True)]
    kept = [n for n, is_kept in enumerate(keep) if is_kept]
    place = {time: n for n, time in enumerate(sorted(times[n] for n in kept))}
    return Clip([packets[n] for n in kept], [place[times[n]] for n in kept], [place[t] for t in span.wanted])


def _nal_stream(coding: Coding) -> NalStream | None:
    return NalStream(coding.codec, coding.extradata) if coding.codec in ("h264", "hevc") else None
