"""`--out`: the frames as files. It replaces an earlier result, and never touches anything else."""

import hashlib
import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from efs_fast.base.errors import EfsError

if TYPE_CHECKING:
    from PIL.Image import Image

    from efs_fast.results.selection import Selection

_MANIFEST = "selection.json"
_FILES = "efs_fast_files"  # each saved frame's name and SHA-256


def check_folder(folder: Path) -> None:
    check_writable(folder, "save frames")
    _earlier_files(folder)


def check_writable(folder: Path, purpose: str) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise EfsError(f"cannot {purpose} in {folder}: {nearest} is not a writable folder")


def save_frames(selection: "Selection", folder: Path) -> None:
    names = [f"frame_{frame.frame_index:07}_{frame.seconds:.2f}s.png" for frame in selection.frames]
    with ThreadPoolExecutor() as pool:
        files = dict(zip(names, pool.map(_png, selection.images()), strict=True))
    manifest = selection.to_dict() | {_FILES: {name: _digest(data) for name, data in files.items()}}
    files = {_MANIFEST: json.dumps(manifest, indent=2).encode(), **files}
    try:
        earlier = _earlier_files(folder)
        for path in (folder / name for name in files):
            if os.path.lexists(path) and path not in earlier:
                raise _in_the_way(path)
        folder.mkdir(parents=True, exist_ok=True)
        # Written aside first, so that a full disk costs neither the earlier result nor leaves half a file.
        with TemporaryDirectory(prefix=".efs-", dir=folder) as aside:
            for name, data in files.items():
                Path(aside, name).write_bytes(data)
            for path in earlier:
                path.unlink()
            for name in files:
                Path(aside, name).rename(folder / name)
    except OSError as error:
        raise EfsError(f"cannot save frames in {folder}: {error.strerror}") from error


def _earlier_files(folder: Path) -> list[Path]:
    """What an earlier run saved here and nobody has changed since."""
    manifest = folder / _MANIFEST
    if not os.path.lexists(manifest):
        return []
    try:
        digests = dict(json.loads(manifest.read_bytes())[_FILES])
        listed = [path for path in folder.glob("frame_*s.png") if path.name in digests]
        return [*(path for path in listed if _digest(path.read_bytes()) == digests[path.name]), manifest]
    except (OSError, ValueError, KeyError, TypeError):
        raise _in_the_way(manifest) from None


def _in_the_way(path: Path) -> EfsError:
    return EfsError(f"{path} exists and is not as efs wrote it; move it, or choose another --out folder")


def _png(image: "Image") -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
