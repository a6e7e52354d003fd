"""What an engine is given, and what it must provide."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import torch
from torch import Tensor, nn

DTYPES = {"fp32": torch.float32, "fp16": torch.float16}

Probes = list[tuple[Tensor, ...]]
Run = Callable[..., Tensor]
"""Takes tensors on the engine's device, and returns a new tensor there."""


@dataclass(frozen=True)
class Axis:
    """An input's first axis, the only one that may vary in length. Engines tune for `usual`."""

    name: str
    usual: int
    most: int


@dataclass(frozen=True)
class Graph:
    """A module with one output, whose first axis is the first input's.

    The module casts its inputs and its output itself, so their types do not depend on the precision.
    """

    name: str
    key: str
    """Changes whenever the module's answers would."""
    load: Callable[[], nn.Module]
    """Makes a new FP32 module on the CPU. Called only when needed: a cached engine may not need it."""
    inputs: dict[str, Axis]
    """By name. The first holds the batch; a larger one than its axis allows is split."""
    probes: Callable[[], Probes]
    """Realistic inputs for the self-check. The first is also traced, so no axis of it may be 1 long."""
    plain_probes: Callable[[], Probes] | None = None
    """For probes that another engine made: the same from plain models, so that both are checked."""
    output: Literal["features", "logits"] = "features"
    may_widen: bool = False
    """Whether to build in FP32 if a lower precision fails the self-check."""
    rows_per_core: int = 1
    """How many a CPU core takes at a time, to repay reading the weights."""

    @property
    def batch(self) -> Axis:
        return next(iter(self.inputs.values()))

    def module(self, precision: str) -> nn.Module:
        return self.load().eval().requires_grad_(False).to(DTYPES[precision])


class Engine(Protocol):
    @property
    def PRECISIONS(self) -> tuple[str, ...]: ...

    def identity(self, device: torch.device) -> str:
        """The library versions that a build is tied to. Raises `EngineError` if it cannot run here."""

    def build(self, graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
        """Writes what `load` needs."""

    def load(self, graph: Graph, precision: str, device: torch.device, folder: Path) -> Run: ...
