"""Parses just enough of H.264's and HEVC's NAL units to see which pictures no other depends on."""

from collections.abc import Iterator

from efs_fast.base.errors import BackendError

_START_CODE = b"\x00\x00\x01"


class NalStream:
    """Reads the NAL units in the packets of one H.264 or HEVC stream.

    MP4 and Matroska put a length before each unit. Transport streams and NVDEC use start codes. A method
    that meets an impossible length raises `BackendError`.

    Args:
        codec: `h264` or `hevc`.
        extradata: The stream's codec headers as the container stores them.

    Attributes:
        headers: The parameter sets, with start codes.
    """

    def __init__(self, codec: str, extradata: bytes) -> None:
        self._hevc = codec == "hevc"
        self._length_bytes = 0
        if extradata[:1] == b"\x01":
            self._length_bytes = (extradata[21 if self._hevc else 4] & 3) + 1
            extradata = _join_with_start_codes(list(self._recorded_headers(extradata)))
        self.headers = extradata

    def with_start_codes(self, packet: bytes) -> bytes:
        """Return the packet with a start code before each unit, in place of any length."""
        return _join_with_start_codes(self._units(packet)) if self._length_bytes else packet

    def needed(self, packets: list[bytes], wanted: list[bool]) -> list[bool]:
        """Return, for each packet, whether it is wanted or a later needed packet may depend on it.

        Args:
            packets: Consecutive packets, in stored order.
            wanted: Whether each packet's own picture is wanted.
        """
        keep, top_layer = [], 0
        for packet, is_wanted in zip(reversed(packets), reversed(wanted), strict=True):
            units = self._units(packet)
            layer = 0
            if self._hevc:
                layer = max(((unit[1] & 7) - 1 for unit in units if len(unit) > 1), default=0)
            # HEVC's "non-reference" pictures can still be references for higher temporal layers.
            keep.append(is_wanted or layer < top_layer or any(map(self._matters_later, units)))
            if keep[-1]:
                top_layer = max(top_layer, layer)
        return keep[::-1]

    def is_idr(self, packet: bytes) -> bool:
        """Return whether an H.264 packet holds an IDR picture, which cuts all ties to earlier pictures."""
        return any(unit[0] & 31 == 5 for unit in self._units(packet))

    def changes_sequence(self, packet: bytes) -> bool:
        """Return whether the packet brings a new sequence header, which may change the size or colour."""
        units = (unit.rstrip(b"\x00") for unit in self._units(packet))
        kind, shift, mask = (33, 1, 63) if self._hevc else (7, 0, 31)
        return any(unit and unit[0] >> shift & mask == kind and unit not in self.headers for unit in units)

    def _matters_later(self, unit: bytes) -> bool:
        """Return True unless the unit is a non-reference slice, a delimiter, filler or SEI."""
        if self._hevc:
            kind = unit[0] >> 1 & 63
            return kind not in (0, 2, 4, 6, 8, 35, 38, 39, 40)
        kind, is_reference = unit[0] & 31, unit[0] >> 5 & 3
        return bool(is_reference) or kind not in (1, 6, 9, 12)

    def _units(self, packet: bytes) -> list[bytes]:
        if not self._length_bytes:
            return [unit for unit in packet.split(_START_CODE)[1:] if unit]
        if int.from_bytes(packet[: self._length_bytes]) == len(packet) - self._length_bytes > 0:
            return [packet[self._length_bytes :]]  # a single unit, as in nearly all packets
        units, offset = [], 0
        while offset < len(packet):
            unit, offset = _read_unit(packet, offset, self._length_bytes)
            units.append(unit)
        return units

    def _recorded_headers(self, record: bytes) -> Iterator[bytes]:
        """Yield the parameter sets of an avcC or hvcC record, which holds them in counted groups."""
        offset = 23 if self._hevc else 5
        for _ in range(record[22] if self._hevc else 2):
            if self._hevc:
                count, offset = int.from_bytes(record[offset + 1 : offset + 3]), offset + 3
            else:
                count, offset = record[offset] & (31 if offset == 5 else 255), offset + 1
            for _ in range(count):
                unit, offset = _read_unit(record, offset, 2)
                yield unit


def _read_unit(data: bytes, offset: int, length_bytes: int) -> tuple[bytes, int]:
    """Return the length-prefixed unit at `offset`, and the offset just after it."""
    start = offset + length_bytes
    end = start + int.from_bytes(data[offset:start])
    if not start < end <= len(data):
        raise BackendError("it has a damaged packet")
    return data[start:end], end


def _join_with_start_codes(units: list[bytes]) -> bytes:
    return (b"\x00" + _START_CODE).join([b"", *units])
