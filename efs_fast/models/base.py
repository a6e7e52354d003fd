"""What every model has: files, pixel settings and a vision part."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor, nn

from efs_engines.graph import Axis, Graph, Probes
from efs_engines.runner import Runner
from efs_engines.runtime import Runtime
from efs_fast.models.checkpoint import Checkpoint
from efs_fast.models.pixels import PixelSpec
from efs_fast.models.text import Tokenizer


class VisionModel(ABC):
    """`vision` runs once per video: pictures, as `pixels` resizes them, to what the index keeps."""

    title: str

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self.checkpoint = checkpoint
        inputs = {"pixels": Axis("batch", 64, 128)}
        graph = Graph(
            f"{self.title} vision", checkpoint.key, self._vision, inputs, lambda: self.pixels.probes()
        )
        self.vision = Runner(runtime, graph)

    @cached_property
    def pixels(self) -> PixelSpec:
        return PixelSpec.of(self.checkpoint)

    @abstractmethod
    def _vision(self) -> nn.Module: ...


class RelevanceModel(VisionModel):
    """`head` runs once per question."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        super().__init__(checkpoint, runtime)
        self.head = Runner(runtime, self._head_graph())

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.checkpoint)

    @abstractmethod
    def _head_graph(self) -> Graph: ...

    @abstractmethod
    def tokens(self, question: str) -> list[Tensor]:
        """The whole question, in pieces that each fit the model."""

    @abstractmethod
    def score(self, embeddings: Tensor, pieces: list[Tensor]) -> Tensor:
        """An FP32 score to rank on for each row of `vision`'s output, averaged over the pieces."""

    def shown(self, scores: Tensor) -> Tensor:
        """The scores as users see them."""
        return scores


class TwoTowerModel(RelevanceModel):
    """Relevance is the cosine of the frame's and the question's embeddings."""

    @abstractmethod
    def _text(self) -> nn.Module:
        """From rows of `_length` token ids to unit embeddings."""

    def _head_graph(self) -> Graph:
        def probes() -> Probes:
            questions = ["where is the cat?", "a woman in an orange space suit, beside a flag", "coffee"]
            ids = torch.stack([self.tokens(question)[0] for question in questions])
            return [(ids[:2],), (ids[2:],)]

        return Graph(
            f"{self.title} text", self.checkpoint.key, self._text, {"ids": Axis("batch", 1, 8)}, probes
        )

    @cached_property
    def _length(self) -> int:
        return int(self.checkpoint.load("AutoConfig").text_config.max_position_embeddings)

    def score(self, embeddings: Tensor, pieces: list[Tensor]) -> Tensor:
        text = self.head(torch.stack(pieces))
        return embeddings @ text.mean(0).to(embeddings.device)
