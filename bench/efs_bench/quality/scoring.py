"""One selection's marks."""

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
    """`frames` and `features` are the candidates'. A measure that does not apply is left out."""
    ends = np.cumsum([shot.frames for shot in shots])
    shown = [shots[n].clip for n in np.searchsorted(ends, frames, "right")]
    picked = [shown[i] for i in picks.indices]
    found = {
        "needle_recall": float(needle in picked),
        "scene_coverage": len(set(picked) - {None}) / len({shot.clip for shot in shots} - {None}),
        "blank_picks": picked.count(None) / len(picked),
    }
    if len(picked) > 1:
        alike = features[picks.indices] @ features[picks.indices].T - 2 * np.eye(len(picked))
        found["redundancy"] = float(alike.max(axis=1).mean())
    if "anchor" in picks.roles:
        starts = picks.event_starts
        # Out of the cuts that it may make, or a partition that finds one cut would be perfect.
        if cuts := max(len(starts), min(Params.events, len(picked))) - 1:
            late = [frames[i] - ends[ends <= frames[i]].max(initial=-RATE) for i in starts[1:]]
            found["boundary_accuracy"] = sum(frames_late < RATE for frames_late in late) / cuts
        events = [shown[a:b] for a, b in zip(starts, [*starts[1:], len(shown)], strict=True)]
        brief = [len(event) <= _BRIEF_SECONDS * fps and needle not in event for event in events]
        found["brief_events"] = float(np.mean(brief))
    return found
