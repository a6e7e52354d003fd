"""Makes examples/scenes.mp4 and the self-check's probe pictures. Needs scikit-image; see CREDITS.md."""

from pathlib import Path

import av
from PIL import Image
from skimage import data

ROOT = Path(__file__).resolve().parent.parent
WIDTH, HEIGHT, RATE = 512, 288, 12

# Picture, seconds, and the height of the camera's aim (0 is the top).
SCENES = [
    (data.rocket, 6, 0.7),
    (data.coffee, 5, 0.3),
    (data.hubble_deep_field, 6, 0.5),
    (data.chelsea, 3, 0.5),
    (data.astronaut, 5, 0.05),
    (data.camera, 5, 0.2),
]


def zoom(picture: Image.Image, progress: float, aim: float) -> Image.Image:
    width = picture.width * (1 - 0.25 * progress)
    height = width * HEIGHT / WIDTH
    left, top = (picture.width - width) / 2, (picture.height - height) * aim
    return picture.resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS, (left, top, left + width, top + height))


with av.open(ROOT / "examples/scenes.mp4", "w") as container:
    stream = container.add_stream("libx264", RATE, {"crf": "27", "preset": "slow", "g": "48"})
    stream.width, stream.height = WIDTH, HEIGHT
    for load, seconds, aim in SCENES:
        picture = Image.fromarray(load()).convert("RGB")
        for n in range(seconds * RATE):
            container.mux(stream.encode(av.VideoFrame.from_image(zoom(picture, n / (seconds * RATE), aim))))
    container.mux(stream.encode(None))

for name, load in [("astronaut", data.astronaut), ("cat", data.chelsea), ("coffee", data.coffee)]:
    picture = Image.fromarray(load())
    picture.thumbnail((320, 320))
    picture.save(ROOT / f"efs_fast/models/probes/{name}.jpg", quality=85)
