"""A digest of a file's content, remembered for as long as the file is untouched."""

import hashlib
import re
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from efs_fast.base.lru import Lru
from efs_fast.base.threads import usable_cores
from efs_fast.base.trace import span

_FOLDER = "efs-digests"
_NAME = re.compile(r"\d+-\d+")
_KEPT = 10_000
_PIECE_BYTES = 1 << 22
_recent: Lru[str] = Lru(4096)  # each counts as 1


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
    stamp = _stamp(path)
    if (digest := _recent.get((stamp, root))) is None:
        _recent.put((stamp, root), digest := _digest(path, stamp, root), 1)
    return digest


def recent_digest(path: Path, root: Path) -> str | None:
    """The digest if this process knows it. Reads nothing."""
    with suppress(OSError):
        return _recent.get((_stamp(path), root))
    return None


def _digest(path: Path, stamp: _Stamp, root: Path) -> str:
    note = root / _FOLDER / f"{stamp.device}-{stamp.inode}"
    prefix = f"{stamp.size} {stamp.mtime_ns} {stamp.ctime_ns} "
    with suppress(OSError, ValueError):
        if known := re.fullmatch(re.escape(prefix) + r"([0-9a-f]{64})\n", note.read_text()):
            return known[1]

    # A write in the same clock tick as the last one would leave the stamp as it is. Let the tick pass.
    tick = 2.0 if stamp.ctime_ns % 10**9 == 0 else 0.02
    time.sleep(min(max(stamp.ctime_ns / 1e9 + tick - time.time(), 0), tick))
    digest = _hash(path, stamp.size)
    if _stamp(path) != stamp:
        raise OSError(None, "it is still being written")
    with suppress(OSError):  # costs only time; and a torn note fails the match above
        note.parent.mkdir(exist_ok=True)
        note.write_text(f"{prefix}{digest}\n")
    return digest


def _hash(path: Path, size: int) -> str:
    """SHA-256 of the SHA-256 of each piece, so that several cores can share the work."""

    def piece(start: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return hashlib.sha256(file.read(_PIECE_BYTES)).digest()

    with span("hashing"), ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
        return hashlib.sha256(b"".join(pool.map(piece, range(0, size, _PIECE_BYTES)))).hexdigest()


def forget_digests(root: Path, keep: int = _KEPT) -> None:
    """Removes all but the newest `keep`."""
    notes = [path for path in (root / _FOLDER).glob("*") if _NAME.fullmatch(path.name)]
    if len(notes) > keep:
        with suppress(FileNotFoundError):  # another process is at it too
            for note in sorted(notes, key=lambda path: -path.stat().st_mtime)[keep:]:
                note.unlink()
