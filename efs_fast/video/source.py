"""A video's content: where it can be read, and the digest that identifies it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from efs_fast.base.digests import Stamp, file_digest
from efs_fast.base.errors import VideoError

T = TypeVar("T")

_MOST_READS = 20


@dataclass(frozen=True)
class VideoSource:
    """A local file together with the content that it had.

    Attributes:
        path: The absolute path. Decoders need a real file, and FFmpeg is never given a URL.
        digest: The digest of the content. Everything that is computed from the video is kept under it.
        cache_root: The cache folder, where digests are remembered.
    """

    path: Path
    digest: str
    cache_root: Path

    @classmethod
    def of(cls, path: Path, cache_root: Path) -> "VideoSource":
        """Identify the file at `path`. Raise `VideoError` if it cannot be read."""
        with _reading(path):
            return cls(path.absolute(), file_digest(path, cache_root), cache_root)

    def read_unchanged(self, read: Callable[[Callable[[], bool]], T]) -> T:
        """Call `read`, and make sure that all it saw was the content that `digest` identifies.

        Equal content before and after proves nothing: `cp` empties a file and then fills it again. So if
        the file was touched at all, the result is dropped and `read` is called again.

        Args:
            read: Reads the file. It is given a function that says whether the file is still untouched,
                which it must ask before it keeps anything other than its result.

        Returns:
            What `read` returned.

        Raises:
            VideoError: If the file has other content now, is gone, or keeps being touched.
        """
        for _ in range(_MOST_READS):
            with _reading(self.path):
                is_untouched = partial(self._has_stamp, Stamp.of(self.path))
                if file_digest(self.path, self.cache_root) != self.digest:
                    raise VideoError(
                        f"{self.path} has changed since its indexing began; select from it again"
                    )
            try:
                result = read(is_untouched)
            except VideoError:
                if is_untouched():
                    raise
            else:
                if is_untouched():
                    return result
        raise VideoError(f"cannot read {self.path}: it is still being written")

    def _has_stamp(self, stamp: Stamp) -> bool:
        with _reading(self.path):
            return Stamp.of(self.path) == stamp


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VideoError(f"cannot read {path}: {error.strerror}") from error
