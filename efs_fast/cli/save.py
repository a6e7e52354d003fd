"""Saves the selected frames for `--out`. It replaces an earlier result, and never touches anything else."""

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
_DIGESTS_KEY = "efs_fast_files"  # where the manifest lists each saved frame's name and SHA-256


def check_folder(folder: Path) -> None:
    """Raise `EfsError` if `folder` is not writable, or holds a `selection.json` that efs did not write."""
    check_writable(folder, "save frames")
    _earlier_files(folder)


def check_writable(folder: Path, purpose: str) -> None:
    """Raise `EfsError` unless `folder`, or else its nearest existing parent, is a writable folder.

    Args:
        folder: The folder, which need not exist yet.
        purpose: Completes the message "cannot ... in <folder>".
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise EfsError(f"cannot {purpose} in {folder}: {nearest} is not a writable folder")


def save_frames(selection: "Selection", folder: Path) -> None:
    """Write the selected frames as PNG files to `folder`, with a `selection.json` that describes them.

    The files of an earlier result are removed, unless they have been changed since.

    Raises:
        EfsError: If any other file is in the way, or the folder cannot be written.
    """
    names = [f"frame_{frame.frame_index:07}_{frame.seconds:.2f}s.png" for frame in selection.frames]
    with ThreadPoolExecutor() as pool:
        files = dict(zip(names, pool.map(_png, selection.images()), strict=True))
    manifest = selection.to_dict() | {_DIGESTS_KEY: {name: _digest(data) for name, data in files.items()}}
    files = {_MANIFEST: json.dumps(manifest, indent=2).encode(), **files}
    try:
        earlier = _earlier_files(folder)
        for path in (folder / name for name in files):
            if os.path.lexists(path) and path not in earlier:
                raise _in_the_way(path)
        folder.mkdir(parents=True, exist_ok=True)
        # Stage the files first, so that a full disk neither loses the earlier result nor leaves half a file.
        with TemporaryDirectory(prefix=".efs-", dir=folder) as staging:
            for name, data in files.items():
                Path(staging, name).write_bytes(data)
            for path in earlier:
                path.unlink()
            for name in files:
                Path(staging, name).rename(folder / name)
    except OSError as error:
        raise EfsError(f"cannot save frames in {folder}: {error.strerror}") from error


def _earlier_files(folder: Path) -> list[Path]:
    """List the manifest of an earlier run, and those of its frames that nobody has changed since."""
    manifest = folder / _MANIFEST
    if not os.path.lexists(manifest):
        return []
    try:
        digests = dict(json.loads(manifest.read_bytes())[_DIGESTS_KEY])
        listed = [path for path in folder.glob("frame_*s.png") if path.name in digests]
        unchanged = [path for path in listed if _digest(path.read_bytes()) == digests[path.name]]
        return [*unchanged, manifest]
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
