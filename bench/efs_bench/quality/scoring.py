"""Quality measures for one selection from a montage."""

import numpy as np

from efs_bench.quality.montage import RATE, Clip, Shot
from efs_kernels import Params, Picks
from efs_kernels.contract import Floats

MEASURES = {
    "needle_recall": "Needle recall: the questions whose needle has a pick",
    "scene_coverage": "Scene coverage: the montage's clips that have a pick",
    "redundancy": "Redundancy: a pick's highest cosine to another, on average",
    "boundary_accuracy": "Boundary accuracy: the cuts it may make that come within 1 s after a true one",
    "blank_picks": "Blank picks: the picks that are black",
    "brief_events": "Brief events: the events of at most 4 s that are not the question's needle",
}
_BRIEF_SECONDS = 4


def marks(
    shots: list[Shot], needle: Clip, frames: list[int], features: Floats, picks: Picks, fps: float
) -> dict[str, float]:
    """Score one selection against the known content of its montage.

    Args:
        shots: The montage's shots in playing order.
        needle: The clip that the question is about.
        frames: The frame index of each candidate.
        features: The unit-length structure features of each candidate.
        picks: The selection to score.
        fps: Candidates per second of video.

    Returns:
        A value for each key of `MEASURES` that applies to this selection.
    """
    ends = np.cumsum([shot.frames for shot in shots])
    candidate_clips = [shots[n].clip for n in np.searchsorted(ends, frames, "right")]
    picked = [candidate_clips[i] for i in picks.indices]
    scores = {
        "needle_recall": float(needle in picked),
        "scene_coverage": len(set(picked) - {None}) / len({shot.clip for shot in shots} - {None}),
        "blank_picks": picked.count(None) / len(picked),
    }
    if len(picked) > 1:
        cosines = features[picks.indices] @ features[picks.indices].T - 2 * np.eye(len(picked))
        scores["redundancy"] = float(cosines.max(axis=1).mean())
    if "anchor" in picks.roles:
        starts = picks.event_starts
        # Divide by the number of cuts allowed. Otherwise one correct cut would get a perfect score.
        if cuts := max(len(starts), min(Params.events, len(picked))) - 1:
            delays = [frames[i] - ends[ends <= frames[i]].max(initial=-RATE) for i in starts[1:]]
            scores["boundary_accuracy"] = sum(delay < RATE for delay in delays) / cuts
        events = [
            candidate_clips[a:b] for a, b in zip(starts, [*starts[1:], len(candidate_clips)], strict=True)
        ]
        brief = [len(event) <= _BRIEF_SECONDS * fps and needle not in event for event in events]
        scores["brief_events"] = float(np.mean(brief))
    return scores
