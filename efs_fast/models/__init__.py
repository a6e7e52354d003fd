"""The models, one file each. Their weights come through transformers and run in our own plain modules."""

from pathlib import Path
from pkgutil import resolve_name

from efs_engines.runtime import Runtime
from efs_fast.models.base import RelevanceModel, VisionModel
from efs_fast.models.checkpoint import find_checkpoint

# By the `model_type` in a checkpoint's config.json.
STRUCTURE_MODELS = {"dinov2": "dinov2:Model", "clip": "clip:Structure"}
RELEVANCE_MODELS = {"blip-2": "blip2:Model", "siglip": "siglip:Model", "clip": "clip:Model"}


def structure_model(name: str, runtime: Runtime, cache_root: Path) -> VisionModel:
    checkpoint = find_checkpoint(name, STRUCTURE_MODELS, cache_root, reads_text=False)
    return resolve_name(f"{__name__}.{STRUCTURE_MODELS[checkpoint.model_type]}")(checkpoint, runtime)


def relevance_model(name: str, runtime: Runtime, cache_root: Path) -> RelevanceModel:
    checkpoint = find_checkpoint(name, RELEVANCE_MODELS, cache_root, reads_text=True)
    return resolve_name(f"{__name__}.{RELEVANCE_MODELS[checkpoint.model_type]}")(checkpoint, runtime)
