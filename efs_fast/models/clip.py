"""CLIP, for the paper's ablations: its image embedding as structure, or its cosine with the question."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from efs_fast.models.base import TwoTowerModel, VisionModel
from efs_fast.models.layers import EVERY, FIRST, Patches, stock_encoder, unit
from efs_fast.models.pixels import PixelSpec


class Vision(nn.Module):
    """CLIP's image tower, built from the weights of the `stock` transformers model."""

    def __init__(self, stock: Any, pixels: PixelSpec) -> None:
        super().__init__()
        tower, self.project = stock.vision_model, stock.visual_projection
        e, self.norm = tower.embeddings, tower.pre_layrnorm
        cls = e.class_embedding[None, None]
        self.patches = Patches(pixels, e.patch_embedding, e.position_embedding.weight, cls)
        self.encoder = stock_encoder(tower, tower.post_layernorm, FIRST)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return a unit embedding for each picture in a B x H x W x 3 batch of bytes."""
        return unit(self.project(self.encoder(self.norm(self.patches(pixels)))[:, 0]))


class Text(nn.Module):
    """CLIP's text tower. `end` is the id of the token that ends a text."""

    def __init__(self, stock: Any, end: int) -> None:
        super().__init__()
        tower, self.project, self.end = stock.text_model, stock.text_projection, end
        self.words, self.positions = (
            tower.embeddings.token_embedding,
            tower.embeddings.position_embedding.weight,
        )
        self.encoder = stock_encoder(tower, tower.final_layer_norm, EVERY, causal=True)

    def forward(self, ids: Tensor) -> Tensor:
        """Return a unit embedding for each row of ids, read at its end token, which sees no padding."""
        x = self.encoder(self.words(ids) + self.positions)
        return unit(self.project((x * (ids == self.end)[..., None].to(x.dtype)).sum(1)))


class Structure(VisionModel):
    """CLIP as the structure model."""

    title = "CLIP structure"

    def _vision(self, pixels: PixelSpec) -> nn.Module:
        return Vision(self.checkpoint.weights("CLIPModel"), pixels)


class Model(TwoTowerModel):
    """CLIP as the relevance model."""

    title = "CLIP"

    def _vision(self, pixels: PixelSpec) -> nn.Module:
        return Vision(self.checkpoint.weights("CLIPModel"), pixels)

    def _text(self) -> nn.Module:
        return Text(self.checkpoint.weights("CLIPModel"), self.tokenizer.special_ids["eos"])

    def tokens(self, question: str) -> list[np.ndarray]:
        """Return the question's pieces, each between the start and end tokens and padded in full."""
        start, end = self.tokenizer.special_ids["bos"], self.tokenizer.special_ids["eos"]
        # CLIP's unknown token is its end token too, and must not be read as one.
        pieces = [[i for i in ids if i != end] for ids in self.tokenizer.pieces(question, self._length - 2)]
        return [np.array([start, *ids, end, *[start] * (self._length - 2 - len(ids))]) for ids in pieces]
