"""The numbers behind the report's drawings, in the drawings' own coordinates."""

from typing import Any

import numpy as np

from efs_fast.base.clock import clock
from efs_fast.results.considered import Considered
from efs_fast.results.images import base64_jpeg, shrunk_images
from efs_kernels.baselines import evenly_spaced
from efs_kernels.contract import Floats, host_array
from efs_kernels.reference import curve

WIDTH, _CHART_HEIGHT, _MAP_SIDE = 1000, 110, 340
_COLUMNS = 500  # past this many candidates, several share a column, which shows their range
_MOST_MAPPED = 1500
_THUMBNAIL_SIDE = 320
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 18_000, 36_000)


def draw(selection: dict[str, Any], considered: Considered) -> dict[str, Any]:
    """Return the template's values for the charts, the t-SNE and the thumbnails of one selection."""
    timeline = considered.reader.timeline
    seconds = timeline.seconds_of(considered.frames)
    start = selection["events"][0]["start_seconds"]  # the charts show only the span that was searched
    length = selection["events"][-1]["end_seconds"] - start
    scale, picked = WIDTH / length, [frame["candidate"] for frame in selection["frames"]]
    x = (seconds - start) * scale
    uniform = [
        {"seconds": float(seconds[candidate]), "frame_index": int(considered.frames[candidate])}
        for candidate in evenly_spaced(len(seconds), len(picked))
    ]
    charts, points = [], []
    if considered.features is not None:
        features = host_array(considered.features).astype(np.float64)
        similarity = curve(features, selection["parameters"]["window"])
        charts = [
            _chart("Relevance to the question", x, considered.relevance, picked),
            _chart("Similarity to the neighbouring frames", x, similarity, picked),
        ]
        event_starts = [event["start_seconds"] for event in selection["events"]]
        points = _map(features, np.searchsorted(event_starts, seconds, "right") - 1, seconds, picked)
    step = next((step for step in _TICK_SECONDS if length / step <= 10), length / 10)
    ticks = np.arange(np.ceil(start / step) * step, start + length, step).tolist()
    return {
        "scale": scale,
        "duration": timeline.duration_seconds,
        "ticks": [(round((t - start) * scale, 1), clock(t)[:-3]) for t in ticks],
        "charts": charts,
        "points": points,
        "focus": considered.focus,
        "skipped": np.unique(x[considered.skipped].round()).tolist(),
        "skipped_count": len(considered.skipped),
        "start": start,
        "picked": _with_thumbnails(selection["frames"], considered),
        "uniform": _with_thumbnails(uniform, considered),
    }


def _with_thumbnails(
    frames: list[dict[str, Any]], considered: Considered
) -> list[tuple[dict[str, Any], str]]:
    images = shrunk_images(considered.reader, [frame["frame_index"] for frame in frames], _THUMBNAIL_SIDE)
    return list(zip(frames, map(base64_jpeg, images), strict=True))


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
    """Return a t-SNE of evenly spaced candidates and the picks. The picks come last, to be drawn on top."""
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
