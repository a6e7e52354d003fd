"""Where the cache is."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from efs_engines.build_cache import BuildCache


def cache_root(folder: str | os.PathLike[str] | None = None) -> Path:
    """Return the cache folder, creating it if possible.

    Args:
        folder: The user's choice. Without one, `EFS_CACHE_DIR` or the user's cache folder is taken.
    """
    chosen = folder or os.environ.get("EFS_CACHE_DIR") or user_cache_path("efs-fast")
    root = Path(chosen).expanduser().absolute()
    with suppress(OSError):  # whatever later fails to write there reports it
        root.mkdir(mode=0o700, parents=True, exist_ok=True)  # private: indexes describe the user's videos
    return root


def engine_cache(root: Path) -> BuildCache:
    """Return the built engines in the cache folder `root`."""
    return BuildCache(root / "efs-engines")
