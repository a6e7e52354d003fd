"""What is kept between runs: file digests, indexes and built engines."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from efs_engines.build_cache import BuildCache


def cache_root(folder: str | os.PathLike[str] | None = None) -> Path:
    root = (
        Path(folder or os.environ.get("EFS_CACHE_DIR") or user_cache_path("efs-fast")).expanduser().absolute()
    )
    with suppress(OSError):  # each cache says for itself what it cannot write
        root.mkdir(mode=0o700, parents=True, exist_ok=True)  # indexes describe the user's videos
    return root


def engine_cache(root: Path) -> BuildCache:
    return BuildCache(root / "efs-engines")
