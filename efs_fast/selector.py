"""The object that users hold: loaded models, and the indexes made with them."""

import hashlib
import json
import logging
import os
from dataclasses import asdict
from fractions import Fraction
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, Self

from efs_fast.base.devices import choose_device
from efs_fast.base.digests import recent_digest
from efs_fast.base.errors import ArgumentError, VideoError
from efs_fast.base.folders import cache_root
from efs_fast.base.limits import limit
from efs_fast.base.progress import OnProgress
from efs_fast.base.timing import Timings
from efs_fast.config import CACHE_GB, RESIDENT_GB, Config, check_flags, choose_models, gigabytes
from efs_fast.index import VideoIndex
from efs_fast.indexing.signals import Signals
from efs_fast.methods.query import check_query
from efs_fast.pipeline import Pipeline
from efs_fast.results.selection import Selection
from efs_fast.store.index_format import FORMAT_VERSION
from efs_fast.store.indexes import Indexes
from efs_fast.uniform import UniformSelector
from efs_fast.video import cpu_decoder
from efs_fast.video.fetch import VideoFile
from efs_fast.video.plan import sampling_rate
from efs_kernels import Params

logger = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]

# Raise this when a change to sampling, decoding or resizing changes any video's signals.
_SIGNALS_VERSION = 3
_TOOK_LITE = "preset auto took lite because this runs on a CPU; the paper's models are in preset paper"


