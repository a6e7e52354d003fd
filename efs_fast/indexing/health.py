"""What decoding found out about each frame, as rows like a model's.

So damage is still reported when the rows were resumed or read from disk, and a frame that does not decode
is not tried again. A row holds the frame's state, and then the start and the end of the damage that the
decoder had met by then, or two zeros. A decoder that was asked for more frames may have met more.
"""

import numpy as np

from efs_fast.base.limits import limit
from efs_fast.indexing.placement import Block
from efs_fast.indexing.rows import Rows
from efs_fast.store.column import Provenance
from efs_fast.video.job import Damage
from efs_fast.video.packets import Ints

ROW_WIDTH = 3
_DAMAGED, _LOST = 1, 2  # a sound frame's state is 0
_SOUND = "sound"


def health_variants() -> list[str]:
    """Return the variants of health rows that hold in this process, best first.

    A picture larger than `EFS_MAX_PIXELS` counts as lost, so damage holds only under the same limit.
    """
    return [f"damaged-max-{limit('EFS_MAX_PIXELS')}", _SOUND]


def health_rows(frames: Ints, damage: Damage) -> Ints:
    """Return a row for each of `frames`, from what the decoder has reported so far."""
    rows = np.zeros((len(frames), ROW_WIDTH), np.int64)
    rows[np.isin(frames, list(damage.damaged)), 0] = _DAMAGED
    rows[np.isin(frames, list(damage.lost)), 0] = _LOST
    if (extent := damage.extent) is not None:
        rows[:, 1:] = extent.start, extent.stop
    return rows


def health_provenance(rows: Ints) -> Provenance:
    """Return the provenance under which these health rows are stored."""
    return Provenance(health_variants()[0] if rows.any() else _SOUND)


def add_health(health: Rows, frames: Ints, damage: Damage) -> None:
    """Record that decoding the ascending `frames` met this `damage`, which may be none."""
    rows = health_rows(frames, damage)
    health.add(Block(frames, rows, health_provenance(rows)))


def known_damage(health: Rows, frames: Ints) -> Damage:
    """Return the damage that is on record for the ascending `frames`. Some may not have been decoded yet."""
    if len(unknown := health.missing(frames)):
        frames = np.setdiff1d(frames, unknown, assume_unique=True)
    if not len(frames) or not (rows := health.take(frames)).any():
        return Damage()
    states, extents = rows[:, 0], np.unique(rows[:, 1:], axis=0).tolist()
    spans = [range(start, stop) for start, stop in extents if stop]
    return Damage(frames[states == _LOST].tolist(), frames[states == _DAMAGED].tolist(), spans)
