"""The torch engine: the module itself, and on CUDA its captured launches."""

from pathlib import Path

import torch

from efs_engines.cuda_graphs import CudaGraphs
from efs_engines.graph import Graph, Probes, Run


def identity(device: torch.device) -> str:
    return f"torch {torch.__version__}"


def build(graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
    """There is nothing to compile. The cache entry records only that the self-check passed."""


def load(graph: Graph, precision: str, device: torch.device, folder: Path) -> Run:
    module = graph.module(precision).to(device)
    # A second varying axis, such as text length, would need a capture for every pair of lengths.
    if device.type == "cuda" and len(graph.inputs) == 1:
        return CudaGraphs(module, device)
    return module
