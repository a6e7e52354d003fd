"""Reading the indexes of release 0.1.0, so that their rows can move into columns.

Format 2 is one folder for each video, `fps` and set of back ends. Its name is 16 digits of the video's
digest and 16 of a digest of the settings. It holds `.npy` arrays and a JSON header with their checksums.
"""

import json
import re
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from efs_fast.store.disk import Disk

_FOLDER_NAME = re.compile(r"[0-9a-f]{32}(\.unfinished)?")
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, SyntaxError, TokenError)


@dataclass(frozen=True)
class Format2Index:
    """A format 2 index: its folder, and its header as it was read, before any check."""

    folder: Path
    header: dict[str, Any]

    def was_made_with(self, fps: float, structure_model: str, relevance_model: str) -> bool:
        """Return whether the header names this rate and these models."""
        config = self.header.get("config", {})
        names = config.get("structure_model"), config.get("relevance_model")
        return self.header.get("fps") == fps and names == (structure_model, relevance_model)

    def arrays(self) -> dict[str, np.ndarray] | None:
        """Return the arrays by name, mapped from their files, or None if anything is damaged."""
        try:
            checksums = self.header["crc32"]
            arrays = {name: np.load(self.folder / f"{name}.npy", mmap_mode="c") for name in checksums}
            if any(zlib.crc32(arrays[name]) != checksum for name, checksum in checksums.items()):
                return None
            layouts = {name: array.dtype.str + str(array.shape) for name, array in arrays.items()}
            header = {name: value for name, value in self.header.items() if name != "header_crc32"}
            checksum = zlib.crc32(json.dumps([header, layouts], sort_keys=True).encode())
            return arrays if checksum == self.header["header_crc32"] else None
        except _DAMAGE:
            return None


def format2_folders(disk: Disk, digest: str) -> list[Path]:
    """Return the folders of the video's format 2 indexes, finished or not."""
    try:
        found = disk.root.stat()
    except OSError:
        return []
    names = _names_by_video(disk.root, (found.st_mtime_ns, found.st_nlink)).get(digest[:16], [])
    return [disk.root / name for name in names]


def format2_indexes(disk: Disk, digest: str) -> list[Format2Index]:
    """Return those of `format2_folders` whose header can be read."""
    indexes = []
    for folder in format2_folders(disk, digest):
        try:
            header = json.loads((folder / "efs-index.json").read_bytes())
            if header["format"] == 2:
                indexes.append(Format2Index(folder, header))
        except _DAMAGE:
            continue
    return indexes


@lru_cache(maxsize=4)
def _names_by_video(root: Path, root_stamp: tuple[int, int]) -> dict[str, list[str]]:
    """List the store once. `root_stamp` changes when a folder comes or goes, which renews the list."""
    names: dict[str, list[str]] = {}
    for name in filter(_FOLDER_NAME.fullmatch, (path.name for path in root.iterdir())):
        names.setdefault(name[:16], []).append(name)
    return names
