"""PySceneDetect's detectors, fed by our decoder so that their frame numbers are ours."""

from bisect import bisect_left
from contextlib import closing
from typing import Any

import numpy as np

from efs_fast.base.lru import Lru
from efs_fast.video import cpu_decoder
from efs_fast.video.job import Job, Pictures
from efs_fast.video.plan import Plan
from efs_fast.video.source import VideoSource
from efs_fast.video.timeline import Timeline

_recent: Lru[list[int]] = Lru(64)


def scene_starts(source: VideoSource, timeline: Timeline, candidates: list[int], detector: str) -> list[int]:
    """Find the video's scenes, decoding all of it the first time.

    Args:
        source: The video.
        timeline: Its timeline.
        candidates: The candidates' frame indices.
        detector: The name of a PySceneDetect detector, such as `content`.

    Returns:
        For each scene that has a candidate, the position in `candidates` of its first one.
    """
    if (cuts := _recent.get((source.digest, detector))) is None:
        cuts = source.read_unchanged(lambda _: _detect(source, timeline, detector))
        _recent.put((source.digest, detector), cuts)
    return sorted({0, *(bisect_left(candidates, cut) for cut in cuts)} - {len(candidates)})


def _detect(source: VideoSource, timeline: Timeline, name: str) -> list[int]:
    """Run a detector on every frame, at the reduced size that the library's thresholds are tuned for."""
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
        cpu_decoder.decode(Job(Plan(source.path, timeline, list(range(count))), small_bgr))
    ) as decoded:
        for index, (pixels,) in decoded:
            cuts += detector.process_frame(scenedetect.FrameTimecode(index, rate), pixels)
    cuts += detector.post_process(scenedetect.FrameTimecode(count - 1, rate))
    return [cut.frame_num for cut in cuts]
