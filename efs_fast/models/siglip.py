"""SigLIP2, a light relevance signal: the cosine of the frame's and the question's embeddings."""

from typing import TYPE_CHECKING

import numpy as np

from efs_fast.models.base import TwoTowerModel

if TYPE_CHECKING:
    from torch import nn

    from efs_fast.models.pixels import PixelSpec


class Model(TwoTowerModel):
    """SigLIP2 as the relevance model."""

    title = "SigLIP"
    glance_scale = 1 / 2  # 112 pixels
    suits_bf16 = True

    def _vision(self, pixels: "PixelSpec") -> "nn.Module":
        from efs_fast.models.siglip_network import Vision

        return Vision(self.checkpoint.weights("SiglipVisionModel"), pixels)

    def _text(self) -> "nn.Module":
        from efs_fast.models.siglip_network import Text

        return Text(self.checkpoint.weights("SiglipTextModel"))

    def tokens(self, question: str) -> list[np.ndarray]:
        """Return the question's pieces as the model was trained on them: lower case, and padded in full."""
        end, pad = self.tokenizer.special_ids["eos"], self.tokenizer.special_ids["pad"]
        pieces = self.tokenizer.pieces(question.lower(), self._length - 1)
        return [np.array([*piece, end, *[pad] * (self._length - 1 - len(piece))]) for piece in pieces]
