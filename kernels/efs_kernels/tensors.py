"""Checked signals as tensors, for the kernels that work on a torch device."""

from typing import Any

import torch
from torch import Tensor

from efs_kernels.contract import check_shapes, check_values, host_array


def unit_signals(
    features: Any, relevance: Any, device: torch.device | str | None = None
) -> tuple[Tensor, Tensor]:
    """Check the signals and return contiguous float64 copies, with each row of features at unit length.

    Args:
        features: An N x D array or tensor.
        relevance: An array or tensor of N scores.
        device: Where to put the copies. By default, where the features are.

    Raises:
        KernelError: If the shapes do not match, a value is not finite, or a row of features is all zero.
    """
    f = _copy(features, device)
    r = _copy(relevance, f.device)
    check_shapes(f.shape, r.shape)
    lengths = torch.linalg.vector_norm(f, dim=1)
    check_values(*torch.stack([lengths, r]).cpu().numpy())
    return f.div_(lengths[:, None]), r


def _copy(values: Any, device: torch.device | str | None) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().to(device or values.device, torch.float64, copy=True).contiguous()
    return torch.tensor(host_array(values), dtype=torch.float64, device=device)
