"""Opening a video file."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video import VideoFrame, VideoStream

from efs_fast.errors import VideoError

# PyAV 18, the last for Python 3.11, fails on tags that are not UTF-8 unless told. 19 has no such option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


def fraction(rational: Any) -> Fraction:
    """From any of PyAV's rational types. 0 stands for unknown."""
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(0)


class Source:
    """An open file's video stream."""

    def __init__(self, file: BinaryIO, container: InputContainer, stream: VideoStream) -> None:
        self.file = file
        self.container = container
        self.stream = stream
        self.codec = stream.codec_context
        self.codec.thread_count = 1

    def packets(self) -> Iterator[av.Packet]:
        # Empty packets repeat a frame or end the stream. A decoder takes either for the end.
        return (packet for packet in self.container.demux(self.stream) if packet.size)

    def decode_or_skip(self, packet: av.Packet | None) -> list[VideoFrame]:
        """A damaged packet gives no pictures. None drains the decoder."""
        try:
            return self.codec.decode(packet)
        except av.FFmpegError:
            return []

    def pictures(self) -> Iterator[VideoFrame]:
        """Every picture that decodes, in display order."""
        for packet in self.packets():
            yield from self.decode_or_skip(packet)
        yield from self.decode_or_skip(None)


@contextmanager
def open_video(path: Path) -> Iterator[Source]:
    """Opens the file's main video stream. Failures to read it, also later, become `VideoError`."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise VideoError(f"{path} is not a file")
        with path.open("rb") as file:
            # FFmpeg gets a descriptor and no other protocol: it cannot take the name for a URL, and
            # a playlist cannot make it open another file or the network.
            options = {"fd": str(file.fileno()), "protocol_whitelist": "fd"}
            with av.open("fd:", "r", container_options=options, **_ANY_TAGS) as container:
                stream = container.streams.best("video")
                if not isinstance(stream, VideoStream) or stream.disposition & Disposition.attached_pic:
                    raise VideoError(f"{path} has no video stream")
                if stream.codec_context is None:
                    raise VideoError(f"{path} uses a video codec that FFmpeg cannot decode")
                yield Source(file, container, stream)
    except av.FFmpegError as error:
        raise VideoError(f"{path} is not a readable video: {error.strerror}") from error
    except OSError as error:
        raise VideoError(f"cannot read {path}: {error.strerror}") from error


def check_video(path: Path) -> None:
    """A quick refusal, before time goes into models or hashing."""
    with open_video(path):
        pass
