"""One question about one video: runs the method, and answers its needs from the index and the models."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from efs_fast.base.errors import ModelError, reraise
from efs_fast.indexing.indexer import Call
from efs_fast.indexing.video_rows import THUMBNAILS, Wanted
from efs_fast.methods.interface import Candidates, Evidence, Need, run_rounds
from efs_fast.methods.parameters import BaseParameters
from efs_fast.pipeline import Pipeline
from efs_fast.question.parts import without_letters
from efs_fast.question.query import Reading
from efs_fast.question.request import Request
from efs_fast.question.scorer import Scorer
from efs_fast.question.span import frames_near
from efs_fast.results.considered import Considered
from efs_fast.results.selection import Event, SelectedFrame, Selection
from efs_fast.video.packets import Ints
from efs_fast.video.scene_cuts import scene_starts
from efs_fast.video.timeline import Timeline
from efs_kernels import KernelError, Picks, load_kernels
from efs_kernels.contract import Floats, host_array


class _LostFrameError(Exception):
    """A method asked about a candidate that does not decode."""


def pick_frames(pipeline: Pipeline, call: Call, video: str, fps: float, request: Request) -> Selection:
    """Select frames, computing whatever rows the method needs and the video lacks.

    Args:
        pipeline: The models, back ends and indexer.
        call: The opened video.
        video: Its path as the user gave it.
        fps: Candidates per second.
        request: The question and its arguments.
    """
    timeline, parameters = call.video.timeline, request.parameters
    allowed = pipeline.candidates(call, fps, request.span)
    reading = Reading(request, timeline.duration_seconds)
    planned = frames_near(reading.named_spans, allowed, timeline, parameters.k)
    # The method starts on all planned candidates even if some are known to be lost. Otherwise its picks
    # would depend on what earlier calls happened to decode.
    try:
        attempt = _Attempt(pipeline, call, planned, reading)
        picks = attempt.run(parameters, fps)
        examined = attempt.examined
    except _LostFrameError:
        decodable = pipeline.decodable(call, Wanted(allowed))
        frames = frames_near(reading.named_spans, decodable, timeline, parameters.k)
        attempt, planned = _Attempt(pipeline, call, frames, reading), np.union1d(planned, frames)
        picks, examined = attempt.run(parameters, fps), planned

    considered = replace(attempt.considered, focus=picks.focus, skipped=picks.skipped)
    start, end = _extent(planned, pipeline.candidates(call, fps), timeline)
    cuts = timeline.seconds_of(considered.frames[picks.event_starts[1:]]).tolist()
    warnings = pipeline.warnings(call, examined, used_models=bool(attempt.used_rows)) + reading.warnings
    return Selection(
        video=video,
        question=request.question,
        query=attempt.scorer.query if attempt.scorer else reading.query(),
        candidates=len(considered.frames),
        cached=call.cached,
        frames=_selected_frames(picks, considered),
        events=[Event(*span) for span in pairwise([start, *cuts, end])],
        config=pipeline.config_for(call.video, attempt.used_rows),
        fps=fps,
        parameters=parameters,
        timings=call.timings.to_dict(),
        warnings=warnings + (attempt.scorer.warnings if attempt.scorer else []),
        _considered=considered,
        _given_options=without_letters(request.options),
    )


def score_frames(pipeline: Pipeline, call: Call, frames: Ints, request: Request) -> Floats:
    """Return the relevance of `frames`, which must all decode, as users see it."""
    attempt = _Attempt(pipeline, call, frames, Reading(request, call.video.timeline.duration_seconds))
    with attempt.ahead_of_indexing:
        attempt.provide(Need(scores=np.arange(len(frames))))
    return attempt.considered.relevance


class _Attempt:
    """One run of a method on the candidates with the frame indices `frames`.

    Attributes:
        ahead_of_indexing: Keeps indexing waiting, from when the candidates are scored until it is closed.
    """

    def __init__(self, pipeline: Pipeline, call: Call, frames: Ints, reading: Reading) -> None:
        self._pipeline, self._call, self._frames, self._reading = pipeline, call, frames, reading
        self.considered = Considered(call.reader, frames, relevance=np.full(len(frames), np.nan))
        self.examined = frames[:0]
        self.used_rows: dict[str, Ints] = {}
        self.scorer: Scorer | None = None
        self.ahead_of_indexing, self._is_quick = ExitStack(), True

    def run(self, parameters: BaseParameters, fps: float) -> Picks:
        method, reader, models = parameters.make_method(), self._call.reader, self._pipeline.models
        self._is_quick = method.is_quick
        with self._call.timings.start_up:
            kernels = load_kernels(self._pipeline.config.kernels if models else "reference")
        scenes = partial(scene_starts, reader.source, reader.timeline, self._frames.tolist())
        # A video with a lower frame rate than `fps` has only its own frames as candidates.
        fps = min(fps, (len(reader.timeline.ticks) - 1) / reader.timeline.duration_seconds)
        rounds = method.select(Candidates(len(self._frames), kernels, scenes, fps), parameters.k)
        on_device = models.working() if models else nullcontext()
        with self.ahead_of_indexing, on_device, reraise(KernelError, ModelError):
            return run_rounds(rounds, self.provide, self._call.timings.selection)

    def provide(self, need: Need) -> Evidence:
        self.ahead_of_indexing.close()  # or filling rows would wait for this very question
        positions = {"structure": need.features, "relevance": need.scores, THUMBNAILS: need.thumbnails}
        by_role = {role: self._frames[wanted] for role, wanted in positions.items() if len(wanted)}
        is_needed = np.zeros(len(self._frames), bool)
        is_needed[np.concatenate([*positions.values(), need.decodable])] = True
        needed = self._frames[is_needed]
        if len(self._pipeline.fill(self._call, Wanted(needed, by_role))) < len(needed):
            raise _LostFrameError
        self.examined = _union(self.examined, needed)
        for role, frames in by_role.items():
            self.used_rows[role] = _union(self.used_rows.get(role, frames[:0]), frames)

        evidence = self._score(need) if len(need.scores) else Evidence()
        features, thumbnails = (
            self._call.video.by_role[role].take(by_role[role]) if role in by_role else None
            for role in ("structure", THUMBNAILS)
        )
        if len(need.features) == len(self._frames):
            self.considered = replace(self.considered, features=features)
        if not self._is_quick:
            self.ahead_of_indexing.close()
        return replace(evidence, features=features, thumbnails=thumbnails)

    def _score(self, need: Need) -> Evidence:
        pipeline, video, frames = self._pipeline, self._call.video, self._frames[need.scores]
        with self._call.timings.start_up:
            models = pipeline.load_for_questions()
        model = models.relevance

        def score(text: str) -> Any:
            return models.score(video.by_role["relevance"].batches(frames, model.rows_per_batch), text)

        def remembered(text: str, compute: Callable[[], Floats]) -> Floats:
            key = text, hashlib.sha256(frames.tobytes()).digest()
            if (scores := video.part_scores.get(key)) is None:
                video.part_scores.put(key, scores := compute())
            return scores

        self.ahead_of_indexing.enter_context(pipeline.indexer.right_of_way.question())
        with self._call.timings.semantic_signal:
            self.scorer = scorer = Scorer(self._reading, score, model.tokenizer.shortened, remembered)
            display_scores = model.display_scores(scorer.scores)
            specificity = scorer.specificity() if need.specificity else None
        self.considered.relevance[need.scores] = host_array(display_scores)
        return Evidence(
            scores=scorer.scores,
            display_scores=display_scores,
            are_cosines=model.scores_are_cosines,
            specificity=specificity,
            aim=scorer.query.aim,
        )


def _union(first: Ints, second: Ints) -> Ints:
    return np.union1d(first, second) if len(first) else second


def _extent(frames: Ints, all_candidates: Ints, timeline: Timeline) -> tuple[float, float]:
    """Return the seconds from the first of `frames` until the candidate after the last."""
    later = all_candidates[all_candidates > frames[-1]]
    start = 0.0 if frames[0] == all_candidates[0] else timeline.seconds(frames[0])
    return start, timeline.seconds(later[0]) if len(later) else timeline.duration_seconds


def _selected_frames(picks: Picks, considered: Considered) -> list[SelectedFrame]:
    selected = []
    for candidate, role in zip(picks.indices, picks.roles, strict=True):
        frame, score = int(considered.frames[candidate]), float(considered.relevance[candidate])
        seconds, event = (
            considered.reader.timeline.seconds(frame),
            bisect_right(picks.event_starts, candidate) - 1,
        )
        selected.append(
            SelectedFrame(seconds, frame, candidate, event, role, None if np.isnan(score) else score)
        )
    return selected
