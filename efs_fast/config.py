"""The back-end flags."""

from dataclasses import dataclass

from efs_engines import ENGINES, PRECISIONS
from efs_fast.base.errors import ArgumentError, check_choice
from efs_fast.video.decoders import DECODERS
from efs_kernels import KERNELS

# The structure model and the relevance model.
PRESETS = {
    "paper": ("facebook/dinov2-base", "Salesforce/blip2-itm-vit-g"),
    "lite": ("facebook/dinov2-small", "google/siglip2-base-patch16-224"),
}
CACHE_GB, RESIDENT_GB = 50.0, 8.0


@dataclass(frozen=True)
class Config:
    """The flags' values. In a result none is `auto`, and `a+b` means that b took over from a."""

    preset: str
    device: str
    decoder: str
    engine: str
    kernels: str
    precision: str
    structure_model: str
    relevance_model: str


def check_flags(preset: str, decoder: str, engine: str, kernels: str, precision: str) -> None:
    check_choice("preset", preset, PRESETS)
    check_choice("decoder", decoder, DECODERS)
    check_choice("engine", engine, ENGINES)
    check_choice("kernels", kernels, KERNELS)
    check_choice("precision", precision, PRECISIONS)


def choose_models(
    preset: str, structure: str | None, relevance: str | None, device: str
) -> tuple[str, str, str]:
    """The name of the preset that the two models make up, and the models."""
    if preset == "auto":
        preset = "lite" if device == "cpu" else "paper"
    pair = (
        PRESETS[preset][0] if structure is None else structure,
        PRESETS[preset][1] if relevance is None else relevance,
    )
    return next((name for name in PRESETS if PRESETS[name] == pair), "custom"), *pair


def gigabytes(name: str, size: float) -> float:
    """In bytes."""
    if not (isinstance(size, int | float) and size >= 0):
        raise ArgumentError(f"{name} must be a number, at least 0; got {size!r}")
    return size * 1e9
