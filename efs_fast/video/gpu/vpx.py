"""The headers of VP8 and VP9: just enough to see a picture's size, which any picture may change."""

from collections.abc import Iterator

Size = tuple[int, int]


def stated_sizes(packet: bytes, codec: str) -> set[Size]:
    """Those of the packet's pictures that do not take their size from another. For 8-bit 4:2:0."""
    if codec == "vp8":
        width, height = (int.from_bytes(packet[at : at + 2], "little") & 0x3FFF for at in (6, 8))
        return set() if packet[0] & 1 else {(width, height)}
    return {size for frame in _vp9_frames(packet) if (size := _vp9_size(frame))}


def _vp9_frames(packet: bytes) -> Iterator[bytes]:
    """A superframe ends with the lengths of its frames, between two marker bytes."""
    marker, at = packet[-1], 0
    count, length_bytes = (marker & 7) + 1, (marker >> 3 & 3) + 1
    index = packet[-2 - count * length_bytes : -1]
    if marker & 0xE0 != 0xC0 or index[:1] != packet[-1:]:
        yield packet
        return
    for n in range(count):
        yield packet[at : at + 16]
        at += int.from_bytes(index[1 + n * length_bytes :][:length_bytes], "little")


def _vp9_size(frame: bytes) -> Size | None:
    bits, left = int.from_bytes(frame[:16].ljust(16, b"\0")), 128

    def read(count: int) -> int:
        nonlocal left
        left -= count
        return bits >> left & (1 << count) - 1

    read(4)  # marker and profile
    if read(1):  # shows an earlier picture again
        return None
    is_key, shown, resilient = not read(1), read(1), read(1)
    if is_key:
        read(24 + 4)  # sync code and colour
    else:
        intra_only = not shown and read(1)
        read(0 if resilient else 2)
        read(24 + 8 if intra_only else 8 + 3 * 4)  # what it refreshes, and what it refers to
        if not intra_only and any(read(1) for _ in range(3)):
            return None
    return read(16) + 1, read(16) + 1
