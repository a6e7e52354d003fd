"""The NVDEC decoder, on PyNvVideoCodec."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from efs_engines import INSTALL_GPU
from efs_fast.base.errors import BackendError
from efs_fast.video.gpu.coding import Coding, read_coding
from efs_fast.video.gpu.lanes import Lane, decode_on_lanes, finishing_on, lane_stream
from efs_fast.video.gpu.thinning import Clip
from efs_fast.video.job import Decoded, Job

# Those whose standards fix every pixel. MPEG-2 and MPEG-4 leave rounding to the decoder. In AV1
# we could not see a change of size, which NVDEC hides by scaling.
_CODECS = ("h264", "hevc", "vp8", "vp9")
# A decoder uses one engine at a time, and leaves it idle while it drains or waits for Python.
_LANES_PER_ENGINE = 1.5
_PIXELS_PER_START = 2e8  # of video that one decoder gets through in the time that it takes to make one
# While it seeks, the library also drops pictures that it takes for unreferenced. In HEVC such a picture
# can still be a reference for a higher temporal layer.
_SEEKING = ("h264",)


class _Kind(NamedTuple):
    gpu: int
    coding: Coding
    width: int
    height: int


def _library() -> Any:
    try:
        return import_module("PyNvVideoCodec")
    except ImportError as error:
        raise BackendError(f"PyNvVideoCodec cannot be imported ({error}); {INSTALL_GPU}") from error
    except RuntimeError as error:
        raise BackendError(
            "PyNvVideoCodec finds no NVIDIA video driver that it can use;"
            " a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility,video"
        ) from error


def identity(device: str) -> str:
    version = _library().__version__
    if device == "cpu":
        raise BackendError("it needs a CUDA device")
    return f"PyNvVideoCodec {version}"


def decode(job: Job) -> Decoded:
    nvc, coding, gpu = _library(), read_coding(job.plan), torch.device(job.device).index
    if coding.codec not in _CODECS:
        raise BackendError(f"it is {coding.codec}")
    caps, size = capabilities(nvc, gpu, coding), job.plan.timeline.geometry
    if not caps["supported"]:
        raise BackendError(f"this GPU does not decode {coding.codec}")
    if not all(
        caps[f"{side}_min"] <= getattr(size, side) <= caps[f"{side}_max"] for side in ("width", "height")
    ):
        raise BackendError(f"this GPU does not decode {coding.codec} at {size.width} x {size.height}")
    kind = _Kind(gpu, coding, size.width, size.height)
    # Starting n decoders takes n times as long as one and divides the work by n, so the best n is a root.
    pixels = len(job.plan.timeline.packet_pts) * size.width * size.height
    worthwhile = max(math.sqrt(pixels / _PIXELS_PER_START), sum(lane.kind == kind for lane in _idle))
    lanes = math.ceil(min(worthwhile, _LANES_PER_ENGINE * max(caps["num_decoder_engines"], 1)))
    return decode_on_lanes(job, coding, lanes, partial(_borrowed, kind))


def capabilities(nvc: Any, gpu: int, coding: Coding) -> dict[str, int]:
    chroma = getattr(nvc.cudaVideoChromaFormat, "420")
    return dict(nvc.GetDecoderCaps(gpuid=gpu, codec=_codec(nvc, coding), chromaformat=chroma, bitdepth=8))


def create_decoder(nvc: Any, gpu: int, coding: Coding, stream: int) -> Any:
    return nvc.CreateDecoder(
        gpuid=gpu,
        codec=_codec(nvc, coding),
        cudacontext=0,  # the primary context, which is torch's
        cudastream=stream,
        usedevicememory=True,
        outputColorType=nvc.OutputColorType.NATIVE,
    )


def packet_data(nvc: Any, data: bytes, place: int) -> Any:
    """Points into `data`, which must outlive it. An empty one ends the stream."""
    packet = nvc.PacketData()
    if data:
        packet.bsl_data, packet.bsl, packet.pts = np.frombuffer(data, np.uint8).ctypes.data, len(data), place
    return packet


def _codec(nvc: Any, coding: Coding) -> Any:
    return getattr(nvc.cudaVideoCodec, coding.codec.upper())


class _Lane:
    def __init__(self, kind: _Kind) -> None:
        self.kind, self._nvc, self._stream = kind, _library(), lane_stream()
        self._decoder = create_decoder(self._nvc, kind.gpu, kind.coding, self._stream.cuda_stream)
        self.between_clips = True

    def __call__(self, clip: Clip) -> list[Tensor]:
        """A picture's timestamp is its place plus 1, because seeking to 0 means not to seek."""
        decoder, frames, missing = self._decoder, [], [place + 1 for place in reversed(clip.wanted)]
        packets = zip(clip.elementary_stream(self.kind.coding), clip.places, strict=True)
        # Pictures before this are decoded but not copied out, which would wait for them and take
        # turns with the models on the GPU.
        seek = decoder.SetSeekPTS if self.kind.coding.codec in _SEEKING else lambda _: None
        seek(missing[-1])
        self.between_clips = False
        with finishing_on(self._stream):
            for data, place in [*packets, (b"", 0)]:
                for picture in decoder.Decode(packet_data(self._nvc, data, place + 1)):
                    if missing and picture.getPTS() == missing[-1]:
                        frames.append(torch.from_dlpack(picture).clone())  # the next call reuses its buffer
                        missing.pop()
                        seek(missing[-1] if missing else len(clip.places) + 1)
        if missing:
            raise BackendError("a wanted picture did not come out")
        self.between_clips = True
        return frames


# Making a decoder takes a tenth of a second and so does destroying one, and the driver does one at a
# time. So each GPU's last ones are kept for a video with the same headers; others may need more buffers.
_idle: list[_Lane] = []
_choosing = Lock()


@contextmanager
def _borrowed(kind: _Kind) -> Iterator[Lane]:
    with _choosing:
        _idle[:] = [lane for lane in _idle if lane.kind == kind or lane.kind.gpu != kind.gpu]
        found = next((n for n, lane in enumerate(_idle) if lane.kind == kind), None)
        lane = _Lane(kind) if found is None else _idle.pop(found)
    try:
        yield lane
    finally:
        with _choosing:
            _idle.extend([lane] * lane.between_clips)


def release() -> None:
    with _choosing:
        _idle.clear()
