"""The torch engine. It runs the module itself, on CUDA through CUDA graphs where it can."""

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

_attention_choice_lock = Lock()  # the choice of attention kernels is process-wide


def identity(device: torch.device) -> str:
    """Return the torch version."""
    return f"torch {torch.__version__}"


def build(graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
    """Do nothing: there is nothing to compile, and the cache entry only records a passed self-check."""


def load(graph: Graph, precision: str, device: torch.device, folder: Path) -> Run:
    """Put the module on `device`, and return a function that runs it."""
    module = graph.module(precision).to(device)
    if device.type != "cuda":
        return Rows(module, graph) if by_rows(graph) else module
    # A second varying axis, such as text length, would need a capture for every pair of lengths.
    return (
        CudaGraphs(module, device)
        if len(graph.inputs) == 1
        else partial(_run_without_cudnn_attention, module)
    )


def _run_without_cudnn_attention(module: nn.Module, *inputs: Tensor) -> Tensor:
    """Avoid cuDNN's attention, which torch prefers on an H100 but which compiles a plan for each shape."""
    with (
        _attention_choice_lock,
        sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
    ):
        return module(*inputs)
