"""The signals as transformers' own processors and models give them, in FP32 on the CPU."""

from pathlib import Path

import torch
import transformers
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import normalize


def _pixels(folder: Path, images: list[Image]) -> tuple[Tensor, ...]:
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return processor(images=images, return_tensors="pt").pixel_values.split(8)


@torch.no_grad()
def dinov2(folder: Path, images: list[Image]) -> Tensor:
    """Compute each image's DINOv2 class token, at unit length, with the checkpoint in `folder`."""
    model = transformers.Dinov2Model.from_pretrained(folder)
    return normalize(torch.cat([model(pixels).last_hidden_state[:, 0] for pixels in _pixels(folder, images)]))


@torch.no_grad()
def siglip(folder: Path, images: list[Image], questions: list[str]) -> tuple[Tensor, Tensor]:
    """Score images against questions with the SigLIP checkpoint in `folder`.

    Returns:
        The unit-length image embeddings, and the cosines as a questions x images matrix.
    """
    model = transformers.SiglipModel.from_pretrained(folder)
    length = model.config.text_config.max_position_embeddings
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(
        [q.lower() for q in questions], padding="max_length", max_length=length, return_tensors="pt"
    )
    text = normalize(model.text_model(ids.input_ids).pooler_output)
    embeddings = normalize(
        torch.cat([model.vision_model(pixels).pooler_output for pixels in _pixels(folder, images)])
    )
    return embeddings, text @ embeddings.T


@torch.no_grad()
def blip2(folder: Path, images: list[Image], questions: list[str]) -> tuple[Tensor, Tensor]:
    """Score images against questions with the BLIP2-ITM checkpoint in `folder`.

    Returns:
        The ViT's tokens, and the logit differences as a questions x images matrix.
    """
    model = transformers.Blip2ForImageTextRetrieval.from_pretrained(folder, dtype=torch.float32)
    model.config.image_token_index = None  # otherwise BLIP-2 drops the question's first 32 tokens
    tokenizer, batches = transformers.AutoTokenizer.from_pretrained(folder), _pixels(folder, images)
    scores = []
    for question in questions:
        ids = tokenizer(question, return_tensors="pt").input_ids
        outputs = [
            model(
                pixels,
                ids.repeat(len(pixels), 1),
                torch.ones_like(ids).repeat(len(pixels), 1),
                use_image_text_matching_head=True,
            )
            for pixels in batches
        ]
        scores.append(torch.cat([output.logits_per_image.diff()[:, 0] for output in outputs]))
    return torch.cat([output.image_embeds for output in outputs]), torch.stack(scores)


@torch.no_grad()
def clip(folder: Path, images: list[Image], questions: list[str]) -> tuple[Tensor, Tensor]:
    """Score images against questions with the CLIP checkpoint in `folder`.

    Returns:
        The unit-length image embeddings, and the cosines as a questions x images matrix.
    """
    model = transformers.CLIPModel.from_pretrained(folder)
    text = transformers.AutoTokenizer.from_pretrained(folder)(questions, padding=True, return_tensors="pt")
    outputs = [model(**text, pixel_values=pixels) for pixels in _pixels(folder, images)]
    embeddings = torch.cat([output.image_embeds for output in outputs])
    return embeddings, outputs[0].text_embeds @ embeddings.T


STRUCTURE = {"dinov2": dinov2, "clip": lambda folder, images: clip(folder, images, ["a"])[0]}
RELEVANCE = {"siglip": siglip, "blip-2": blip2, "clip": clip}
