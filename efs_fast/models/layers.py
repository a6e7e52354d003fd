"""The transformer parts that the models share, wrapped around weights that transformers loaded."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from efs_fast.models.pixels import PixelSpec

# Two tokens where one is read, because TensorRT has no fused attention for a single query.
EVERY, FIRST, LAST = slice(None), slice(0, 2), slice(-2, None)


def linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = nn.Parameter(weight.detach()), nn.Parameter(bias.detach())
    return layer


def fuse(*layers: nn.Linear) -> nn.Linear:
    """One matrix product in place of several on the same input."""
    biases: list[Tensor] = [
        torch.zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers
    ]
    weights: list[Tensor] = [layer.weight for layer in layers]
    return linear(torch.cat(weights), torch.cat(biases))


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int, causal: bool = False) -> Tensor:
    """B x T x D in and out. No model here needs a mask of its own, so the fused kernels always apply."""
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)


class Patches(nn.Module):
    """B x H x W x 3 bytes to tokens with their positions. The normalisation is folded into the weights."""

    def __init__(self, pixels: PixelSpec, project: nn.Conv2d, positions: Tensor, cls: Tensor | None) -> None:
        super().__init__()
        self.side = side = project.kernel_size[0]
        self.rows, self.columns = pixels.height // side, pixels.width // side
        weight = project.weight.detach().permute(0, 2, 3, 1) / torch.tensor(pixels.std)
        # Centred on 128, which is exact in FP16 and keeps the sums small.
        bias = (weight * (128 - torch.tensor(pixels.mean))).sum((1, 2, 3))
        self.project = linear(weight.flatten(1), bias if project.bias is None else bias + project.bias)
        self.positions = nn.Buffer(positions.detach())
        self.cls = None if cls is None else nn.Buffer(cls.detach())

    def forward(self, pixels: Tensor) -> Tensor:
        x = pixels[:, : self.rows * self.side, : self.columns * self.side].to(self.positions.dtype) - 128
        x = x.reshape(-1, self.rows, self.side, self.columns, 3 * self.side).transpose(2, 3)
        x = self.project(x.flatten(3).flatten(1, 2))
        if self.cls is not None:
            x = torch.cat([self.cls.expand(x.shape[0], -1, -1), x], dim=1)
        return x + self.positions


class Block(nn.Module):
    """A pre-norm layer. `scales` multiply its two branches."""

    def __init__(
        self,
        heads: int,
        norm1: nn.Module,
        qkv: nn.Linear,
        out: nn.Linear,
        norm2: nn.Module,
        mlp: nn.Module,
        scales: tuple[Tensor, Tensor] | None = None,
        causal: bool = False,
    ) -> None:
        super().__init__()
        self.causal = causal
        self.heads, self.norm1, self.qkv, self.out, self.norm2, self.mlp = heads, norm1, qkv, out, norm2, mlp
        self.scales = None if scales is None else nn.Buffer(torch.stack(scales).detach())

    def forward(self, x: Tensor, tokens: slice = EVERY) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).chunk(3, dim=2)
        x = self._add(x[:, tokens], self.out(attend(q[:, tokens], k, v, self.heads, self.causal)), 0)
        return self._add(x, self.mlp(self.norm2(x)), 1)

    def _add(self, x: Tensor, branch: Tensor, n: int) -> Tensor:
        return x + branch if self.scales is None else torch.addcmul(x, branch, self.scales[n])


class Encoder(nn.Module):
    """Blocks and a final norm. The last block computes only the `tokens` that are read."""

    def __init__(self, blocks: list[Block], norm: nn.Module, tokens: slice = EVERY) -> None:
        super().__init__()
        self.blocks, self.norm, self.tokens = nn.ModuleList(blocks), norm, tokens

    def forward(self, x: Tensor) -> Tensor:
        for n, block in enumerate(self.blocks, 1):
            x = block(x, self.tokens if n == len(self.blocks) else EVERY)
        return self.norm(x)


def stock_encoder(stock: Any, norm: nn.Module, tokens: slice, causal: bool = False) -> Encoder:
    """Around a tower of CLIP or SigLIP."""
    heads, blocks = stock.config.num_attention_heads, []
    for x in stock.encoder.layers:
        qkv, out = fuse(x.self_attn.q_proj, x.self_attn.k_proj, x.self_attn.v_proj), x.self_attn.out_proj
        blocks.append(Block(heads, x.layer_norm1, qkv, out, x.layer_norm2, x.mlp, causal=causal))
    return Encoder(blocks, norm, tokens)


def unit(x: Tensor) -> Tensor:
    x = x.float()
    return x * x.square().sum(-1, keepdim=True).rsqrt()
