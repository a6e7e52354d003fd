"""The answer to one question."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from PIL import Image

from efs_fast.config import Config
from efs_fast.images import shrunk
from efs_fast.video.picture import Pixels
from efs_fast.video.timeline import Timeline
from efs_kernels import Params, Role


@dataclass(frozen=True)
class SelectedFrame:
    seconds: float
    """From the first displayed frame."""
    frame_index: int
    """Counts the video's displayed frames from 0."""
    candidate: int
    """Counts the sampled frames from 0."""
    event: int
    role: Role
    relevance: float
    """A match probability from BLIP-2, or a cosine from SigLIP."""


@dataclass(frozen=True)
class Event:
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True)
class Selection:
    video: str
    question: str
    candidates: int
    cached: bool
    """Whether the video's index was there before this call."""
    frames: list[SelectedFrame]
    events: list[Event]
    config: Config
    fps: float
    parameters: Params
    timings: dict[str, float]
    warnings: list[str]
    _fetch: Callable[[list[int]], list[Pixels]] = field(repr=False, compare=False)
    _timeline: Timeline = field(repr=False, compare=False)

    def images(self, max_side: int | None = None) -> list[Image.Image]:
        """The very frames that were scored, in the order of `frames`: upright, RGB, shrunk only if asked."""
        return list(shrunk(self, max_side))

    def to_dict(self) -> dict[str, Any]:
        return {
            "video": self.video,
            "question": self.question,
            "candidates": self.candidates,
            "cached": self.cached,
            "frames": [asdict(frame) for frame in self.frames],
            "events": [asdict(event) for event in self.events],
            "config": asdict(self.config),
            "parameters": {"fps": self.fps, **asdict(self.parameters)},
            "timings": dict(self.timings),
            "warnings": list(self.warnings),
        }
