"""Our whole path, from file to picks, against stock transformers and the reference kernels."""

from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from efs_bench import stock
from efs_fast import Selector, sample_frames, select_from_signals


@dataclass(frozen=True)
class Agreement:
    structure_cosine: float
    relevance_cosine: float
    """Both are the lowest of any frame."""
    score_error: float
    """The highest of any frame and question."""
    same_picks: float


def measure_agreement(
    selector: Selector, video: Path, questions: list[str], k: int, fps: float = 1.0
) -> Agreement:
    index, pipeline = selector.index(video, fps), selector._pipeline
    images = [Image.fromarray(frame.pixels) for frame in sample_frames(video, fps)]
    features = stock.STRUCTURE[pipeline.structure.checkpoint.model_type](
        pipeline.structure.checkpoint.folder, images
    )
    checkpoint = pipeline.relevance.checkpoint
    embeddings, scores = stock.RELEVANCE[checkpoint.model_type](checkpoint.folder, images, questions)

    ours = torch.stack([pipeline.scores(index.signals, question).cpu() for question in questions])
    shared = [
        {frame.candidate for frame in index.select(question, k).frames}
        & set(select_from_signals(features, relevance, k, kernels="reference"))
        for question, relevance in zip(questions, scores, strict=True)
    ]
    return Agreement(
        _lowest_cosine(index.signals.features, features),
        _lowest_cosine(index.signals.embeddings, embeddings),
        float((ours - scores).abs().max()),
        sum(map(len, shared)) / (len(questions) * min(k, len(images))),
    )


def _lowest_cosine(ours: Tensor, theirs: Tensor) -> float:
    return float(torch.cosine_similarity(ours.cpu().flatten(1).double(), theirs.flatten(1).double()).min())
