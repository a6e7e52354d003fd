"""The NVDEC decoder, on PyNvVideoCodec."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from efs_engines import INSTALL_GPU
from efs_fast.errors import BackendError
from efs_fast.video.gpu.coding import Coding, read_coding
from efs_fast.video.gpu.lanes import decode_on_lanes
from efs_fast.video.gpu.thinning import Clip
from efs_fast.video.job import Decoded, Job

# Those whose standards fix every pixel. MPEG-2 and MPEG-4 leave rounding to the decoder.
_CODECS = ("h264", "hevc", "vp8", "vp9", "av1")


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
    # A decoder uses one engine at a time, and leaves it idle while it drains or waits for Python.
    lanes = (3 * max(caps["num_decoder_engines"], 1) + 1) // 2

    def open_lane() -> Any:
        decoder = create_decoder(nvc, gpu, coding, torch.cuda.current_stream().cuda_stream)
        return partial(_decode_clip, nvc, decoder, coding)

    return decode_on_lanes(job, coding, lanes, open_lane)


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


def _decode_clip(nvc: Any, decoder: Any, coding: Coding, clip: Clip) -> list[Tensor]:
    """Pictures come out in display order, so they are known by counting."""
    frames, count, wanted = [], 0, set(clip.wanted)
    for data, place in [*zip(clip.elementary_stream(coding), clip.places, strict=True), (b"", 0)]:
        for picture in decoder.Decode(packet_data(nvc, data, place)):
            if count in wanted:
                frames.append(torch.from_dlpack(picture).clone())  # the next call reuses its buffer
            count += 1
    if count != len(clip.packets):
        raise BackendError(f"{len(clip.packets)} of its packets gave {count} pictures")
    return frames
