"""Our whole path, from file to picks, against stock transformers and the reference kernels."""

from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from efs_bench import stock
from efs_bench.signals import signals_of
from efs_fast import Selector, sample_frames, select_from_signals


@dataclass(frozen=True)
class Agreement:
    """How close our results are to those of stock transformers.

    Attributes:
        structure_cosine: The lowest cosine of any frame's features.
        relevance_cosine: The lowest cosine of any frame's embedding.
        score_error: The largest difference in score, for any frame and question.
        same_picks: The share of the picks that both make.
    """

    structure_cosine: float
    relevance_cosine: float
    score_error: float
    same_picks: float


def stock_signals(
    selector: Selector, video: Path, questions: list[str], fps: float = 1.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the features, embeddings and scores that stock transformers gives with `selector`'s models."""
    images = [Image.fromarray(frame.pixels) for frame in sample_frames(video, fps)]
    structure, relevance = (model.checkpoint for model in selector.pipeline.require_models().by_role.values())
    features = stock.STRUCTURE[structure.model_type](structure.folder, images)
    return features, *stock.RELEVANCE[relevance.model_type](relevance.folder, images, questions)


def measure_agreement(
    selector: Selector,
    video: Path,
    questions: list[str],
    k: int,
    fps: float = 1.0,
    expected: tuple[Tensor, Tensor, Tensor] | None = None,
) -> Agreement:
    """Run a video and some questions through `selector` and through stock transformers, and compare.

    To compare several engines, compute `stock_signals` once and pass it as `expected`.
    """
    index, signals = selector.index(video, fps), signals_of(selector, video, fps)
    features, embeddings, scores = expected or stock_signals(selector, video, questions, fps)

    ours = torch.stack([signals.scores(question).cpu() for question in questions])
    shared = [
        {frame.candidate for frame in index.select(question, k, method="efs").frames}
        & set(select_from_signals(features, stock_scores, k, kernels="reference", method="efs"))
        for question, stock_scores in zip(questions, scores, strict=True)
    ]
    return Agreement(
        _lowest_cosine(signals.features, features),
        _lowest_cosine(signals.embeddings, embeddings),
        float((ours - scores).abs().max()),
        sum(map(len, shared)) / (len(questions) * min(k, len(features))),
    )


def _lowest_cosine(ours: Tensor, theirs: Tensor) -> float:
    return float(torch.cosine_similarity(ours.cpu().flatten(1).double(), theirs.flatten(1).double()).min())
