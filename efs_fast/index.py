"""A video that is ready for questions."""

from dataclasses import asdict, replace
from typing import Any

from efs_fast.base.timing import Timings
from efs_fast.indexing.indexer import Call
from efs_fast.methods import DEFAULT_K, DEFAULT_METHOD
from efs_fast.methods.parameters import check_request
from efs_fast.picking import pick_frames
from efs_fast.pipeline import Pipeline
from efs_fast.results.selection import Selection


class VideoIndex:
    """All that the models make of one video, held in memory. `Selector.index` makes it.

    It describes the content that the file had then, and answers questions without the file.

    Attributes:
        video: The video's path, as it was given.
        fps: Candidates per second of video.
        candidates: How many frames there are to pick from.
        duration_seconds: The video's length.
        cached: Whether it was found in memory or on disk, with nothing left to compute.
        timings: The seconds that each stage of making it took.
        warnings: Sentences about anything that affects its answers, such as damage in the video.
    """

    def __init__(self, pipeline: Pipeline, call: Call, video: str, fps: float) -> None:
        """Fill the rows that the video lacks. This constructor is not part of the public interface."""
        self._pipeline, self._call = pipeline, call
        self._wanted = call.video.everything(pipeline.candidates(call, fps))
        self._frames = pipeline.decodable(call, self._wanted)
        self.video, self.fps, self.candidates = video, fps, len(self._frames)
        self.duration_seconds = call.video.timeline.duration_seconds
        self.cached, self.timings = call.cached, call.timings.to_dict()
        self.warnings = pipeline.warnings(call, self._wanted.frames, used_models=True)

    def select(
        self, question: str, k: int = DEFAULT_K, *, method: str = DEFAULT_METHOD, **parameters: Any
    ) -> Selection:
        """Pick the frames that a question needs.

        This runs no vision model. It opens the video file only if `partition` names a scene detector.

        Args:
            question: What the frames should answer.
            k: How many frames to pick. A video with fewer candidates gives them all.
            method: The way to pick, as for `Selector.select`.
            **parameters: The method's parameters, as for `Selector.select`.

        Returns:
            The picked frames, with their times and events.

        Raises:
            ArgumentError: If the question is empty or too long, or a parameter is unknown or out of range.
            ModelError: If the relevance model cannot be loaded.
            BackendError: If an engine or the device fails.
        """
        checked = check_request(question, k=k, method=method, **parameters)
        call = replace(self._call, timings=Timings(), on_progress=None, cached=True)
        return pick_frames(self._pipeline, call, self.video, self.fps, question, checked)

    def wait_until_saved(self) -> bool:
        """Wait for the writing that goes on in the background.

        Returns:
            Whether the whole index is on disk. If a write failed, the `efs_fast` logger has said why.
        """
        self._pipeline.indexer.wait_until_saved()
        return self._call.video.is_saved(self._wanted)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes and the `config` as plain data, which `efs index --json` prints."""
        names = ("video", "fps", "duration_seconds", "candidates", "cached", "timings", "warnings")
        rows = self._call.video
        config = self._pipeline.config_for(rows, rows.everything(self._frames).by_role)
        return {name: getattr(self, name) for name in names} | {"config": asdict(config)}

    def __repr__(self) -> str:
        return f"VideoIndex({self.video!r}, candidates={self.candidates}, cached={self.cached})"
