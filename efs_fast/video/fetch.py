"""Frames at full size, after they were chosen."""

from dataclasses import dataclass
from pathlib import Path

from efs_fast.base.digests import file_digest
from efs_fast.base.errors import VideoError
from efs_fast.base.lru import Lru
from efs_fast.base.trace import span
from efs_fast.video import cpu_decoder
from efs_fast.video.job import Job
from efs_fast.video.picture import Pixels
from efs_fast.video.plan import Plan
from efs_fast.video.timeline import Timeline


@dataclass(frozen=True)
class VideoFile:
    """A path together with the content that it had."""

    path: Path
    digest: str
    cache_root: Path

    @classmethod
    def at(cls, path: Path, cache_root: Path) -> "VideoFile":
        try:
            return cls(path, file_digest(path, cache_root), cache_root)
        except OSError as error:
            raise VideoError(f"cannot read {path}: {error.strerror}") from error

    def check_unchanged(self) -> None:
        if VideoFile.at(self.path, self.cache_root) != self:
            raise VideoError(f"{self.path} has changed since its indexing began; select from it again")


def fetch_frames(file: VideoFile, timeline: Timeline, recent: Lru[Pixels], frames: list[int]) -> list[Pixels]:
    """On the CPU, whichever decoder sampled them: a few frames do not repay starting a GPU decoder."""
    found = {frame: pixels for frame in frames if (pixels := recent.get((file.digest, frame))) is not None}
    if missing := sorted(set(frames) - found.keys()):
        file.check_unchanged()
        job = Job(Plan(file.path, timeline, missing))
        with span("fetching the images"):
            decoded = {frame: pixels for frame, (pixels,) in cpu_decoder.decode(job)}
        file.check_unchanged()
        if len(decoded) < len(missing):
            raise VideoError(f"{file.path}: {job.warnings[0]}")
        for frame, pixels in decoded.items():
            recent.put((file.digest, frame), pixels, pixels.nbytes)
        found |= decoded
    return [found[frame] for frame in frames]
