"""The part of a video that frames may come from."""

import math
from dataclasses import dataclass

import numpy as np

from efs_fast.base.arguments import Number
from efs_fast.base.clock import clock, parse_clock
from efs_fast.base.errors import ArgumentError
from efs_fast.video.packets import Ints
from efs_fast.video.timeline import Timeline

Time = float | str | None
"""Seconds, a time such as `1:30`, or None for the video's own start or end."""

_LATEST_SECONDS = 1e18  # far beyond any video, and still a time that can be printed


@dataclass(frozen=True, order=True)
class Span:
    """A stretch of a video, which includes its start but not its end.

    Attributes:
        start_seconds: When it begins, counted from the video's first displayed frame.
        end_seconds: When it ends. For a single moment, this equals the start.
    """

    start_seconds: float = 0.0
    end_seconds: float = math.inf

    def __str__(self) -> str:
        if self.start_seconds == self.end_seconds:
            return clock(self.start_seconds)
        end = "the end" if self.end_seconds == math.inf else clock(self.end_seconds)
        return f"{clock(self.start_seconds)} to {end}"

    def cut_to(self, outer: "Span") -> "Span | None":
        """Return the part of this span that lies in another, or None if there is none.

        Args:
            outer: The other span.
        """
        start, end = max(self.start_seconds, outer.start_seconds), min(self.end_seconds, outer.end_seconds)
        is_moment = self.start_seconds == self.end_seconds
        return Span(float(start), float(end)) if start < end or (is_moment and start == end) else None


WHOLE_VIDEO = Span()


def span_of(start: Time, end: Time) -> Span:
    """Return the span that a user's `start` and `end` give. Raise `ArgumentError` if they give none."""
    span = Span(_seconds("start", start, 0.0), _seconds("end", end, math.inf))
    if span.end_seconds <= span.start_seconds:
        raise ArgumentError(f"end must be later than start; got {start or 0} and {end}")
    return span


def _seconds(name: str, value: Time, default: float) -> float:
    if value is None:
        return default
    try:
        return Number(0, _LATEST_SECONDS).check(name, parse_clock(value) if isinstance(value, str) else value)
    except (ValueError, OverflowError):
        raise ArgumentError(f"{name} must be seconds from 0, or a time such as 1:30; got {value!r}") from None


def frames_in(span: Span, frames: Ints, timeline: Timeline) -> Ints:
    """Return those of the ascending `frames` that appear during `span`.

    Raises:
        ArgumentError: If there are none.
    """
    if span == WHOLE_VIDEO:
        return frames
    if span.start_seconds >= timeline.duration_seconds:
        raise ArgumentError(
            f"the span {span} is outside the video, which ends at {clock(timeline.duration_seconds)}"
        )
    first, stop = timeline.seconds_of(frames).searchsorted([span.start_seconds, span.end_seconds])
    if first == stop:
        raise ArgumentError(f"no frame is sampled from {span}; widen the span, or raise fps")
    return frames[first:stop]


def frames_near(spans: list[Span], frames: Ints, timeline: Timeline, least: int) -> Ints:
    """Return those of `frames` that appear during `spans`, and the nearest others if that makes too few.

    Args:
        spans: Each gets a frame, however short it is. With none, all of `frames` are returned.
        frames: Ascending frame indices.
        timeline: Their video's timeline.
        least: How many to return at least.
    """
    if not spans:
        return frames
    seconds = timeline.seconds_of(frames)
    distance = np.full(len(frames), np.inf)
    for span in spans:
        outside = np.maximum(span.start_seconds - seconds, seconds - np.nextafter(span.end_seconds, -np.inf))
        distance = np.minimum(distance, outside.clip(0))
        distance[outside.argmin()] = 0
    nearest = np.argsort(distance, kind="stable")[: max(least, np.count_nonzero(distance == 0))]
    return frames[np.sort(nearest)]
