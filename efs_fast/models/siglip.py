"""SigLIP2, a light relevance signal: the cosine of the frame's and the question's embeddings."""

from typing import Any

import torch
from torch import Tensor, nn

from efs_fast.models.base import TwoTowerModel
from efs_fast.models.layers import EVERY, LAST, Patches, attend, linear, stock_encoder, unit
from efs_fast.models.pixels import PixelSpec


class Vision(nn.Module):
    """SigLIP2's image tower, built from the weights of the `stock` transformers model."""

    def __init__(self, stock: Any, pixels: PixelSpec) -> None:
        super().__init__()
        embeddings, pool = stock.embeddings, stock.head
        self.patches = Patches(pixels, embeddings.patch_embedding, embeddings.position_embedding.weight, None)
        self.encoder = stock_encoder(stock, stock.post_layernorm, EVERY)
        # Pooling is attention from one learned query, whose projection never changes. It is repeated
        # because TensorRT has no fused attention for a single query.
        weight, bias, width = pool.attention.in_proj_weight, pool.attention.in_proj_bias, pool.probe.shape[2]
        self.query = nn.Buffer(linear(weight[:width], bias[:width])(pool.probe).detach().repeat(1, 2, 1))
        self.kv, self.out = linear(weight[width:], bias[width:]), pool.attention.out_proj
        self.heads, self.norm, self.mlp = pool.attention.num_heads, pool.layernorm, pool.mlp

    def forward(self, pixels: Tensor) -> Tensor:
        """Return a unit embedding for each picture in a B x H x W x 3 batch of bytes."""
        k, v = self.kv(self.encoder(self.patches(pixels))).chunk(2, dim=2)
        x = self.out(attend(self.query.expand(k.shape[0], -1, -1), k, v, self.heads))[:, 0]
        return unit(x + self.mlp(self.norm(x)))


class Text(nn.Module):
    """SigLIP2's text tower, built from the weights of the `stock` transformers model."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.words = stock.embeddings.token_embedding
        self.positions = stock.embeddings.position_embedding.weight
        self.encoder, self.project = stock_encoder(stock, stock.final_layer_norm, LAST), stock.head

    def forward(self, ids: Tensor) -> Tensor:
        """Return a unit embedding for each row of token ids, read at its last position."""
        return unit(self.project(self.encoder(self.words(ids) + self.positions)[:, -1]))


class Model(TwoTowerModel):
    """SigLIP2 as the relevance model."""

    title = "SigLIP"

    def _vision(self) -> nn.Module:
        return Vision(self.checkpoint.weights("SiglipVisionModel"), self.pixels)

    def _text(self) -> nn.Module:
        return Text(self.checkpoint.weights("SiglipTextModel"))

    def tokens(self, question: str) -> list[Tensor]:
        """Return the question's pieces as the model was trained on them: lower case, and padded in full."""
        end, pad = self.tokenizer.stock.eos_token_id, self.tokenizer.stock.pad_token_id
        pieces = self.tokenizer.pieces(question.lower(), self._length - 1)
        return [torch.tensor([*piece, end, *[pad] * (self._length - 1 - len(piece))]) for piece in pieces]
