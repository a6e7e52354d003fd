"""Seeded montages: long scenes that repeat, with short needles and a few blanks between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image

from efs_bench.footage import encode, retimed
from efs_fast.base.errors import EfsError
from efs_fast.jobs.tables import read_records
from efs_fast.video.timeline import read_timeline

SIZE, RATE = (640, 360), 15
_SCENE_SECONDS, _NEEDLE_SECONDS, _BLANK_SECONDS = (10, 30), (1.5, 4), 1
_BLANK_SHARE = 0.2  # of the scenes follow one


@dataclass(frozen=True, eq=False)
class Clip:
    path: Path
    start_seconds: float
    group: str
    """Those that share one look alike."""
    values: dict[str, Any]

    @property
    def question(self) -> str:
        return str(self.values["question"])


class Shot(NamedTuple):
    clip: Clip | None
    """None is black."""
    frames: int
    is_needle: bool = False


def read_clips(folder: Path, questions: Path) -> list[Clip]:
    clips: list[Clip] = []
    for number, values, problem in read_records(questions, lambda names: {"video", "question"} <= set(names)):
        try:
            if problem or not (values.get("video") and values.get("question")):
                raise ValueError(problem or "it lacks a video or a question")
            path, start = folder / values["video"], float(values.get("start") or 0)
            if not 0 <= start < read_timeline(path, []).duration_seconds - 0.5:
                raise ValueError("its start is not half a second before the clip's end")
            if any(clip.path == path for clip in clips):
                raise ValueError("its clip has a question already")
        except ValueError as error:
            raise EfsError(f"row {number} of {questions} cannot be used: {error}") from error
        clips.append(Clip(path, start, str(values.get("group") or path), values))
    if len(clips) < 3:
        raise EfsError(f"{questions} must list at least three clips")
    return clips


def plan_shots(clips: list[Clip], seconds: int, seed: int) -> list[Shot]:
    """A needle is shown once. Its look-alikes are among the scenes, and come first so that they fit."""
    rng = np.random.default_rng(seed)
    shuffled = [clips[n] for n in rng.permutation(len(clips))]
    needles = list({clip.group: clip for clip in shuffled}.values())[: min(len(clips) // 2, len(clips) - 2)]
    groups = {needle.group for needle in needles}
    scenes = sorted((clip for clip in shuffled if clip not in needles), key=lambda c: c.group not in groups)

    def lasting(span: tuple[float, float]) -> int:
        return round(RATE * rng.uniform(*span))

    pieces = [[Shot(needle, lasting(_NEEDLE_SECONDS), True)] for needle in needles]
    left = seconds * RATE - sum(shot.frames for (shot,) in pieces)
    for clip in cycle(scenes):
        if left <= 0:
            break
        blank = [Shot(None, RATE * _BLANK_SECONDS)] * int(rng.random() < _BLANK_SHARE)
        pieces.append([*blank, Shot(clip, lasting(_SCENE_SECONDS))])
        left -= sum(shot.frames for shot in pieces[-1])
    return [shot for n in rng.permutation(len(pieces)) for shot in pieces[n]]


def write_montage(shots: list[Shot], out: Path) -> None:
    with out.open("xb") as file:
        frames = (av.VideoFrame.from_image(image) for shot in shots for image in _images(shot))
        encode(frames, file, "h264", SIZE, RATE)


def _images(shot: Shot) -> Iterator[Image.Image]:
    """A clip that is too short plays forwards and backwards, so that it gains no cut."""
    images = [Image.new("RGB", SIZE)]
    if shot.clip is not None:
        first = round(shot.clip.start_seconds * RATE)
        images = list(islice(retimed(shot.clip.path, SIZE, RATE), first, first + shot.frames))
    return islice(cycle(images + images[-2:0:-1]), shot.frames)
