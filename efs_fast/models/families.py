"""The table of model families. A new family is a file and a row here."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from efs_engines.runtime import Runtime
from efs_fast.models.checkpoint import Checkpoint, find_checkpoint

# For each role, the class that runs a checkpoint, by the `model_type` in its config.json.
FAMILIES = {
    "structure": {"dinov2": "dinov2:Model", "clip": "clip:Structure"},
    "relevance": {"blip-2": "blip2:Model", "siglip": "siglip:Model", "clip": "clip:Model"},
}


def checkpoint_for(role: str, name: str, cache_root: Path) -> Checkpoint:
    """Find a model's files, downloading them if need be.

    Args:
        role: `structure` or `relevance`.
        name: A folder or a Hub repository.
        cache_root: The cache folder, where the files' digests are remembered.

    Raises:
        ModelError: If the model cannot be had, or cannot fill the role.
    """
    return find_checkpoint(name, FAMILIES[role], cache_root, reads_text=role == "relevance")


def model_for(role: str, name: str, runtime: Runtime, cache_root: Path) -> Any:
    """Return the model that `checkpoint_for` finds. It loads its weights into `runtime` at first use."""
    checkpoint = checkpoint_for(role, name, cache_root)
    family = resolve_name(f"efs_fast.models.{FAMILIES[role][checkpoint.model_type]}")
    return family(checkpoint, runtime)
