"""The indexes on disk: added atomically, capped in size, the least recently used removed first."""

import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

HEADER = "efs-index.json"

_KEY = re.compile(r"[0-9a-f]{32}")
_PARTIAL = re.compile(r"[0-9a-f]{32}\.partial")
_UNFINISHED = re.compile(r"[0-9a-f]{32}\.unfinished")
_HOUR = 3600


@dataclass(frozen=True)
class Entry:
    folder: Path
    size_bytes: int
    last_used: float

    def header(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / HEADER).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}


class IndexStore:
    """Touches only folders with names that it could have made."""

    def __init__(self, root: Path) -> None:
        self.root = root / "efs-indexes"

    def use(self, key: str) -> Path:
        """The folder that holds this key's index, if any does, marked as just used."""
        with suppress(OSError):
            _touch(self.root / key)
        return self.root / key

    def holds(self, key: str) -> bool:
        with suppress(OSError), FileLock(self.root / "lock"):  # another process may be swapping in its copy
            return (self.root / key).is_dir()
        return (self.root / key).is_dir()

    def unfinished(self, key: str) -> Path:
        """The folder for the progress that an interrupted run goes on from."""
        return self.root / f"{key}.unfinished"

    def add(self, key: str, write: Callable[[Path], None], limit_bytes: float) -> None:
        partial = self._new_partial()
        partial.mkdir(parents=True)
        try:
            write(partial)
            with FileLock(self.root / "lock"):
                self.remove(self.root / key)  # damaged, or another process's copy of the same
                _touch(partial)
                partial.rename(self.root / key)
                self.prune(limit_bytes)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def entries(self) -> list[Entry]:
        """The most recently used first."""
        found = []
        for folder in self._folders(_KEY):
            with suppress(FileNotFoundError):  # another process removed it
                size = sum(file.stat().st_size for file in folder.iterdir())
                found.append(Entry(folder, size, folder.stat().st_mtime))
        return sorted(found, key=lambda entry: -entry.last_used)

    def prune(self, limit_bytes: float) -> list[Entry]:
        """Removes indexes until the rest fit, and what killed processes left. Returns the former."""
        for name, patience in [
            (_PARTIAL, _HOUR),
            (_UNFINISHED, 7 * 24 * _HOUR if limit_bytes > 0 else -_HOUR),
        ]:
            for folder in self._folders(name):
                with suppress(FileNotFoundError):
                    written = max(path.stat().st_mtime for path in [folder, *folder.iterdir()])
                    if time.time() - written > patience:
                        shutil.rmtree(folder)
        total, removed = 0, []
        for entry in self.entries():
            total += entry.size_bytes
            if total > limit_bytes:
                self.remove(entry.folder)
                removed.append(entry)
        return removed

    def remove(self, folder: Path) -> None:
        """Renamed first, so that no reader finds half of it. Arrays that are mapped stay readable."""
        with suppress(FileNotFoundError):
            shutil.rmtree(folder.rename(self._new_partial()))

    def remove_all(self, key_start: str) -> None:
        for folder in self._folders(_KEY) + self._folders(_UNFINISHED):
            if folder.name.startswith(key_start):
                self.remove(folder)

    def _new_partial(self) -> Path:
        return self.root / f"{uuid.uuid4().hex}.partial"

    def _folders(self, name: re.Pattern[str]) -> list[Path]:
        return [
            p for p in self.root.glob("*") if name.fullmatch(p.name) and p.is_dir() and not p.is_symlink()
        ]


def _touch(folder: Path) -> None:
    now = time.time_ns()  # finer than the file system's own clock
    os.utime(folder, ns=(now, now))
