"""The table of model families. A new family is a file and a row here."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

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


def family_for(role: str, name: str, cache_root: Path) -> tuple[Any, Checkpoint]:
    """Return the class that runs the model which `checkpoint_for` finds, and that checkpoint."""
    checkpoint = checkpoint_for(role, name, cache_root)
    return resolve_name(f"efs_fast.models.{FAMILIES[role][checkpoint.model_type]}"), checkpoint