class Selector:
    """Selects frames with one set of models and back ends. Threads may share it.

    Models are downloaded here and loaded at first use. docs/python.md describes the arguments.
    """

    def __init__(
        self,
        *,
        preset: str = "auto",
        device: str = "auto",
        decoder: str = "auto",
        engine: str = "auto",
        kernels: str = "auto",
        precision: str = "auto",
        structure_model: StrPath | None = None,
        relevance_model: StrPath | None = None,
        batch_size: int | None = None,
        cache: bool = True,
        cache_dir: StrPath | None = None,
        cache_gb: float = CACHE_GB,
        resident_gb: float = RESIDENT_GB,
        progress: bool = False,
    ) -> None:
        if batch_size is not None and not (isinstance(batch_size, int) and batch_size >= 1):
            raise ArgumentError(f"batch_size must be a whole number, at least 1; got {batch_size!r}")
        disk_bytes = gigabytes("cache_gb", cache_gb) if cache else None
        resident_bytes = gigabytes("resident_gb", resident_gb)
        check_flags(preset, decoder, engine, kernels, precision)
        device = choose_device(device)
        structure, relevance = (
            None if m is None else os.fspath(m) for m in (structure_model, relevance_model)
        )
        name, *models = choose_models(preset, structure, relevance, device)
        took_lite = preset == "auto" and device == "cpu" and None in (structure, relevance)
        self._warnings = [_TOOK_LITE] if took_lite else []
        if took_lite:
            logger.warning(_TOOK_LITE)

        self._root = cache_root(cache_dir)
        asked = Config(name, device, decoder, engine, kernels, precision, *models)
        self._pipeline = Pipeline(asked, self._root, batch_size, progress)
        self._indexes = Indexes(self._root, self._pipeline.device, disk_bytes, resident_bytes)
        self._uniform = UniformSelector(self._root)
        self._recent_frames = self._uniform.recent_frames
        self._indexing = Lock()

    @property
    def config(self) -> Config:
        """The first choices. A result's own `config` says what did the work."""
        return self._pipeline.config

    def select(
        self,
        video: StrPath,
        question: str,
        k: int = Params.k,
        *,
        events: int = Params.events,
        alpha: float = Params.alpha,
        delta: float = Params.delta,
        window: int = Params.window,
        fps: float = 1.0,
        method: str = "efs",
        **steps: Any,
    ) -> Selection:
        """The k frames of `video` for `question`. Indexes the video first, unless that has been done."""
        tuning = {"events": events, "alpha": alpha, "delta": delta, "window": window, "method": method}
        if method == "uniform":
            return self._uniform.select(video, question, k, fps=fps, **tuning, **steps)
        recipe, timings = check_query(question, k, **tuning, **steps), Timings()
        index = self._index(video, fps, timings)
        return index._answer(question, recipe, timings, index.cached)

    def index(self, video: StrPath, fps: float = 1.0, *, on_progress: OnProgress | None = None) -> VideoIndex:
        """Does all that needs no question, or finds it done. `on_progress` may raise to stop it."""
        return self._index(video, fps, Timings(), on_progress)

    def find(self, video: StrPath, fps: float = 1.0, *, resident_only: bool = False) -> VideoIndex | None:
        """The video's index if it has been made. With `resident_only` no file is read, so it never waits."""
        rate, path, timings = sampling_rate(fps), Path(video).absolute(), Timings()
        if resident_only and recent_digest(path, self._root) is None:
            return None
        file = VideoFile.at(path, self._root)
        signals = self._indexes.get(key := self._key(file, rate), resident_only)
        return None if signals is None else self._wrap(video, file, rate, key, signals, timings, True)

    def warm_up(self) -> None:
        """Loads every model now, building what has to be built, so that no later call does."""
        self._pipeline.warm_up()

    def close(self) -> None:
        """Waits until new indexes are on disk, and frees the resident ones and idle decoders."""
        self._indexes.close()
        self._recent_frames.clear()
        self._pipeline.decoders.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _index(
        self, video: StrPath, fps: float, timings: Timings, on_progress: OnProgress | None = None
    ) -> VideoIndex:
        rate, file = sampling_rate(fps), VideoFile.at(Path(video).absolute(), self._root)
        key, cached = self._key(file, rate), True
        if (signals := self._indexes.get(key)) is None:
            # One video already fills the machine, and whoever waits for the same one then finds it.
            with self._indexing:
                if (signals := self._indexes.get(key)) is None:
                    signals, cached = self._make(file, rate, key, timings, on_progress), False
        return self._wrap(video, file, rate, key, signals, timings, cached)

    def _make(
        self, file: VideoFile, rate: Fraction, key: str, timings: Timings, on_progress: OnProgress | None
    ) -> Signals:
        resume = self._indexes.resume(key, file.check_unchanged)
        try:
            signals = self._pipeline.signals(file.path, rate, timings, resume, on_progress or (lambda *_: 0))
            file.check_unchanged()
        except VideoError:
            if resume and not file.path.exists():  # nothing of a deleted video is to stay
                resume.discard()
            raise
        config = asdict(self._pipeline.config_for(signals))
        self._indexes.put(key, signals, {"video": str(file.path), "fps": float(rate), "config": config})
        return signals

    def _wrap(
        self,
        video: StrPath,
        file: VideoFile,
        rate: Fraction,
        key: str,
        signals: Signals,
        timings: Timings,
        cached: bool,
    ) -> VideoIndex:
        return VideoIndex(
            video=os.fspath(video),
            fps=float(rate),
            cached=cached,
            timings=timings.to_dict(),
            warnings=self._warnings + signals.warnings,
            signals=signals,
            _pipeline=self._pipeline,
            _file=file,
            _recent_frames=self._recent_frames,
            _saved=partial(self._indexes.wait_until_saved, key),
        )

    def _key(self, file: VideoFile, rate: Fraction) -> str:
        """Covers all that can change the signals. Its first half is the video's, to find its indexes by."""
        pipeline = self._pipeline
        parts = [
            (FORMAT_VERSION, _SIGNALS_VERSION),
            (file.digest, str(rate), cpu_decoder.identity("cpu")),  # which also makes the plan
            limit("EFS_MAX_PIXELS"),  # pictures that grow past it on the way are left out
            pipeline.decoders.identities,
            (pipeline.structure.checkpoint.key, pipeline.relevance.checkpoint.key),
            pipeline.runtime.identities,
        ]
        return file.digest[:16] + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def _forget(self, digest: str) -> None:
        """Removes all that was made from the video with this content."""
        self._indexes.forget(digest[:16])
        self._recent_frames.remove(lambda key: key[0] == digest)
