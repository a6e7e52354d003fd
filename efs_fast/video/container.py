"""Opening a video file."""

import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video import VideoFrame, VideoStream

from efs_fast.base.errors import VideoError
from efs_fast.base.limits import check_limit, limit
from efs_fast.base.threads import stop_if_abandoned

# PyAV 18, the last for Python 3.11, needs this to open files whose tags are not UTF-8.
# PyAV 19 has no such option.
_IGNORE_BAD_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_MOST_FAILURES = 1000  # in a row, after which the demuxer is taken to be stuck
_LOOK_AHEAD_PACKETS = 1000
_MAX_ASPECT_RATIO = 100  # the models' resize scales the short side up, and the long one with it


def fraction(rational: Any) -> Fraction:
    """Convert any of PyAV's rational types to a `Fraction`. An unknown value becomes 0."""
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(0)


class Source:
    """The video stream of an open file, with ways to read it that carry on past damage.

    Attributes:
        file: The file, whose position FFmpeg shares.
        container: PyAV's demuxer for the file.
        stream: The video stream.
        codec: The stream's decoder, which starts out with one thread.
        met_garbage: Whether the demuxer has skipped data that it could not parse.
        failed_pts: The timestamps of the packets that did not decode.
    """

    def __init__(self, file: BinaryIO, container: InputContainer, stream: VideoStream) -> None:
        self.file = file
        self.container = container
        self.stream = stream
        self.codec = stream.codec_context
        self.codec.thread_count = 1
        self.met_garbage = False
        self.failed_pts: list[int | None] = []

    def packets(self) -> Iterator[av.Packet]:
        """Yield the video stream's non-empty packets in stored order, from the current position."""
        return self._demux(self.stream)

    def every_packet(self) -> Iterator[av.Packet]:
        """Yield the non-empty packets of all the file's streams, from the current position."""
        return self._demux()

    def _demux(self, *streams: VideoStream) -> Iterator[av.Packet]:
        failures = 0
        while failures < _MOST_FAILURES:
            try:
                for packet in self.container.demux(*streams):
                    stop_if_abandoned()
                    # Empty packets repeat a frame or end the stream. A decoder takes either for the end.
                    if packet.size:
                        failures = 0
                        yield packet
                return
            except av.InvalidDataError:  # only bad data: a disk error must not look like the file's end
                failures += 1
                self.met_garbage = True

    def decode_or_skip(self, packet: av.Packet | None) -> list[VideoFrame]:
        """Decode a packet, and return the pictures that are ready. Pass None to drain the decoder.

        A damaged packet gives no pictures, and is noted in `failed_pts`.
        """
        try:
            return self.codec.decode(packet)
        except av.FFmpegError:
            if packet:
                self.failed_pts.append(packet.pts)
            return []

    def pictures(self) -> Iterator[VideoFrame]:
        """Yield every picture that decodes, in display order."""
        for packet in self.packets():
            yield from self.decode_or_skip(packet)
        yield from self.decode_or_skip(None)


@contextmanager
def open_video(path: Path) -> Iterator[Source]:
    """Open a file's main video stream for the length of a `with` block.

    Raises:
        VideoError: If the file is unreadable, has no video that FFmpeg can decode, or fails `check_size`.
            FFmpeg's and the system's errors inside the block become `VideoError` too.
    """
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise VideoError(f"{path} is not a file")
        with path.open("rb", buffering=0) as file, ExitStack() as stack:
            container = stack.enter_context(_open(file))
            streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
            if not streams:
                raise VideoError(f"{path} has no video stream")
            stream = streams[0]
            if len(streams) > 1:
                index = _moving_stream(container, streams).index
                stack.close()  # not every container can seek back
                container = stack.enter_context(_open(file))
                stream = next(s for s in container.streams.video if s.index == index)
            if (codec := stream.codec_context) is None:
                raise VideoError(f"{path} uses a video codec that FFmpeg cannot decode")
            check_size(path, codec.width, codec.height)
            codec.options = _pixel_limit_options()  # in case the picture size grows later in the stream
            yield Source(file, container, stream)
    except av.FFmpegError as error:
        raise VideoError(f"{path} is not a readable video: {error.strerror}") from error
    except OSError as error:
        raise VideoError(f"cannot read {path}: {error.strerror}") from error


def _open(file: BinaryIO) -> InputContainer:
    # FFmpeg gets a descriptor and no other protocol: it cannot take the name for a URL, and
    # a playlist cannot make it open another file or the network.
    file.seek(0)
    options = {"fd": str(file.fileno()), "protocol_whitelist": "fd"}
    return av.open("fd:", "r", options=_pixel_limit_options(), container_options=options, **_IGNORE_BAD_TAGS)


def _pixel_limit_options() -> dict[str, str]:
    # The limit has some slack, because FFmpeg counts the margins that it pads pictures with.
    return {"max_pixels": str(min(limit("EFS_MAX_PIXELS") * 5 // 4 + 2**16, 2**31 - 1))}


def _moving_stream(container: InputContainer, streams: list[VideoStream]) -> VideoStream:
    """Return the stream that FFmpeg ranks best, unless it has one picture and another has more.

    Cover art may be stored as a video stream, and may even be the default one.
    """
    best = container.streams.best("video")
    ranked = sorted(streams, key=lambda stream: stream is not best)
    counts = Counter[int]()
    with suppress(av.InvalidDataError):
        for packet in islice(container.demux(streams), _LOOK_AHEAD_PACKETS):
            counts[packet.stream.index] += packet.size > 0
            if counts[ranked[0].index] > 1:
                break
    return next((stream for stream in ranked if counts[stream.index] > 1), ranked[0])


def check_size(path: Path, width: int, height: int) -> None:
    """Raise `VideoError` if pictures of this size exceed EFS_MAX_PIXELS or are too elongated."""
    what = f"{path} has pictures of {width} x {height}"
    check_limit("EFS_MAX_PIXELS", width * height, f"{what} = {width * height:,} pixels", VideoError)
    if max(width, height) > _MAX_ASPECT_RATIO * min(width, height):
        raise VideoError(f"{what}; one side may be at most {_MAX_ASPECT_RATIO} times the other")


def check_video(path: Path) -> None:
    """Raise `VideoError` unless a frame of the file decodes.

    This is quick, so a bad file can be refused before time goes into loading models or hashing.
    """
    with open_video(path) as source:
        if next(source.pictures(), None) is None:
            raise undecodable(path)


def undecodable(path: Path) -> VideoError:
    """Return the error to raise for a file in which no frame decodes."""
    # The message names both causes, because a decoder does not say which it was.
    return VideoError(
        f"{path} has no frame that can be decoded: it is damaged, or larger than EFS_MAX_PIXELS"
    )
