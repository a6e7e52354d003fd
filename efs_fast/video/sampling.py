"""The candidates of a video, without any model."""

import logging
import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from efs_fast.base.arguments import check_choice
from efs_fast.base.devices import choose_device
from efs_fast.video.decoders import DECODERS, Decoders
from efs_fast.video.job import Job
from efs_fast.video.picture import Pixels
from efs_fast.video.plan import plan_samples, sampling_rate
from efs_fast.video.timeline import read_timeline

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Frame:
    seconds: float
    """From the first displayed frame."""
    frame_index: int
    """Counts displayed frames from 0."""
    pixels: Pixels = field(repr=False)
    """Upright RGB with square pixels, H x W x 3."""


def sample_frames(
    video: str | os.PathLike[str], fps: float = 1.0, decoder: str = "auto"
) -> Generator[Frame, None, None]:
    """The frame on screen at each multiple of 1 / `fps` seconds, each frame once, in order.

    Bad arguments and unreadable files raise at the call. Damage is logged as a warning. The pixels are
    on the host, so `auto` decodes there; a GPU decoder must be named.
    """
    path, rate = Path(video).absolute(), sampling_rate(fps)
    check_choice("decoder", decoder, DECODERS)
    device = "cpu" if decoder in ("auto", "cpu") else choose_device("auto")
    decoders = Decoders(decoder, device)
    warnings: list[str] = []
    plan = plan_samples(path, read_timeline(path, warnings), rate)

    def frames() -> Generator[Frame, None, None]:
        job = Job(plan, warnings=warnings, device=device)
        with closing(decoders.decode(job, [])) as decoded:
            for frame_index, (pixels,) in decoded:
                pixels = pixels if isinstance(pixels, np.ndarray) else pixels.contiguous().cpu().numpy()
                yield Frame(plan.timeline.seconds(frame_index), frame_index, pixels)
        for warning in warnings + job.damage.warnings(plan.timeline):
            logger.warning("%s: %s", video, warning)

    return frames()
