"""The numbers behind the report's drawings, in the drawings' own coordinates."""

from dataclasses import replace
from typing import Any

import numpy as np

from efs_fast.base.clock import clock
from efs_fast.results.images import jpegs
from efs_fast.results.selection import Selection
from efs_kernels.contract import Floats, host_array
from efs_kernels.reference import curve

WIDTH, _CHART_HEIGHT, _MAP_SIDE = 1000, 110, 340
_COLUMNS = 500  # more candidates than this share one, and show as its range
_MOST_MAPPED = 1500
_THUMBNAIL_SIDE = 320
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 18_000, 36_000)


def draw(selection: Selection) -> dict[str, Any]:
    candidates = selection._candidates
    seconds = np.array([candidates.timeline.seconds(frame) for frame in candidates.frames])
    duration = candidates.timeline.duration_seconds
    scale, picked = WIDTH / duration, [frame.candidate for frame in selection.frames]
    even = candidates.uniform(len(picked))
    charts, points = [], []
    if candidates.features is not None:
        features = host_array(candidates.features).astype(np.float64)
        similarity = curve(features, selection.parameters.window)
        charts = [
            _chart("Relevance to the question", seconds * scale, host_array(candidates.relevance), picked),
            _chart("Similarity to the neighbouring frames", seconds * scale, similarity, picked),
        ]
        events = np.searchsorted([event.start_seconds for event in selection.events], seconds, "right") - 1
        points = _map(features, events, seconds, picked)
    step = next((step for step in _TICK_SECONDS if duration / step <= 10), duration / 10)
    return {
        "scale": scale,
        "duration": duration,
        "ticks": [(round(t * scale, 1), clock(t)[:-3]) for t in np.arange(0, duration, step).tolist()],
        "charts": charts,
        "points": points,
        "picked": list(zip(selection.frames, jpegs(selection, _THUMBNAIL_SIDE), strict=True)),
        "uniform": list(zip(even, jpegs(replace(selection, frames=even), _THUMBNAIL_SIDE), strict=True)),
    }


def _chart(title: str, x: Floats, values: Floats, picked: list[int]) -> dict[str, Any]:
    low, high = float(values.min()), float(values.max())
    y = 8 + (_CHART_HEIGHT - 16) * (high - values) / ((high - low) or 1)
    # A mean alone would hide the one-second peaks that decide the picks.
    starts = np.unique((x * _COLUMNS / WIDTH).astype(int), return_index=True)[1]
    middle, mean = (np.add.reduceat(v, starts) / np.diff([*starts, len(x)]) for v in (x, y))
    top, bottom = np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts)
    return {
        "title": title,
        "low": f"{low:.3f}",
        "high": f"{high:.3f}",
        "line": _path(middle, mean),
        "band": f"{_path(middle, top)} {_path(middle[::-1], bottom[::-1])}",
        "picks": y[picked].round(1).tolist(),
    }


def _path(x: Floats, y: Floats) -> str:
    return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))


def _map(features: Floats, events: np.ndarray, seconds: Floats, picked: list[int]) -> list[dict[str, Any]]:
    """A t-SNE of evenly spaced candidates and the picks, with the picks last so that they are on top."""
    from sklearn.manifold import TSNE

    rest = np.setdiff1d(np.linspace(0, len(features) - 1, _MOST_MAPPED).astype(int), picked)
    shown = [*rest.tolist(), *picked]
    if len(shown) < 4 or not np.ptp(features[shown], axis=0).any():
        return []
    tsne = TSNE(perplexity=min(30, (len(shown) - 1) / 3), max_iter=500, random_state=0)
    places = tsne.fit_transform(features[shown]).astype(float)
    places = 12 + (_MAP_SIDE - 24) * (places - places.min(0)) / np.ptp(places, axis=0).clip(1e-9)
    return [
        {"x": x, "y": y, "event": int(events[i]), "seconds": seconds[i], "pick": n - len(rest) + 1}
        for n, (i, (x, y)) in enumerate(zip(shown, places.round(1).tolist(), strict=True))
    ]
