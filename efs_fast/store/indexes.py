"""Where a `Selector` keeps signals: recent ones resident, and all on disk behind its back."""

import logging
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock, Semaphore
from typing import Any

import torch

from efs_fast.base.digests import forget_digests
from efs_fast.base.lru import Lru
from efs_fast.base.timing import Stopwatch
from efs_fast.base.trace import span
from efs_fast.indexing.signals import Signals
from efs_fast.store.index_format import read_index, write_index
from efs_fast.store.index_store import IndexStore
from efs_fast.store.resume import Resume

logger = logging.getLogger(__name__)

_HEADER_BYTES = 8192  # more than an index's JSON file and array headers
_MAX_UNWRITTEN = 4


class Indexes:
    def __init__(
        self, root: Path, device: torch.device, disk_bytes: float | None, resident_bytes: float
    ) -> None:
        """With `disk_bytes` None, no index is read from or written to disk."""
        self._root, self._device, self._disk_bytes = root, device, disk_bytes
        self._store = IndexStore(root)
        self._resident: Lru[Signals] = Lru(resident_bytes)
        # Python waits for this thread at exit, so an index is written even if nobody calls `close`.
        self._writer = ThreadPoolExecutor(1, "efs-index-writer")
        self._reading, self.writing = Lock(), Stopwatch("writing the index")
        self._unwritten: dict[str, Signals] = {}
        self._room = Semaphore(_MAX_UNWRITTEN)  # a slow disk must not fill the memory

    def get(self, key: str, resident_only: bool = False) -> Signals | None:
        signals = self._resident.get(key) or self._unwritten.get(key)
        if self._disk_bytes is not None:
            folder = self._store.use(key)
            if signals is None and not resident_only and os.access(folder, os.R_OK):
                return self._read(key, folder)
        return signals

    def _read(self, key: str, folder: Path) -> Signals | None:
        with (
            self._reading,
            span("reading the index"),
        ):  # simultaneous callers must not each put a copy on the GPU
            if (signals := self._resident.get(key)) is None and (stored := read_index(folder)):
                signals = stored.move_near(self._device)
                self._resident.put(key, signals, signals.size_bytes)
            return signals

    def resume(self, key: str, check_source: Callable[[], None]) -> Resume | None:
        return None if self._disk_bytes is None else Resume(self._store.unfinished(key), check_source)

    def put(self, key: str, signals: Signals, about: dict[str, Any]) -> None:
        self._resident.put(key, signals, signals.size_bytes)
        if self._disk_bytes is not None:
            self._room.acquire()
            self._unwritten[key] = signals
            self._writer.submit(self._write, key, about, self._disk_bytes)

    def wait_until_saved(self, key: str) -> bool:
        self._flush()
        return self._store.holds(key)

    def forget(self, key_start: str) -> None:
        self._flush()
        self._store.remove_all(key_start)
        self._resident.remove(lambda key: key.startswith(key_start))

    def close(self) -> None:
        self._flush()
        self._resident.clear()

    def _flush(self) -> None:
        self._writer.submit(lambda: None).result()

    def _write(self, key: str, about: dict[str, Any], limit: float) -> None:
        try:
            signals = self._unwritten[key]
            if (size := signals.size_bytes + _HEADER_BYTES) > limit:
                raise OSError(f"it takes {size / 1e9:.3g} GB and the cache's limit is {limit / 1e9:.3g} GB")
            with self.writing:
                self._store.add(key, lambda folder: write_index(signals, about, folder), limit)
            forget_digests(self._root)
        except Exception as error:  # the answer has been given, and nobody waits for this thread
            logger.warning("the index of %s was not saved: %s", about["video"], error)
        finally:
            shutil.rmtree(self._store.unfinished(key), ignore_errors=True)
            del self._unwritten[key]
            self._room.release()
