"""PySceneDetect's detectors, fed by our decoder so that their frame numbers are ours."""

from bisect import bisect_left
from contextlib import closing
from typing import Any

import numpy as np

from efs_fast.base.lru import Lru
from efs_fast.video import cpu_decoder
from efs_fast.video.fetch import VideoFile
from efs_fast.video.job import Job, Pictures
from efs_fast.video.plan import Plan
from efs_fast.video.timeline import Timeline

_recent: Lru[list[int]] = Lru(64)  # each counts as 1


def scene_starts(file: VideoFile, timeline: Timeline, candidates: list[int], detector: str) -> list[int]:
    """The first candidate of each scene that has any."""
    if (cuts := _recent.get((file.digest, detector))) is None:
        file.check_unchanged()
        _recent.put((file.digest, detector), cuts := _detect(file, timeline, detector), 1)
    return sorted({0, *(bisect_left(candidates, cut) for cut in cuts)} - {len(candidates)})


def _detect(file: VideoFile, timeline: Timeline, name: str) -> list[int]:
    """On every frame and at the library's own reduced size, which is what its thresholds are tuned for."""
    import cv2
    import scenedetect

    width, height = timeline.geometry.shown_size
    factor = scenedetect.scene_manager.compute_downscale_factor(max(width, height))
    size = max(1, round(width / factor)), max(1, round(height / factor))

    def small_bgr(frames: Any) -> Pictures:
        return [np.ascontiguousarray(cv2.resize(frames[0], size)[None, ..., ::-1])]

    count, cuts = len(timeline.ticks) - 1, []
    detector, rate = getattr(scenedetect, f"{name.title()}Detector")(), count / timeline.duration_seconds
    with closing(
        cpu_decoder.decode(Job(Plan(file.path, timeline, list(range(count))), small_bgr))
    ) as decoded:
        for index, (pixels,) in decoded:
            cuts += detector.process_frame(scenedetect.FrameTimecode(index, rate), pixels)
    cuts += detector.post_process(scenedetect.FrameTimecode(count - 1, rate))
    file.check_unchanged()
    return [cut.frame_num for cut in cuts]
