"""An index as a folder of `.npy` arrays and one JSON file. docs/cache.md describes the format."""

import json
import os
import zlib
from contextlib import nullcontext
from dataclasses import asdict
from fractions import Fraction
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import torch
from numpy.lib.format import dtype_to_descr, write_array_header_1_0
from torch import Tensor

from efs_fast.indexing.signals import Signals
from efs_fast.store.index_store import HEADER
from efs_fast.video.picture import Geometry
from efs_fast.video.timeline import Timeline

FORMAT_VERSION = 2

_TIMELINE = ("ticks", "frame_packets", "packet_pts", "packet_sizes", "keyframes")
_CHUNK_BYTES = 1 << 26


def write_index(signals: Signals, about: dict[str, Any], folder: Path) -> None:
    timeline = signals.timeline
    arrays = {name: torch.from_numpy(getattr(timeline, name)) for name in _TIMELINE}
    arrays |= {"frames": torch.tensor(signals.frames), "features": signals.features}
    arrays |= {"embeddings": signals.embeddings}
    header = {
        "format": FORMAT_VERSION,
        **about,
        "candidates": len(signals.frames),
        "time_base": str(timeline.time_base),
        "geometry": asdict(timeline.geometry),
        "decoders": signals.decoders,
        "engines": signals.engines,
        "warnings": signals.warnings,
        "crc32": {name: _write_array(folder / f"{name}.npy", array) for name, array in arrays.items()},
    }
    header["header_crc32"] = _header_crc(
        header,
        {name: array[:0].cpu().numpy().dtype.str + str(tuple(array.shape)) for name, array in arrays.items()},
    )
    with (folder / HEADER).open("w") as file:
        json.dump(header, file, indent=1)
        file.flush()
        os.fsync(file.fileno())


def _header_crc(header: dict[str, Any], layouts: dict[str, str]) -> int:
    """Covers all that says how to read the arrays' data."""
    return zlib.crc32(json.dumps([header, layouts], sort_keys=True).encode())


def read_index(folder: Path) -> Signals | None:
    """Maps the arrays into memory. None if the folder is missing or in any way damaged."""
    try:
        header = json.loads((folder / HEADER).read_bytes())
        if header["format"] != FORMAT_VERSION:
            return None
        # Copy-on-write, since torch has no read-only tensors.
        arrays = {name: np.load(folder / f"{name}.npy", "c", allow_pickle=False) for name in header["crc32"]}
        if any(zlib.crc32(arrays[name]) != crc for name, crc in header["crc32"].items()):
            return None
        layouts = {name: array.dtype.str + str(array.shape) for name, array in arrays.items()}
        if header.pop("header_crc32") != _header_crc(header, layouts):
            return None
        tables = {name: arrays[name] for name in _TIMELINE}
        timeline = Timeline(Fraction(header["time_base"]), geometry=Geometry(**header["geometry"]), **tables)
        features, embeddings = torch.from_numpy(arrays["features"]), torch.from_numpy(arrays["embeddings"])
        notes = header["decoders"], header["engines"], header["warnings"]
        return Signals(timeline, arrays["frames"].tolist(), features, embeddings, *notes)
    except (OSError, EOFError, ValueError, KeyError, TypeError, SyntaxError, TokenError):
        return None


def _write_array(path: Path, tensor: Tensor) -> int:
    """In chunks, so that a tensor on a GPU is never copied whole. Returns the data's CRC."""
    descr, crc = dtype_to_descr(tensor[:0].cpu().numpy().dtype), 0
    # On a stream of its own, the copy does not queue between a question's kernels. See
    # `lanes.py` for the priority.
    stream = (
        torch.cuda.stream(torch.cuda.Stream(tensor.device, priority=-1)) if tensor.is_cuda else nullcontext()
    )
    with stream, path.open("wb") as file:
        write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": tuple(tensor.shape)})
        for chunk in tensor.flatten().split(_CHUNK_BYTES // tensor.element_size()):
            data = chunk.cpu().numpy().data
            file.write(data)
            crc = zlib.crc32(data, crc)
        file.flush()
        os.fsync(file.fileno())
    return crc
