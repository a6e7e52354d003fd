"""A video's non-empty packets in stored order, as columns."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from av import Packet
from numpy.typing import NDArray

Ints = NDArray[np.int64]

NO_TIME = -(2**63)


class Packets(NamedTuple):
    pts: Ints
    dts: Ints
    durations: Ints
    sizes: Ints
    keyframe: Ints
    shown: Ints
    corrupt: Ints
    """These three hold 0 or 1."""

    @classmethod
    def of(cls, packets: Iterable[Packet], codec: str) -> "Packets":
        rows = (
            (
                NO_TIME if p.pts is None else p.pts,
                NO_TIME if p.dts is None else p.dts,
                p.duration or 0,
                p.size,
                p.is_keyframe,
                not p.is_discard and (codec != "vp8" or shows_vp8_picture(p)),  # an edit list discards
                p.is_corrupt,
            )
            for p in packets
        )
        return cls(*np.fromiter(rows, np.dtype((np.int64, len(cls._fields)))).T.copy())


def shows_vp8_picture(packet: Packet | bytes) -> bool:
    return bool(memoryview(packet)[0] & 0x10)
