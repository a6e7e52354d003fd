"""SHA-256 of a file's content, remembered for as long as the file is untouched."""

import hashlib
import re
import stat
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = "efs-digests"
_NAME = re.compile(r"\d+-\d+")
_KEPT = 10_000


class _Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int  # a program can put mtime back, but not this


def _stamp(path: Path) -> _Stamp:
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise OSError(None, "it is not a file")
    return _Stamp(found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def file_digest(path: Path, root: Path) -> str:
    return _digest(path, _stamp(path), root)


@lru_cache(maxsize=4096)
def _digest(path: Path, stamp: _Stamp, root: Path) -> str:
    note = root / _FOLDER / f"{stamp.device}-{stamp.inode}"
    prefix = f"{stamp.size} {stamp.mtime_ns} {stamp.ctime_ns} "
    with suppress(OSError, ValueError):
        if known := re.fullmatch(re.escape(prefix) + r"([0-9a-f]{64})\n", note.read_text()):
            return known[1]

    # A write in the same clock tick as the last one would leave the stamp as it is. Let the tick pass.
    tick = 2.0 if stamp.ctime_ns % 10**9 == 0 else 0.02
    time.sleep(min(max(stamp.ctime_ns / 1e9 + tick - time.time(), 0), tick))
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if _stamp(path) != stamp:
        raise OSError(None, "it is still being written")
    with suppress(OSError):  # costs only time; and a torn note fails the match above
        note.parent.mkdir(exist_ok=True)
        note.write_text(f"{prefix}{digest}\n")
    return digest


def forget_digests(root: Path, keep: int = _KEPT) -> None:
    """Removes all but the newest `keep`."""
    notes = [path for path in (root / _FOLDER).glob("*") if _NAME.fullmatch(path.name)]
    if len(notes) > keep:
        with suppress(FileNotFoundError):  # another process is at it too
            for note in sorted(notes, key=lambda path: -path.stat().st_mtime)[keep:]:
                note.unlink()
