"""Evenly spaced frames, which need the video's timeline and neither a model nor torch."""

import os
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from efs_fast.base.lru import Lru
from efs_fast.base.timing import Timings
from efs_fast.config import Config
from efs_fast.methods.query import check_query
from efs_fast.results.selection import Candidates, Event, Selection
from efs_fast.video.fetch import VideoFile, fetch_frames
from efs_fast.video.picture import Pixels
from efs_fast.video.plan import plan_samples, sampling_rate
from efs_fast.video.timeline import read_timeline

_CONFIG = Config("none", "cpu", "cpu", "none", "none", "none", "none", "none")
_FRAME_CACHE_BYTES = 256 << 20


class UniformSelector(AbstractContextManager["UniformSelector"]):
    """Stands in for a `Selector` that would be asked for no other method."""

    def __init__(self, cache_root: Path) -> None:
        self._root = cache_root
        self.recent_frames: Lru[Pixels] = Lru(_FRAME_CACHE_BYTES)

    def select(
        self, video: str | os.PathLike[str], question: str, k: int, *, fps: float = 1.0, **tuning: Any
    ) -> Selection:
        recipe, rate, timings = check_query(question, k, **tuning), sampling_rate(fps), Timings()
        file, warnings = VideoFile.at(Path(video).absolute(), self._root), list[str]()
        with timings.video_reading:
            plan = plan_samples(file.path, read_timeline(file.path, warnings), rate)
        file.check_unchanged()
        candidates = Candidates(plan.timeline, plan.frames)
        return Selection(
            video=os.fspath(video),
            question=question,
            candidates=len(plan.frames),
            cached=False,
            frames=candidates.uniform(recipe.k),
            events=[Event(0.0, plan.timeline.duration_seconds)],
            config=_CONFIG,
            fps=float(rate),
            parameters=recipe,
            timings=timings.to_dict(),
            warnings=warnings,
            _fetch=partial(fetch_frames, file, plan.timeline, self.recent_frames),
            _candidates=candidates,
        )

    def warm_up(self) -> None:
        pass

    def close(self) -> None:
        self.recent_frames.clear()

    def __exit__(self, *_: object) -> None:
        self.close()
