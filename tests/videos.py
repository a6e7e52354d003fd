"""Small videos for the tests. Each picture shows its own number, so a test can read which it got."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

WIDTH, HEIGHT = 128, 96
X264 = "keyint=25:min-keyint=25:scenecut=0:bframes=3:b-adapt=0"
OPEN_GOP = "keyint=21:min-keyint=21:scenecut=0:bframes=6:b-adapt=0:open-gop=1"
X265 = "log-level=error:pools=1:frame-threads=1:"
STREAMS = {
    "h264.mp4": ("libx264", {"x264-params": X264}),
    "h264.mkv": ("libx264", {"x264-params": X264}),
    "h264.ts": ("libx264", {"x264-params": X264}),
    "h264.flv": ("libx264", {"x264-params": X264}),
    "baseline.mp4": ("libx264", {"profile": "baseline", "g": "30"}),
    "one_gop.mp4": ("libx264", {"x264-params": "keyint=999:scenecut=0"}),
    "open_gop.mp4": ("libx264", {"x264-params": OPEN_GOP}),
    "open_gop_flat.mp4": ("libx264", {"x264-params": OPEN_GOP + ":b-pyramid=none"}),
    "interlaced.mp4": ("libx264", {"x264-params": X264 + ":interlaced=1"}),
    "hevc_open_gop.mp4": ("libx265", {"x265-params": X265 + OPEN_GOP}),
    "hevc_layers.mkv": ("libx265", {"x265-params": X265 + "keyint=40:bframes=7:b-adapt=0:temporal-layers=4"}),
    "vp8.webm": ("libvpx", {"g": "30"}),
    "vp9.webm": ("libvpx-vp9", {"g": "30", "cpu-used": "8"}),
    "av1.mp4": ("libsvtav1", {"g": "30", "preset": "12"}),
    "mpeg2.ts": ("mpeg2video", {"g": "15", "bf": "2"}),
    "mpeg4.mp4": ("mpeg4", {"g": "15", "bf": "2"}),
    "mjpeg.mov": ("mjpeg", {}),
}


@cache
def texture(scene):
    rng = np.random.default_rng(scene)
    return rng.integers(0, 256, (HEIGHT // 16, WIDTH // 16, 3), np.uint8).repeat(16, 0).repeat(16, 1)


def picture(n, scene=0):
    pixels = np.roll(texture(scene), n % 40, axis=1)
    pixels[:16] = np.repeat([255 * (n >> bit & 1) for bit in range(8)], WIDTH // 8)[:, None]
    return pixels


def shaking(n, scene):
    """Half still and half moving, which makes an encoder use more of its prediction modes."""
    pixels = picture(0, scene)
    pixels[:, : WIDTH // 2] = picture(3 * n % 7, scene + n // 3)[:, : WIDTH // 2]
    return pixels


@cache
def photograph(scene):
    name = ("cat", "coffee", "astronaut")[scene % 3]
    return np.array(
        Image.open(Path(__file__).parent.parent / f"efs_fast/models/probes/{name}.jpg").resize((256, 192))
    )


def number(pixels):
    height, width, _ = pixels.shape
    return sum(int(pixels[height // 12, (2 * bit + 1) * width // 16, 1] > 128) << bit for bit in range(8))


def write(path, frames=120, rate=20, codec="libx264", options=None, *, draw=picture, setup=None, seed=0):
    """`frames` is a count, or the numbers of the frames to keep. A new scene starts every 40."""
    if options is None:
        options = {"x264-params": X264} if codec == "libx264" else {}
    # Run as root, SVT-AV1 gives the thread that opens it real-time priority for good. Later tests and their
    # processes would inherit that and starve each other, so this thread is one that ends here.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_encode, path, frames, rate, codec, options, draw, setup, seed).result()
    return path


def _encode(path, frames, rate, codec, options, draw, setup, seed):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options)
        context = stream.codec_context
        context.height, context.width, _ = draw(0, 0).shape
        context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if codec == "libvpx":
            context.thread_count = 1  # its threads wait in busy loops, which takes seconds on a busy machine
        if setup:
            setup(stream)
        packets, reformatter = [], VideoReformatter()  # the encoder would set one up for each frame
        for n in range(frames) if isinstance(frames, int) else frames:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(draw(n, seed + n // 40)), format="rgb24")
            frame = reformatter.reformat(frame, format=context.pix_fmt)
            frame.pts, frame.time_base = n, 1 / Fraction(rate)
            packets += stream.encode(frame)
        for packet in packets + stream.encode(None):
            if codec == "libx265":
                packet.dts -= 8  # with temporal layers, x265 gives decoding times that are too late
            container.mux(packet)


def remux(source, path, shift_seconds=0, skip_packets=0, **options):
    with av.open(str(source)) as old, av.open(str(path), "w", options=options) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in [p for p in old.demux(video=0) if p.size][skip_packets:]:
            shift = int(shift_seconds / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
            new.mux(packet)
    return path


def silence(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), format="s16", layout="mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
    return path


def decode_all(file, pixels="rgb24"):
    with av.open(file) as container:
        return [frame.to_ndarray(format=pixels) for frame in container.decode(video=0)]


def packet_spans(path, rate=20):
    """Each packet's position, size and frame number."""
    with av.open(str(path)) as container:
        return [
            (p.pos, p.size, round(p.pts * p.time_base * rate)) for p in container.demux(video=0) if p.size
        ]


def zero_packet(path, frame_number, rate=20):
    """Overwrites the packet of one frame, so that it does not decode."""
    start, size, _ = next(span for span in packet_spans(path, rate) if span[2] == frame_number)
    data = bytearray(path.read_bytes())
    data[start : start + size] = bytes(size)
    path.write_bytes(data)
