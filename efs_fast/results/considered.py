"""What a selection was picked from."""

from dataclasses import dataclass, field
from typing import Any

from efs_fast.video.fetch import FrameReader
from efs_fast.video.packets import Ints
from efs_kernels.contract import Floats, host_array


@dataclass(frozen=True, eq=False)
class Considered:
    """The candidates behind a selection, for its images and its report.

    It leaves out the relevance model's rows, which are too large for every kept answer to hold on to.

    Attributes:
        reader: Decodes the video's frames.
        frames: The candidates' frame indices.
        relevance: Each candidate's score as users see it, or NaN if the method did not ask for it.
        features: The candidates' structure features, if the method asked for all of them.
        focus: The share of the picks that was meant for the evidence, if the method has one.
        skipped: The positions of the candidates that the method found to be blank or fading.
    """

    reader: FrameReader
    frames: Ints
    relevance: Floats
    features: Any = None
    focus: float | None = None
    skipped: list[int] = field(default_factory=list)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        features = None if self.features is None else host_array(self.features)  # they may be on a GPU
        return Considered, (self.reader, self.frames, self.relevance, features, self.focus, self.skipped)
