"""Arrays and a header in one `.npz` file. ZIP keeps a CRC-32 of each member, and reading checks it."""

import io
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np


class ArrayFile(NamedTuple):
    """What was read from a file."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def pack(owner: str, header: dict[str, Any], arrays: Mapping[str, Any]) -> bytes:
    """Return the bytes of a file.

    Args:
        owner: Says what the data belongs to, so that a file that ends up in another's place is refused.
        header: Anything that JSON can hold.
        arrays: The arrays, by name.
    """
    buffer = io.BytesIO()
    np.savez(buffer, header=json.dumps(header | {"owner": owner}).encode(), **arrays)
    return buffer.getvalue()


def unpack(path: Path, owner: str, names: Iterable[str]) -> ArrayFile | None:
    """Read the header and the named arrays into memory.

    Nothing stays mapped or open, so whatever later happens to the file cannot reach the arrays.

    Returns:
        What was read, or None if the file is missing, not ours to read, or damaged. A damaged file is
        deleted, so that a sound one can take its place.

    Raises:
        OSError: If the file cannot be opened for a passing reason, such as too many open files.
    """
    try:
        file = path.open("rb")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return None
    try:
        with file, ZipFile(file) as archive:
            # Not np.load on the file itself: it may stop before a member's end, where the CRC is checked.
            arrays = {name: np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in ["header", *names]}
        header = json.loads(arrays.pop("header").item())
        if header.pop("owner") == owner:
            return ArrayFile(header, arrays)
    except MemoryError:
        raise
    except Exception:  # zipfile raises a dozen types for damage, depending on which byte it hit
        pass
    with suppress(OSError):
        path.unlink()
    return None
