"""The store's size limit.

A raised limit is kept with the cache. Otherwise one run that gave no limit would remove most of what a
server with a higher limit had stored.
"""

import os
from contextlib import suppress
from pathlib import Path

from efs_fast.base.arguments import gigabytes_to_bytes
from efs_fast.base.errors import ArgumentError

DEFAULT_GB = 50.0

_FILE = "efs-index-limit"


def size_limit_bytes(cache_root: Path, cache_gb: float | None, may_lower: bool = False) -> float:
    """Return the limit for this run, and keep it with the cache if it is the highest so far.

    Args:
        cache_root: The cache folder.
        cache_gb: The user's limit. Without one, `EFS_CACHE_GB` counts, and then the kept limit.
        may_lower: Whether to keep the user's limit even if it is below the kept one. The kept limit is
            never below `DEFAULT_GB`.

    Raises:
        ArgumentError: If the user's limit is not a size.
    """
    kept_bytes = DEFAULT_GB * 1e9
    with suppress(OSError, ValueError):
        kept_bytes = max(kept_bytes, float((cache_root / _FILE).read_text()))
    if cache_gb is not None:
        limit_bytes = gigabytes_to_bytes("cache_gb", cache_gb)
    elif text := os.environ.get("EFS_CACHE_GB"):
        try:
            limit_bytes = gigabytes_to_bytes("EFS_CACHE_GB", float(text))
        except ValueError:
            raise ArgumentError(f"EFS_CACHE_GB must be a number, at least 0; got {text!r}") from None
    else:
        return kept_bytes
    if limit_bytes > kept_bytes or may_lower:
        with suppress(OSError):  # nothing can be removed from a cache that cannot be written either
            (cache_root / _FILE).write_text(f"{limit_bytes}\n")
    return limit_bytes
