"""A video that is ready for questions."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

from efs_fast.base.lru import Lru
from efs_fast.base.timing import Timings
from efs_fast.indexing.signals import Signals
from efs_fast.methods.query import check_query
from efs_fast.methods.recipe import Recipe
from efs_fast.pipeline import Pipeline
from efs_fast.results.selection import Candidates, Event, SelectedFrame, Selection
from efs_fast.video.fetch import VideoFile, fetch_frames
from efs_fast.video.picture import Pixels
from efs_fast.video.scene_cuts import scene_starts
from efs_kernels import Params


@dataclass(frozen=True, eq=False, repr=False)
class VideoIndex:
    """Made by `Selector.index`. It describes the content that the file had then."""

    video: str
    fps: float
    cached: bool
    """Whether it was found in memory or on disk, not computed."""
    timings: dict[str, float]
    warnings: list[str]
    signals: Signals
    _pipeline: Pipeline
    _file: VideoFile
    _recent_frames: Lru[Pixels]
    _saved: Callable[[], bool]

    @property
    def candidates(self) -> int:
        return len(self.signals.frames)

    @property
    def duration_seconds(self) -> float:
        return self.signals.timeline.duration_seconds

    def __repr__(self) -> str:
        return f"VideoIndex({self.video!r}, candidates={self.candidates}, cached={self.cached})"

    def to_dict(self) -> dict[str, Any]:
        names = ("video", "fps", "duration_seconds", "candidates", "cached", "timings", "warnings")
        return {name: getattr(self, name) for name in names} | {
            "config": asdict(self._pipeline.config_for(self.signals))
        }

    def wait_until_saved(self) -> bool:
        """Waits for the writing that goes on in the background. True if the index is then on disk."""
        return self._saved()

    def select(
        self,
        question: str,
        k: int = Params.k,
        *,
        events: int = Params.events,
        alpha: float = Params.alpha,
        delta: float = Params.delta,
        window: int = Params.window,
        method: str = "efs",
        **steps: Any,
    ) -> Selection:
        """The min(k, candidates) frames for `question`. Decodes nothing and runs no vision model."""
        tuning = {"events": events, "alpha": alpha, "delta": delta, "window": window, "method": method}
        return self._answer(question, check_query(question, k, **tuning, **steps), Timings(), cached=True)

    def _answer(self, question: str, recipe: Recipe, timings: Timings, cached: bool) -> Selection:
        signals, starts = self.signals, [0]
        source, seconds = signals.frames, signals.timeline.seconds
        candidates = Candidates(signals.timeline, source)
        if recipe.method == "uniform":
            frames = candidates.uniform(recipe.k)
        else:
            detect = partial(scene_starts, self._file, signals.timeline, source)
            picks, relevance = self._pipeline.pick(signals, question, recipe, timings, detect)
            candidates = replace(candidates, features=signals.features, relevance=relevance)
            starts, scores = picks.event_starts, relevance[picks.indices].tolist()
            frames = [
                SelectedFrame(seconds(source[i]), source[i], i, bisect_right(starts, i) - 1, role, score)
                for i, role, score in zip(picks.indices, picks.roles, scores, strict=True)
            ]
        edges = [0.0, *(seconds(source[i]) for i in starts[1:]), self.duration_seconds]
        return Selection(
            video=self.video,
            question=question,
            candidates=self.candidates,
            cached=cached,
            frames=frames,
            events=[Event(start, end) for start, end in pairwise(edges)],
            config=self._pipeline.config_for(self.signals),
            fps=self.fps,
            parameters=recipe,
            timings=timings.to_dict(),
            warnings=list(dict.fromkeys(self.warnings + self._pipeline.warnings)),
            _fetch=partial(fetch_frames, self._file, signals.timeline, self._recent_frames),
            _candidates=candidates,
        )
