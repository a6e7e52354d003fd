"""The method in torch, on the device that holds the features. See Note [Double precision].

The host waits for the device a fixed number of times, however large N and k are. As in the reference, `f`
holds unit-length features, `r` the relevance scores and `s` the similarity curve.
"""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from efs_kernels.contract import EPS, Params, Picks
from efs_kernels.numba_kernels import merge
from efs_kernels.tensors import unit_signals

_ANCHORS_AT_ONCE = 64  # keeps the cosines to the anchors from growing into an N x N matrix


@torch.inference_mode()
def select(features: Any, relevance: Any, params: Params) -> Picks:
    """Pick min(k, N) of N candidates. See `Kernels.select` for the arguments."""
    f, r = unit_signals(features, relevance)
    starts = _events(f, params)
    anchors = torch.stack([a + r[a:b].argmax() for a, b in pairwise([*starts, len(f)])])
    if len(f) <= params.k:
        return Picks.everything(len(f), anchors.tolist(), starts)
    *order, refined = _refine(f, r, anchors, params).tolist()
    return Picks.from_order(order, refined, starts)


def _events(f: Tensor, params: Params) -> list[int]:
    """Return the first candidate of each merged event (steps 1 to 4)."""
    n, radius = len(f), params.window // 2
    if n < 3:
        return [0]
    total, weight = f.new_zeros(n), f.new_zeros(n)
    for gap in range(min(radius, n - 1), 0, -1):
        cosine = torch.einsum("nd,nd->n", f[:-gap], f[gap:])
        for side in (slice(None, -gap), slice(gap, None)):
            total[side] += (radius + 1 - gap) * cosine
            weight[side] += radius + 1 - gap
    s = total / weight
    is_minimum = (s[1:-1] < s[:-2] - EPS) & (s[1:-1] <= s[2:] + EPS)
    weaker_before = cosine[:-1] <= cosine[1:] + EPS  # the loop's last gap was 1
    starts_event = torch.zeros(n, dtype=torch.bool, device=f.device)
    starts_event[:1] = True
    starts_event[1:-1] = is_minimum & weaker_before
    starts_event[2:] |= is_minimum & ~weaker_before

    starts = starts_event.nonzero()[:, 0].cpu().numpy()
    sums = f.new_zeros(len(starts), f.shape[1]).index_add_(0, starts_event.cumsum(0) - 1, f)
    # Each merge depends on the last and takes microseconds, less than one launch. So the events'
    # sums go to the host once, where the compiled loop runs the whole chain.
    return starts[merge(sums.cpu().numpy(), params.max_events(n))].tolist()


def _refine(f: Tensor, r: Tensor, anchors: Tensor, params: Params) -> Tensor:
    """Return the k picks in the order made, followed by how many of them were refined (steps 6 to 9).

    Cosines to the picks only grow, so a candidate that a pass turned down stays turned down by it. The next
    pick is therefore the most relevant candidate under the first threshold that admits any, which needs no
    loop over passes or candidates.
    """
    n = len(f)
    position = torch.arange(n, device=f.device)
    # For each candidate: its highest cosine to a pick, and its distance in time to the nearest pick.
    highest, distance = f.new_full((n,), -math.inf), torch.full_like(position, n)
    for anchor_group in anchors.split(_ANCHORS_AT_ONCE):
        highest = torch.maximum(highest, (f @ f[anchor_group].T).amax(1))
        distance = torch.minimum(distance, (position[:, None] - anchor_group).abs().amin(1))
    sigma, mu = torch.std_mean(highest, correction=0)
    strict, loose = (mu - params.alpha * sigma).clamp(0, 1), (mu + params.alpha * sigma).clamp(0, 1)
    # Clamping repeats a threshold, which changes nothing, and keeps the length known to the host.
    steps = torch.arange(math.ceil(1 / params.delta) + 2, dtype=f.dtype, device=f.device) * params.delta
    limits = torch.cat([torch.minimum(strict + steps, loose), (loose + steps).clamp(max=1)]) - EPS

    order, refined = [anchors], anchors.new_zeros(1)
    for _ in range(params.k - len(anchors)):
        first_pass = torch.searchsorted(limits, highest.amin(0, keepdim=True), right=True)
        admitted = highest < limits[first_pass.clamp(max=len(limits) - 1)]
        any_admitted = first_pass < len(limits)
        pick = torch.where(any_admitted, torch.where(admitted, r, -math.inf).argmax(), distance.argmax())
        highest = torch.maximum(highest, f @ f[pick][0])
        distance = torch.minimum(distance, (position - pick).abs())
        order.append(pick)
        refined += any_admitted
    return torch.cat([*order, refined])
