"""The finished part of an index, kept on disk so that an interrupted run can go on from it.

A piece is named by its first candidate and appears whole, so processes need no lock to share a folder.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from efs_fast.base.trace import span

_INTERVAL_SECONDS = 15.0
_WORTHWHILE_BYTES_PER_SECOND = 50e6  # signals that are made faster are made again sooner than written


class Piece(NamedTuple):
    features: Tensor
    embeddings: Tensor
    decoders: list[str]
    engines: list[str]


class Resume:
    """`check_source()` raises if the video is no longer the one that `folder` is named for."""

    def __init__(self, folder: Path, check_source: Callable[[], None]) -> None:
        self._folder, self._check_source = folder, check_source
        self._kept, self._since = 0, monotonic()

    def pieces(self) -> Iterator[Piece]:
        """From the first candidate on, for as long as they are intact."""
        while True:
            try:
                # NumPy stops reading where a header says, which could be before the ZIP's checksum.
                with np.load(self._folder / f"{self._kept}.npz", allow_pickle=False) as stored:
                    if stored.zip.testzip():
                        break
                    features, embeddings, decoders, engines = (stored[name] for name in Piece._fields)
            except (OSError, EOFError, ValueError, KeyError, NotImplementedError, RuntimeError, BadZipFile):
                break
            self._kept += len(features)
            yield Piece(
                torch.from_numpy(features), torch.from_numpy(embeddings), decoders.tolist(), engines.tolist()
            )
        self._since = monotonic()

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def keep(self, done: Piece, last_chance: bool = False) -> None:
        """`done` holds every candidate so far."""
        seconds, new = monotonic() - self._since, [rows[self._kept :] for rows in done[:2]]
        due = last_chance or seconds >= _INTERVAL_SECONDS
        if not (due and 0 < sum(rows.nbytes for rows in new) <= seconds * _WORTHWHILE_BYTES_PER_SECOND):
            return
        self._check_source()
        unfinished = self._folder / f"{uuid.uuid4().hex}.partial"
        with span("keeping progress"), suppress(OSError):  # the index's own write will report it
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                with unfinished.open("xb") as file:
                    features, embeddings = (rows.cpu().numpy() for rows in new)
                    np.savez(
                        file,
                        features=features,
                        embeddings=embeddings,
                        decoders=done.decoders,
                        engines=done.engines,
                    )
                    file.flush()
                    os.fsync(file.fileno())
                unfinished.replace(self._folder / f"{self._kept}.npz")
                self._kept = len(done.features)
            finally:
                unfinished.unlink(missing_ok=True)
        self._since = monotonic()
