"""SigLIP2's two towers as torch modules."""

import math
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import interpolate

from efs_fast.models.layers import EVERY, LAST, Patches, attend, linear, stock_encoder, unit
from efs_fast.models.pixels import PixelSpec


def _resized(positions: Tensor, side: int) -> Tensor:
    """Return the embeddings of a square grid of positions for a grid of `side` by `side`."""
    if (trained_side := math.isqrt(len(positions))) == side:
        return positions
    grid = positions.T.reshape(1, -1, trained_side, trained_side)
    return interpolate(grid, (side, side), mode="bilinear", antialias=True)[0].flatten(1).T.contiguous()


class Vision(nn.Module):
    """SigLIP2's image tower, built from the weights of the `stock` transformers model."""

    def __init__(self, stock: Any, pixels: PixelSpec) -> None:
        super().__init__()
        embeddings, pool = stock.embeddings, stock.head
        positions = _resized(embeddings.position_embedding.weight, pixels.height // stock.config.patch_size)
        self.patches = Patches(pixels, embeddings.patch_embedding, positions, None)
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
