"""The NAL units of H.264 and HEVC: just enough to see which pictures nothing is built on."""

from collections.abc import Iterator

from efs_fast.base.errors import BackendError

_START = b"\x00\x00\x01"


class NalStream:
    """MP4 and Matroska put a length before each unit. Transport streams and NVDEC use start codes."""

    def __init__(self, codec: str, extradata: bytes) -> None:
        self._hevc = codec == "hevc"
        self._length_bytes = 0
        if extradata[:1] == b"\x01":
            self._length_bytes = (extradata[21 if self._hevc else 4] & 3) + 1
            extradata = _joined(list(self._recorded_headers(extradata)))
        self.headers = extradata
        """The parameter sets, with start codes."""

    def with_start_codes(self, packet: bytes) -> bytes:
        return _joined(self._units(packet)) if self._length_bytes else packet

    def needed(self, packets: list[bytes], wanted: list[bool]) -> list[bool]:
        """For each packet, in stored order: whether it is wanted, or a later needed one may depend on it."""
        keep, top_layer = [], 0
        for packet, is_wanted in zip(reversed(packets), reversed(wanted), strict=True):
            units = self._units(packet)
            layer = (
                max(((unit[1] & 7) - 1 for unit in units if len(unit) > 1), default=0) if self._hevc else 0
            )
            # HEVC's "non-reference" pictures can still be references for higher temporal layers.
            keep.append(is_wanted or layer < top_layer or any(map(self._matters_later, units)))
            if keep[-1]:
                top_layer = max(top_layer, layer)
        return keep[::-1]

    def is_idr(self, packet: bytes) -> bool:
        """For H.264: whether nothing from here on is built on anything before."""
        return any(unit[0] & 31 == 5 for unit in self._units(packet))

    def changes_sequence(self, packet: bytes) -> bool:
        """Whether it brings a sequence header, which holds size and colour, that is not the stream's own."""
        units = (unit.rstrip(b"\x00") for unit in self._units(packet))
        kind, shift, mask = (33, 1, 63) if self._hevc else (7, 0, 31)
        return any(unit and unit[0] >> shift & mask == kind and unit not in self.headers for unit in units)

    def _matters_later(self, unit: bytes) -> bool:
        """True unless it is a non-reference slice, a delimiter, filler or SEI."""
        if self._hevc:
            kind = unit[0] >> 1 & 63
            return kind not in (0, 2, 4, 6, 8, 35, 38, 39, 40)
        kind, is_reference = unit[0] & 31, unit[0] >> 5 & 3
        return bool(is_reference) or kind not in (1, 6, 9, 12)

    def _units(self, packet: bytes) -> list[bytes]:
        if not self._length_bytes:
            return [unit for unit in packet.split(_START)[1:] if unit]
        if int.from_bytes(packet[: self._length_bytes]) == len(packet) - self._length_bytes > 0:
            return [packet[self._length_bytes :]]  # as nearly all packets are
        units, at = [], 0
        while at < len(packet):
            unit, at = _sized(packet, at, self._length_bytes)
            units.append(unit)
        return units

    def _recorded_headers(self, record: bytes) -> Iterator[bytes]:
        """From an avcC or hvcC record, which holds them in counted groups."""
        at = 23 if self._hevc else 5
        for _ in range(record[22] if self._hevc else 2):
            if self._hevc:
                count, at = int.from_bytes(record[at + 1 : at + 3]), at + 3
            else:
                count, at = record[at] & (31 if at == 5 else 255), at + 1
            for _ in range(count):
                unit, at = _sized(record, at, 2)
                yield unit


def _sized(data: bytes, at: int, length_bytes: int) -> tuple[bytes, int]:
    start = at + length_bytes
    end = start + int.from_bytes(data[at:start])
    if not start < end <= len(data):
        raise BackendError("it has a damaged packet")
    return data[start:end], end


def _joined(units: list[bytes]) -> bytes:
    return (b"\x00" + _START).join([b"", *units])
