"""The paper's pipeline built from decord, transformers and NumPy. It repeats all work for each question.

It is meant to be a strong baseline. decord uses all cores. On a GPU, the models take batches in FP16, and
both image processors run on the GPU from one upload of the frames. transformers keeps the Q-Former in FP32.
"""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import normalize
from torch.utils.flop_counter import FlopCounterMode

from efs_bench import numpy_selection
from efs_bench.decode import decord_parts
from efs_bench.questions import QUESTIONS
from efs_fast.base.timing import Timings
from efs_kernels import Params


class Baseline:
    """Load the stock models, and select frames with them.

    Args:
        structure: Folder of a DINOv2 checkpoint.
        relevance: Folder of a BLIP2-ITM or SigLIP checkpoint.
        device: The torch device to run on.
        k: Number of frames to pick.
    """

    def __init__(self, structure: Path, relevance: Path, device: str, k: int) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        cuda = device != "cpu"
        self._device, self._dtype = device, torch.float16 if cuda else torch.float32
        self._batch_size, self._params = 64 if cuda else 8, Params(k=k)
        self._is_blip2 = transformers.AutoConfig.from_pretrained(relevance).model_type == "blip-2"
        matcher = transformers.Blip2ForImageTextRetrieval if self._is_blip2 else transformers.SiglipModel
        self._dinov2 = transformers.Dinov2Model.from_pretrained(structure, dtype=self._dtype).to(device)
        self._matcher = matcher.from_pretrained(relevance, dtype=self._dtype).to(device)
        # Without this, BLIP-2 drops the question's first 32 tokens.
        self._matcher.config.image_token_index = None
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(relevance)
        self._processors = [
            transformers.AutoImageProcessor.from_pretrained(folder) for folder in (structure, relevance)
        ]

    @torch.inference_mode()
    def first_question(self, video: Path) -> dict[str, Any]:
        """Run the whole pipeline on a video for one question.

        Returns:
            The stages' timings in seconds, the number of `candidates`, and the frame indices of the
            `picks`.
        """
        timings, features, scores = Timings(), [], []
        wanted: list[int] = []
        with timings.semantic_signal:
            text = self._text(QUESTIONS[0])
        for frames in timings.video_reading.over(self._batches(video, wanted)):
            with timings.vision_signal:
                features.append(self._features(frames).float().cpu().numpy())
            with timings.semantic_signal:
                scores.append(self._scores(frames, text).cpu().numpy())
        with timings.selection:
            picks = numpy_selection.select(np.concatenate(features), np.concatenate(scores), self._params)
        return timings.to_dict() | {"candidates": len(wanted), "picks": [wanted[pick] for pick in picks]}

    @torch.no_grad()
    def flops_per_frame(self) -> float:
        """Count the floating-point operations that both models need for one frame."""
        frame, text = torch.zeros(1, 3, 256, 256, dtype=torch.uint8), self._text(QUESTIONS[0])
        # The counter misses fused attention kernels, so force the unfused implementation.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self._features(frame)
            self._scores(frame, text)
        return counter.get_total_flops()

    def _batches(self, video: Path, wanted: list[int]) -> Generator[Tensor, None, None]:
        """Yield batches of sampled frames on the device, and fill `wanted` with their indices."""
        for part in decord_parts(video, wanted):
            for batch in torch.from_dlpack(part.to_dlpack()).split(self._batch_size):
                yield batch.to(self._device).permute(0, 3, 1, 2)
            del part, batch  # free this part before reading the next

    def _pixels(self, model: int, frames: Tensor) -> Tensor:
        processed = self._processors[model](images=frames, return_tensors="pt", device=self._device)
        return processed.pixel_values.to(self._device, self._dtype)

    def _features(self, frames: Tensor) -> Tensor:
        return self._dinov2(self._pixels(0, frames)).last_hidden_state[:, 0]

    def _text(self, question: str) -> Tensor:
        """Encode the question as token ids for BLIP-2, or as an embedding for SigLIP."""
        if self._is_blip2:
            return self._tokenizer(question, return_tensors="pt").input_ids.to(self._device)
        length = self._matcher.config.text_config.max_position_embeddings
        ids = self._tokenizer(question.lower(), padding="max_length", max_length=length, return_tensors="pt")
        return self._matcher.text_model(ids.input_ids.to(self._device)).pooler_output[0].float()

    def _scores(self, frames: Tensor, text: Tensor) -> Tensor:
        pixels = self._pixels(1, frames)
        if not self._is_blip2:
            return normalize(self._matcher.vision_model(pixels).pooler_output.float()) @ text
        ids = text.expand(len(pixels), -1)
        output = self._matcher(pixels, ids, torch.ones_like(ids), use_image_text_matching_head=True)
        return output.logits_per_image.float().diff()[:, 0]
