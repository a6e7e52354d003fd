"""Time the answering model, for the table's last row."""

from time import perf_counter

import numpy as np
import torch
import transformers

from efs_bench.questions import QUESTIONS

_TOKENS = 8  # enough to answer a multiple-choice question


class Answerer:
    """Load and warm up a transformers video-language model for timing.

    Args:
        name: The model's Hub name or folder.
        device: The torch device to run it on.
    """

    def __init__(self, name: str, device: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        options = {"trust_remote_code": False}
        self._processor = transformers.AutoProcessor.from_pretrained(name, **options)
        self._model = transformers.AutoModelForImageTextToText.from_pretrained(
            name, dtype=torch.float32 if device == "cpu" else "auto", use_safetensors=True, **options
        ).to(device)
        self.seconds(np.zeros((2, 224, 224, 3), np.uint8))

    def seconds(self, frames: np.ndarray) -> float:
        """Time preprocessing and an eight-token answer for N x H x W x 3 `frames`, in seconds."""
        began = perf_counter()
        turn = [{"role": "user", "content": [{"type": "video"}, {"type": "text", "text": QUESTIONS[0]}]}]
        prompt = self._processor.apply_chat_template(turn, add_generation_prompt=True)
        inputs = self._processor(text=prompt, videos=[frames], do_sample_frames=False, return_tensors="pt")
        inputs = inputs.to(self._model.device, self._model.dtype)
        self._model.generate(
            **inputs, do_sample=False, min_new_tokens=_TOKENS, max_new_tokens=_TOKENS
        ).tolist()
        return perf_counter() - began
