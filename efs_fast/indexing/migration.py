"""Takes over the rows of format 2 indexes, so that no video is indexed again after an upgrade.

Format 2 does not say which weights made its rows. Its folder's name proves that if the libraries and back
ends are still the same. Otherwise two of its frames are embedded again and compared.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from efs_fast.base.digests import digest_of
from efs_fast.base.errors import VideoError
from efs_fast.base.limits import limit
from efs_fast.indexing import placement
from efs_fast.indexing.health import add_health
from efs_fast.indexing.placement import Block
from efs_fast.indexing.video_rows import SIGNAL_VERSION, VideoRows
from efs_fast.store.column import Provenance
from efs_fast.store.format2 import Format2Index
from efs_fast.video import cpu_decoder
from efs_fast.video.decoders import Decoders
from efs_fast.video.fetch import FrameReader
from efs_fast.video.job import Damage
from efs_fast.video.packets import Ints
from efs_fast.video.plan import sampling_rate

if TYPE_CHECKING:
    from efs_fast.models.pair import ModelPair

_ARRAY_OF_ROLE = {"structure": "features", "relevance": "embeddings"}
# What two runs of the same weights reach, by the roughest thing that had a part in either run.
_MIN_COSINE = {"fp32": 0.9999, "fp16": 0.999, "dali": 0.995, "int8": 0.99}
_DAMAGE_WARNINGS = ("of the wanted frames", "the file is damaged between")


class Migration:
    """Adds the rows of one video's format 2 indexes to `video`, where they are those of our `models`.

    Args:
        video: Where the rows go.
        reader: Decodes the video's frames for the checks.
        models: The models whose rows are wanted.
        decoders: The decoders that this process may use.
    """

    def __init__(
        self, video: VideoRows, reader: FrameReader, models: "ModelPair", decoders: Decoders
    ) -> None:
        self._video, self._reader, self._models, self._decoders = video, reader, models, decoders

    def adopt(self, old: Format2Index) -> list[Path]:
        """Take the rows of `old` that are sound and that our models would have made.

        Returns:
            The old folder if all its rows were taken, so that it may go once they are saved. Else nothing.
        """
        arrays = old.arrays()
        if arrays is None or not np.array_equal(arrays["ticks"], self._video.timeline.ticks):
            return []
        frames, made_by = np.array(arrays["frames"]), self._provenance(old)
        roles = [
            role
            for role, rows in self._video.by_role.items()
            if rows.column and made_by.variant in rows.column.variants
        ]
        if not self._has_our_name(old):
            roles = [r for r in roles if self._matches(r, frames, arrays[_ARRAY_OF_ROLE[r]], made_by)]
        if not roles or not self._adopt_health(old):
            return []
        for role in roles:
            rows, stored = self._video.by_role[role], arrays[_ARRAY_OF_ROLE[role]]
            block = Block(frames, placement.allocate(len(frames), stored, rows.device), made_by)
            placement.copy_rows(block.values, slice(None), stored)
            placement.allow_spilling(block)
            rows.add(block)
        return [old.folder] if len(roles) == len(_ARRAY_OF_ROLE) else []

    def _provenance(self, old: Format2Index) -> Provenance:
        header = old.header
        return Provenance(header["config"]["precision"], tuple(header["decoders"]), tuple(header["engines"]))

    def _has_our_name(self, old: Format2Index) -> bool:
        """Return whether format 2 would give this name to an index made here and now."""
        models = self._models
        settings = [
            (2, SIGNAL_VERSION),
            (self._video.digest, str(sampling_rate(old.header["fps"])), cpu_decoder.identity("cpu")),
            limit("EFS_MAX_PIXELS"),
            self._decoders.identities,
            (models.structure.checkpoint.engine_key, models.relevance.checkpoint.engine_key),
            models.runtime.identities,
        ]
        return old.folder.name[16:] == digest_of(settings, sort_keys=False)[:16]

    def _matches(self, role: str, frames: Ints, stored: np.ndarray, made_by: Provenance) -> bool:
        """Return whether our model in `role` gives the stored rows for the first and the last frame."""
        models, ours = self._models, []
        try:
            samples = self._reader.fetch(frames[[0, -1]].tolist())
        except VideoError:  # indexing the video will say what is wrong with it
            return False
        with models.working():
            for pixels in samples:
                (picture,) = models.resizer([role])(pixels[None])
                ours.append(placement.to_host(models.embed(role, picture.contiguous()))[0])
        if (ours[0].shape, ours[0].dtype) != (stored.shape[1:], stored.dtype):
            return False
        involved = [made_by.variant, models.runtime.precision, *made_by.decoders]
        least = min(_MIN_COSINE[name] for name in involved if name in _MIN_COSINE)
        return all(_cosine(new, old) >= least for new, old in zip(ours, stored[[0, -1]], strict=True))

    def _adopt_health(self, old: Format2Index) -> bool:
        """Record the health of the old index's candidates. Return False if its rows cannot be trusted."""
        candidates = self._video.candidates(sampling_rate(old.header["fps"]), self._reader.source.path)
        damage = Damage()
        # Format 2 keeps damage only as sentences, so a damaged video is decoded once more.
        if any(sign in warning for warning in old.header["warnings"] for sign in _DAMAGE_WARNINGS):
            damage = self._reader.find_damage(candidates.tolist())
            if damage == Damage():  # the file was being copied while it was indexed
                return False
        add_health(self._video.health, candidates, damage)
        return True


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    a, b = first.astype(np.float64).ravel(), second.astype(np.float64).ravel()
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))
