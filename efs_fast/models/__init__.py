"""The models, one file each. Their weights come through transformers and run in our own plain modules."""

from importlib import import_module
from pathlib import Path

from efs_engines.runtime import Runtime
from efs_fast.models.base import RelevanceModel, VisionModel
from efs_fast.models.checkpoint import find_checkpoint

# By the `model_type` in a checkpoint's config.json.
STRUCTURE_MODELS = {"dinov2": "efs_fast.models.dinov2"}
RELEVANCE_MODELS = {"blip-2": "efs_fast.models.blip2", "siglip": "efs_fast.models.siglip"}


def structure_model(name: str, runtime: Runtime, cache_root: Path) -> VisionModel:
    checkpoint = find_checkpoint(name, STRUCTURE_MODELS, cache_root, reads_text=False)
    return import_module(STRUCTURE_MODELS[checkpoint.model_type]).Model(checkpoint, runtime)


def relevance_model(name: str, runtime: Runtime, cache_root: Path) -> RelevanceModel:
    checkpoint = find_checkpoint(name, RELEVANCE_MODELS, cache_root, reads_text=True)
    return import_module(RELEVANCE_MODELS[checkpoint.model_type]).Model(checkpoint, runtime)
