"""Reading the indexes of release 0.1.0, so that their rows can move into columns.

Format 2 is one folder for each video, `fps` and set of back ends. Its name is 16 digits of the video's
digest and 16 of a digest of the settings. It holds `.npy` arrays and a JSON header with their checksums.
"""

import json
import os
import re
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from efs_fast.store.disk import Disk
from efs_fast.video.plan import sampling_rate

_FOLDER_NAME = re.compile(r"[0-9a-f]{32}(\.unfinished)?")
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, SyntaxError, TokenError)


@dataclass(frozen=True)
class Format2Index:
    """A format 2 index. Its header is not checked against its checksum until `arrays` is called.

    Attributes:
        folder: Where it is.
        header: The content of its JSON file.
        fps: The rate at which it sampled the video.
        precision: The precision of its models.
    """

    folder: Path
    header: dict[str, Any]
    fps: float
    precision: str

    def model_name(self, role: str) -> str | None:
        """Return the name under which the user gave the `structure` or `relevance` model."""
        return self.header["config"].get(f"{role}_model")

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
            fps, precision = float(sampling_rate(header["fps"])), header["config"]["precision"]
            if header["format"] == 2 and precision in ("fp32", "fp16", "int8"):
                indexes.append(Format2Index(folder, header, fps, precision))
        except _DAMAGE:
            continue
    return indexes


@lru_cache(maxsize=4)
def _names_by_video(root: Path, root_stamp: tuple[int, int]) -> dict[str, list[str]]:
    """List the store once. `root_stamp` changes when a folder comes or goes, which renews the list."""
    names: dict[str, list[str]] = {}
    for name in filter(_FOLDER_NAME.fullmatch, (entry.name for entry in os.scandir(root))):
        names.setdefault(name[:16], []).append(name)
    return names
