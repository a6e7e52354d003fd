"""The torch engine. It runs the module itself, on CUDA through CUDA graphs where it can."""

from functools import partial
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from efs_engines.graph import Graph, Probes, Run

if TYPE_CHECKING:
    from torch import Tensor, nn

PRECISIONS = ("fp32", "fp16", "bf16")

_attention_choice_lock = Lock()  # the choice of attention kernels is process-wide


def identity(device: str) -> str:
    """Return the torch version. This does not import torch, which may only be the engine to fall back on."""
    return f"torch {version('torch')}"


def build(graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
    """Do nothing: there is nothing to compile, and the cache entry only records a passed self-check."""


def load(graph: Graph, precision: str, device: str, folder: Path) -> Run:
    """Put the module on `device`, and return a function that runs it."""
    import torch

    from efs_engines.cpu_rows import Rows
    from efs_engines.cuda_graphs import CudaGraphs

    module = graph.module(precision).to(device)
    if device == "cpu":
        return Rows(module, graph.rows_per_core) if graph.by_rows else module
    # A second varying axis, such as text length, would need a capture for every pair of lengths.
    return (
        CudaGraphs(module, torch.device(device))
        if len(graph.inputs) == 1
        else partial(_run_without_cudnn_attention, module)
    )


def _run_without_cudnn_attention(module: "nn.Module", *inputs: "Tensor") -> "Tensor":
    """Avoid cuDNN's attention, which torch prefers on an H100 but which compiles a plan for each shape."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with (
        _attention_choice_lock,
        sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
    ):
        return module(*inputs)
