"""The answer to one question."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from efs_fast.config import Config
from efs_fast.methods.recipe import Recipe
from efs_fast.results import handoff
from efs_fast.results.images import shrunk
from efs_fast.results.report import write_report
from efs_fast.video.picture import Pixels
from efs_fast.video.timeline import Timeline
from efs_kernels import Role
from efs_kernels.baselines import evenly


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
    relevance: float | None
    """A match probability from BLIP-2, or a cosine. Uniform sampling scores nothing."""


@dataclass(frozen=True)
class Event:
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True, eq=False)
class Candidates:
    """What the frames were picked from. Not the index, whose embeddings a kept answer must not hold on to."""

    timeline: Timeline
    frames: list[int]
    features: Any = None
    relevance: Any = None

    def uniform(self, k: int) -> list[SelectedFrame]:
        return [
            SelectedFrame(self.timeline.seconds(self.frames[i]), self.frames[i], i, 0, "picked", None)
            for i in evenly(len(self.frames), k)
        ]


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
    parameters: Recipe
    timings: dict[str, float]
    warnings: list[str]
    _fetch: Callable[[list[int]], list[Pixels]] = field(repr=False, compare=False)
    _candidates: Candidates = field(repr=False, compare=False)

    def images(self, max_side: int | None = None) -> list[Image.Image]:
        """The very frames that were scored, in the order of `frames`: upright, RGB, shrunk only if asked."""
        if max_side is None:  # all are kept anyway, and a file that cannot be seeked is decoded only once
            return list(map(Image.fromarray, self._fetch([frame.frame_index for frame in self.frames])))
        return list(shrunk(self, max_side))

    def messages(self, prompt: str | None = None, max_side: int | None = None) -> handoff.Messages:
        """For transformers' chat templates: each frame as an image after its time, and then the prompt."""
        return handoff.chat(self, prompt or self.question, max_side)

    def openai_messages(self, prompt: str | None = None, max_side: int | None = None) -> handoff.Messages:
        """The same for vLLM and hosted APIs, with the images as JPEG data URLs."""
        return handoff.openai_chat(self, prompt or self.question, max_side)

    def video_inputs(
        self, processor: Any, prompt: str | None = None, max_side: int | None = None
    ) -> dict[str, Any]:
        """The arguments of a transformers `processor` for the frames as one video, with its true metadata."""
        return handoff.video_inputs(self, processor, prompt or self.question, max_side)

    def save_report(self, file: str | os.PathLike[str], answer: str | None = None) -> None:
        """Writes a page that shows why these frames were picked. `file` may exist only as an earlier one."""
        write_report(self, Path(file), answer)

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
