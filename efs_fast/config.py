"""The back-end flags, and what `auto` makes of them on this machine."""

import re
from dataclasses import dataclass

from efs_engines import ENGINES, PRECISIONS
from efs_fast.errors import ArgumentError, BackendError, check_choice
from efs_fast.video.decoders import choose_decoder
from efs_kernels import KERNELS

# The structure model and the relevance model.
PRESETS = {
    "paper": ("facebook/dinov2-base", "Salesforce/blip2-itm-vit-g"),
    "lite": ("facebook/dinov2-small", "google/siglip2-base-patch16-224"),
}
CACHE_GB = 50.0


@dataclass(frozen=True)
class Config:
    """What is in use: no value is `auto`."""

    preset: str
    device: str
    decoder: str
    engine: str
    kernels: str
    precision: str
    structure_model: str
    relevance_model: str

    @classmethod
    def resolve(
        cls,
        preset: str,
        device: str,
        decoder: str,
        engine: str,
        kernels: str,
        precision: str,
        structure_model: str | None,
        relevance_model: str | None,
    ) -> "Config":
        check_choice("preset", preset, PRESETS)
        check_choice("engine", engine, ENGINES)
        check_choice("kernels", kernels, KERNELS)
        check_choice("precision", precision, PRECISIONS)
        device = _choose_device(device)
        cuda = device != "cpu"
        preset = _unless_auto(preset, "paper" if cuda else "lite")
        structure = PRESETS[preset][0] if structure_model is None else structure_model
        relevance = PRESETS[preset][1] if relevance_model is None else relevance_model
        return cls(
            preset=next((name for name, pair in PRESETS.items() if pair == (structure, relevance)), "custom"),
            device=device,
            decoder=choose_decoder(decoder),
            engine=_unless_auto(engine, "torch"),
            kernels=choose_kernels(kernels, cuda),
            precision=_unless_auto(precision, "fp16" if cuda else "fp32"),
            structure_model=structure,
            relevance_model=relevance,
        )


def gigabytes(name: str, size: float) -> float:
    """In bytes."""
    if not (isinstance(size, int | float) and size >= 0):
        raise ArgumentError(f"{name} must be a number, at least 0; got {size!r}")
    return size * 1e9


def choose_kernels(name: str, cuda: bool) -> str:
    return _unless_auto(name, "torch" if cuda else "numba")


def _unless_auto(value: str, choice: str) -> str:
    return choice if value == "auto" else value


def _choose_device(name: str) -> str:
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", name)):
        raise ArgumentError(f"device must be auto, cpu, cuda or cuda:N; got {name!r}")
    import torch

    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return "cpu"
    if not torch.cuda.is_available():
        why = "no NVIDIA GPU or driver was found" if torch.version.cuda else "install a CUDA build of torch"
        raise BackendError(f"device {name} cannot be used: {why}")
    number = torch.cuda.current_device() if match[1] is None else int(match[1])
    if number >= (count := torch.cuda.device_count()):
        raise BackendError(f"device {name} does not exist: the last GPU is cuda:{count - 1}")
    return f"cuda:{number}"
