"""A selection in the forms that answering models take. Each tells the model the frames' true times."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from efs_fast.results.images import jpegs

if TYPE_CHECKING:
    from efs_fast.results.selection import Selection

Messages = list[dict[str, Any]]

_CLOCK_FPS = 1000.0


def chat(selection: "Selection", prompt: str, max_side: int | None) -> Messages:
    return _labelled(selection, [{"type": "image", "image": i} for i in selection.images(max_side)], prompt)


def openai_chat(selection: "Selection", prompt: str, max_side: int | None) -> Messages:
    urls = [f"data:image/jpeg;base64,{jpeg}" for jpeg in jpegs(selection, max_side)]
    return _labelled(selection, [{"type": "image_url", "image_url": {"url": url}} for url in urls], prompt)


def _labelled(selection: "Selection", pictures: Messages, prompt: str) -> Messages:
    # Numbered, because LLaVA-OneVision's template moves all the images in front of all the text.
    content: Messages = []
    for n, (frame, picture) in enumerate(zip(selection.frames, pictures, strict=True), 1):
        content += [_text(f"Frame {n}, at {frame.seconds:.1f} seconds: "), picture]
    return [{"role": "user", "content": [*content, _text(f"\n{prompt}")]}]


def video_inputs(selection: "Selection", processor: Any, prompt: str, max_side: int | None) -> dict[str, Any]:
    images = selection.images(max_side)
    # Qwen fuses each pair of frames into one picture at their mean time, so each is paired with itself.
    copies = getattr(processor.video_processor, "temporal_patch_size", None) or 1
    frames = np.stack([np.asarray(image.resize(images[0].size)) for image in images]).repeat(copies, 0)
    # Qwen2.5-VL keeps only the mean spacing of the metadata, and LLaVA-OneVision none of it.
    times = ", ".join(f"{frame.seconds:.1f}" for frame in selection.frames)
    text = f"The frames are from {times} seconds into the video.\n{as_text(prompt, processor)}"
    metadata = _metadata(selection, copies) | {"width": images[0].width, "height": images[0].height}
    video = {"videos": [frames], "video_metadata": [metadata], "do_sample_frames": False}
    return templated(processor, [{"type": "video"}], text) | video


def templated(processor: Any, pictures: Messages, prompt: str) -> dict[str, Any]:
    turn = [{"role": "user", "content": [*pictures, _text(prompt)]}]
    text, start = (
        processor.apply_chat_template(turn, add_generation_prompt=True),
        processor.tokenizer.bos_token,
    )
    return {"text": text, "add_special_tokens": not (start and text.startswith(start))}


def _metadata(selection: "Selection", copies: int) -> dict[str, Any]:
    """Processors take a frame's time to be its index over `fps`."""
    timeline, frames = selection._candidates.timeline, selection.frames
    count, duration = len(timeline.ticks) - 1, timeline.duration_seconds
    fps = float(count / (int(timeline.ticks[-1]) * timeline.time_base))
    indices = [frame.frame_index for frame in frames]
    if any(abs(frame.frame_index / fps - frame.seconds) > 1e-6 for frame in frames):  # the rate varies
        fps, count = _CLOCK_FPS, max(1, round(duration * _CLOCK_FPS))
        indices = [round(frame.seconds * fps) for frame in frames]
    repeated = [index for index in indices for _ in range(copies)]
    return {"total_num_frames": count, "fps": fps, "duration": duration, "frames_indices": repeated}


def as_text(prompt: str, processor: Any) -> str:
    """A zero-width space keeps "<image>" or "<|im_end|>" in a question from being read as that token."""
    added = [*processor.tokenizer.get_added_vocab(), getattr(processor, "video_token", None) or ""]
    tokens = [token for token in added if len(token.strip()) > 1 and token in prompt]
    if not tokens:
        return prompt
    return re.sub("|".join(map(re.escape, tokens)), lambda m: f"{m[0][0]}\u200b{m[0][1:]}", prompt)


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
