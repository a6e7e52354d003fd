"""Every method, ablation and shortcut on the same montages and questions."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from efs_bench import machine
from efs_bench.quality.montage import RATE, Clip, Shot, plan_shots, write_montage
from efs_bench.quality.scoring import marks
from efs_bench.signals import Signals, signals_of
from efs_fast.base.progress import step
from efs_fast.cli.options import Backend
from efs_fast.methods import METHODS
from efs_fast.methods.efs import ANCHORS, PARTITIONS
from efs_fast.methods.interface import Candidates, Evidence, run_rounds
from efs_fast.methods.parameters import resolve_parameters
from efs_fast.question.specificity import VAGUE_SENTENCES, Background
from efs_fast.video.scene_cuts import scene_starts
from efs_kernels import load_kernels
from efs_kernels.contract import host_array

KS = (4, 8, 16, 32, 64)
_ABLATIONS = {"partition": PARTITIONS[1:], "anchor": ANCHORS[1:], "threshold": (0.4, 0.6, 0.8)}
_LOWER_FPS = (0.5, 0.25)

Ways = dict[str, dict[str, Any]]


def measure_quality(
    backend: Backend, clips: list[Clip], folder: Path, seeds: range, seconds: int, ablations: bool, int8: bool
) -> dict[str, Any]:
    """Cut montages, run every method on their questions, and return the report.

    Args:
        backend: The models and back ends.
        clips: The clips to cut from.
        folder: Where the montages and their manifest go.
        seeds: One for each montage.
        seconds: The length of a montage.
        ablations: Whether to run the paper's ablations too.
        int8: Whether to run INT8 too.
    """
    ways: Ways = {method: {"method": method} for method in METHODS}
    if ablations:
        ways |= {f"efs, {name} {v}": {name: v} for name, values in _ABLATIONS.items() for v in values}
    for arguments in ways.values():
        resolve_parameters(**arguments)  # a missing library must not show minutes later
    runs = [("efs", backend, 1.0, ways)]
    runs += [(name := f"efs, {fps} fps", backend, fps, {name: ways["efs"]}) for fps in _LOWER_FPS]
    if int8:
        runs.append(
            ("efs, int8", replace(backend, engine="auto", precision="int8"), 1.0, {"efs, int8": ways["efs"]})
        )
    # One for each run, or a lower fps would find its rows in memory and seem to take no time.
    selectors = [its_backend.selector(quiet=True, cache=False) for _, its_backend, *_ in runs]
    for selector in selectors:
        selector.warm_up()

    montages = {folder / f"montage-{seed}.mp4": plan_shots(clips, seconds, seed) for seed in seeds}
    found: dict[tuple[str, str, int], list[float]] = defaultdict(list)
    indexing: dict[str, float] = defaultdict(float)
    with step(True, "Montages", len(montages) * len(runs)) as advance:
        for seed, (path, shots) in zip(seeds, montages.items(), strict=True):
            write_montage(shots, path)
            for selector, (name, _, fps, its_ways) in zip(selectors, runs, strict=True):
                index = selector.index(path, fps)
                indexing[name] += index.timings["total"]
                for way, k, marked in _marked(signals_of(selector, path, fps), fps, shots, its_ways, seed):
                    for measure, value in marked.items():
                        found[measure, way, k].append(value)
                advance(1)
    lines = _questions(montages)
    (folder / "questions.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    table: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for (measure, way, k), values in found.items():
        table[measure][way][k] = fmean(values)
    return {
        "machine": machine.describe(selectors[0].config.device),
        "config": asdict(selectors[0].config),
        "clips": len(clips),
        "montage_seconds": [sum(shot.frames for shot in shots) / RATE for shots in montages.values()],
        "questions": len(lines),
        "indexing_seconds": indexing,
        "measures": table,
    }


def _marked(
    signals: Signals, fps: float, shots: list[Shot], ways: Ways, seed: int
) -> Iterator[tuple[str, int, dict[str, float]]]:
    """Yield the marks of each way at each k, scoring each question only once."""
    features, reader = host_array(signals.features), signals.reader
    scenes = partial(scene_starts, reader.source, reader.timeline, signals.frames)
    candidates = Candidates(len(features), load_kernels("numba"), scenes, fps)
    model = signals.models.relevance
    background = Background([host_array(signals.scores(sentence)) for sentence in VAGUE_SENTENCES])
    for n, needle in enumerate(shot.clip for shot in shots if shot.is_needle):
        assert needle is not None
        scores = signals.scores(needle.question).cpu()
        evidence = Evidence(
            features,
            scores,
            model.display_scores(scores),
            model.scores_are_cosines,
            signals.thumbnails,
            background.specificity(host_array(scores)),
        )
        for name, way in ways.items():
            method = resolve_parameters(**way, seed=1000 * seed + n).make_method()
            for k in KS:
                picks = run_rounds(method.select(candidates, k), evidence.answer)
                yield name, k, marks(shots, needle, signals.frames, features, picks, fps)


def _questions(montages: dict[Path, list[Shot]]) -> list[dict[str, Any]]:
    """Return a manifest for `efs batch` and `efs eval`, with each needle's place."""
    lines = []
    for path, shots in montages.items():
        start = 0
        for shot in shots:
            if shot.clip and shot.is_needle:
                place = {"needle_seconds": [start / RATE, (start + shot.frames) / RATE]}
                lines.append(shot.clip.values | {"video": path.name, "clip": shot.clip.path.name, **place})
            start += shot.frames
    return lines
