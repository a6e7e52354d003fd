"""DINOv2 as a torch module: the class token after the final norm, at unit length."""

from typing import Any

import torch
from torch import Tensor, nn

from efs_fast.models.layers import FIRST, Block, Encoder, Patches, fuse, unit
from efs_fast.models.pixels import PixelSpec

# transformers 5.x has used both sets of names.
_PROJECTIONS = [("q_proj", "query"), ("k_proj", "key"), ("v_proj", "value"), ("o_proj", "dense")]


def _block(layer: Any, heads: int) -> Block:
    parts = {name.rpartition(".")[2]: module for name, module in layer.attention.named_modules()}
    q, k, v, out = (parts.get(name) or parts[other] for name, other in _PROJECTIONS)
    scales = layer.layer_scale1.lambda1, layer.layer_scale2.lambda1
    return Block(heads, layer.norm1, fuse(q, k, v), out, layer.norm2, layer.mlp, scales)


class Vision(nn.Module):
    """DINOv2, built from the weights of the `stock` transformers model."""

    def __init__(self, stock: Any, pixels: PixelSpec) -> None:
        super().__init__()
        config, embeddings = stock.config, stock.embeddings
        tokens = 1 + (pixels.height // config.patch_size) * (pixels.width // config.patch_size)
        # The stock model resizes its 518-pixel position grid on every call.
        shaped = torch.empty(1, tokens, config.hidden_size)
        positions = embeddings.interpolate_pos_encoding(shaped, pixels.height, pixels.width)
        self.patches = Patches(
            pixels, embeddings.patch_embeddings.projection, positions, embeddings.cls_token
        )
        blocks = [_block(layer, config.num_attention_heads) for layer in stock.encoder.layer]
        self.encoder = Encoder(blocks, stock.layernorm, FIRST)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return a unit embedding for each picture in a B x H x W x 3 batch of bytes."""
        return unit(self.encoder(self.patches(pixels))[:, 0])
