"""One question about one video: runs the method, and answers its needs from the index and the models."""

from bisect import bisect_right
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from efs_fast.base.errors import ModelError, reraise
from efs_fast.indexing.indexer import Call
from efs_fast.indexing.video_rows import Wanted
from efs_fast.methods.interface import Candidates, Evidence, Need, run_rounds
from efs_fast.methods.parameters import BaseParameters
from efs_fast.pipeline import Pipeline
from efs_fast.results.considered import Considered
from efs_fast.results.selection import Event, SelectedFrame, Selection
from efs_fast.video.packets import Ints
from efs_fast.video.scene_cuts import scene_starts
from efs_kernels import KernelError, Picks, load_kernels
from efs_kernels.contract import host_array


class _LostFrameError(Exception):
    """A method asked about a candidate that does not decode."""


def pick_frames(
    pipeline: Pipeline, call: Call, video: str, fps: float, question: str, parameters: BaseParameters
) -> Selection:
    """Select frames, computing whatever rows the method needs and the video lacks.

    Args:
        pipeline: The models, back ends and indexer.
        call: The opened video.
        video: Its path as the user gave it.
        fps: Candidates per second.
        question: What to pick frames for.
        parameters: The method and its parameters.
    """
    planned = pipeline.candidates(call, fps)
    # The method starts on all planned candidates even if some are known to be lost. Otherwise its picks
    # would depend on what earlier calls happened to decode.
    try:
        attempt = _Attempt(pipeline, call, planned, question)
        picks = attempt.run(parameters)
        examined = attempt.examined
    except _LostFrameError:
        attempt = _Attempt(pipeline, call, pipeline.decodable(call, Wanted(planned)), question)
        picks, examined = attempt.run(parameters), planned

    considered, timeline = attempt.considered, call.video.timeline
    starts = [timeline.seconds(frame) for frame in considered.frames[picks.event_starts[1:]]]
    return Selection(
        video=video,
        question=question,
        candidates=len(considered.frames),
        cached=call.cached,
        frames=_selected_frames(picks, considered),
        events=[Event(start, end) for start, end in pairwise([0.0, *starts, timeline.duration_seconds])],
        config=pipeline.config_for(call.video, attempt.used_rows),
        fps=fps,
        parameters=parameters,
        timings=call.timings.to_dict(),
        warnings=pipeline.warnings(call, examined, used_models=bool(attempt.used_rows)),
        _considered=considered,
    )


class _Attempt:
    """One run of a method on the candidates with the frame indices `frames`."""

    def __init__(self, pipeline: Pipeline, call: Call, frames: Ints, question: str) -> None:
        self._pipeline, self._call, self._frames, self._question = pipeline, call, frames, question
        self.considered = Considered(call.reader, frames, relevance=np.full(len(frames), np.nan))
        self.examined = frames[:0]
        self.used_rows: dict[str, Ints] = {}
        self._ahead_of_indexing = ExitStack()

    def run(self, parameters: BaseParameters) -> Picks:
        method, reader, models = parameters.make_method(), self._call.reader, self._pipeline.models
        self._is_quick = method.is_quick
        with self._call.timings.start_up:
            kernels = load_kernels(self._pipeline.config.kernels if models else "reference")
        scenes = partial(scene_starts, reader.source, reader.timeline, self._frames.tolist())
        rounds = method.select(Candidates(len(self._frames), kernels, scenes), parameters.k)
        on_device = models.working() if models else nullcontext()
        with self._ahead_of_indexing, on_device, reraise(KernelError, ModelError):
            return run_rounds(rounds, self._provide, self._call.timings.selection)

    def _provide(self, need: Need) -> Evidence:
        self._ahead_of_indexing.close()  # or filling rows would wait for this very question
        positions = {"structure": need.features, "relevance": need.scores}
        by_role = {role: self._frames[wanted] for role, wanted in positions.items() if len(wanted)}
        is_needed = np.zeros(len(self._frames), bool)
        is_needed[np.concatenate([need.features, need.scores, need.decodable])] = True
        needed = self._frames[is_needed]
        if len(self._pipeline.fill(self._call, Wanted(needed, by_role))) < len(needed):
            raise _LostFrameError
        self.examined = _union(self.examined, needed)
        for role, frames in by_role.items():
            self.used_rows[role] = _union(self.used_rows.get(role, frames[:0]), frames)

        features = scores = display_scores = None
        if "relevance" in by_role:
            scores, display_scores = self._score(by_role["relevance"])
            self.considered.relevance[need.scores] = host_array(display_scores)
        if "structure" in by_role:
            features = self._call.video.by_role["structure"].take(by_role["structure"])
            if len(features) == len(self._frames):
                self.considered = replace(self.considered, features=features)
        if not self._is_quick:
            self._ahead_of_indexing.close()
        are_cosines = scores is not None and self._scores_are_cosines()
        return Evidence(features, scores, display_scores, are_cosines)

    def _scores_are_cosines(self) -> bool:
        from efs_fast.models.base import TwoTowerModel  # it imports torch, which `uniform` does without

        return isinstance(self._pipeline.require_models().relevance, TwoTowerModel)

    def _score(self, frames: Ints) -> tuple[Any, Any]:
        pipeline, timings = self._pipeline, self._call.timings
        with timings.start_up:
            models = pipeline.load_for_questions()
        self._ahead_of_indexing.enter_context(pipeline.indexer.right_of_way.question())
        with timings.semantic_signal:
            batches = self._call.video.by_role["relevance"].batches(frames, models.relevance.rows_per_batch)
            scores = models.score(batches, self._question)
            return scores, models.relevance.display_scores(scores)


def _union(first: Ints, second: Ints) -> Ints:
    return np.union1d(first, second) if len(first) else second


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
