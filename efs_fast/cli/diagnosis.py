"""Which back ends can run here. It asks the same questions as a `Selector` does, and loads no model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from efs_engines import ENGINES, EngineError
from efs_engines.processor import has_bf16, model_threads
from efs_engines.runtime import load_engine
from efs_fast.base.devices import choose_device
from efs_fast.base.errors import BackendError
from efs_fast.video.decoders import DECODERS, load_decoder
from efs_kernels import KERNELS, KernelError, choose_kernels


@dataclass(frozen=True)
class Finding:
    """Whether one back end can run here.

    Attributes:
        kind: `device`, `decoder`, `engine` or `kernels`.
        name: Its value for that flag.
        usable: Whether it can run.
        detail: Its versions if it can, or else why not and what to do.
    """

    kind: str
    name: str
    usable: bool
    detail: str


def examine(device_flag: str) -> list[Finding]:
    """Try every back end on the device that `device_flag` names."""
    device = choose_device(device_flag)

    def gpu() -> str:
        name = choose_device("cuda" if device == "cpu" else device)
        card = torch.cuda.get_device_properties(name)
        return f"{name}: {card.name}, {card.total_memory / 1e9:.0f} GB, CUDA {torch.version.cuda}"

    def kernels(name: str) -> str:
        choose_kernels(name, device)
        return "in numba's simulator" if name == "cuda" and not torch.cuda.is_available() else ""

    checks: list[tuple[str, str, Callable[[], str]]] = [
        ("device", "cpu", lambda: f"{model_threads()} threads, {'with' if has_bf16() else 'no'} BF16"),
        ("device", "cuda", gpu),
        *(("decoder", name, partial(load_decoder(name).identity, device)) for name in DECODERS),
        *(("engine", name, partial(load_engine(name).identity, device)) for name in ENGINES),
        *(("kernels", name, partial(kernels, name)) for name in KERNELS),
    ]
    findings = []
    for kind, name, check in checks:
        try:
            findings.append(Finding(kind, name, True, check()))
        except (BackendError, EngineError, KernelError) as error:
            findings.append(Finding(kind, name, False, str(error)))
    return findings
