"""The torch engine: the module itself, and on CUDA its captured launches."""

from functools import partial
from pathlib import Path
from threading import Lock

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from efs_engines.cpu_rows import Rows, by_rows
from efs_engines.cuda_graphs import CudaGraphs
from efs_engines.graph import Graph, Probes, Run

PRECISIONS = ("fp32", "fp16")

_choosing = Lock()  # the choice of attention kernels is process-wide


def identity(device: torch.device) -> str:
    return f"torch {torch.__version__}"


def build(graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
    """There is nothing to compile. The cache entry records only that the self-check passed."""


def load(graph: Graph, precision: str, device: torch.device, folder: Path) -> Run:
    module = graph.module(precision).to(device)
    if device.type != "cuda":
        return Rows(module, graph) if by_rows(graph) else module
    # A second varying axis, such as text length, would need a capture for every pair of lengths.
    return CudaGraphs(module, device) if len(graph.inputs) == 1 else partial(_for_any_shape, module)


def _for_any_shape(module: nn.Module, *inputs: Tensor) -> Tensor:
    """On an H100 torch prefers cuDNN's attention, which compiles a plan for each new shape."""
    with (
        _choosing,
        sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
    ):
        return module(*inputs)
