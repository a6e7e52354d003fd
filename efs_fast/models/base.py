"""The interfaces that a model family implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from efs_engines.graph import Axis, Graph, Probes
from efs_engines.runner import Runner
from efs_engines.runtime import Runtime
from efs_fast.base.lazy import lazy_property
from efs_fast.models.checkpoint import Checkpoint
from efs_fast.models.pixels import PixelSpec
from efs_fast.models.text import Tokenizer


class VisionModel(ABC):
    """A model that turns each frame into a row of the index.

    Attributes:
        title: The family's name in messages.
        checkpoint: The model's files.
        vision: Takes a batch of pictures, resized as `pixels` says, and returns their rows.
    """

    title: str

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self.checkpoint = checkpoint
        inputs = {"pixels": Axis("batch", 64, 128)}
        graph = Graph(
            f"{self.title} vision", checkpoint.engine_key, self._vision, inputs, lambda: self.pixels.probes()
        )
        self.vision = Runner(runtime, graph)

    @lazy_property
    def pixels(self) -> PixelSpec:
        """How frames are resized and normalised for this model."""
        return PixelSpec.of(self.checkpoint)

    @abstractmethod
    def _vision(self) -> nn.Module:
        """Load the module behind `vision`."""


class RelevanceModel(VisionModel):
    """A model that also scores its rows against a question.

    Attributes:
        head: The part that runs for each question.
        rows_per_batch: How many rows `score` is best given at a time.
        scores_are_cosines: Whether they are cosines, and not logits.
    """

    rows_per_batch: int
    scores_are_cosines = False

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        super().__init__(checkpoint, runtime)
        self.head = Runner(runtime, self._head_graph())

    @lazy_property
    def tokenizer(self) -> Tokenizer:
        """The checkpoint's tokenizer."""
        return Tokenizer(self.checkpoint)

    @abstractmethod
    def _head_graph(self) -> Graph:
        """Describe `head` to the engines."""

    @abstractmethod
    def tokens(self, question: str) -> list[Tensor]:
        """Return the token ids of the whole question, in pieces that each fit the model."""

    @abstractmethod
    def score(self, row_batches: Iterable[Tensor], question: str) -> Tensor:
        """Return an FP32 score to rank on for each row, averaged over the question's pieces."""

    def display_scores(self, scores: Tensor) -> Tensor:
        """Convert the result of `score` to what users see: probabilities or cosines."""
        return scores


class TwoTowerModel(RelevanceModel):
    """A model whose relevance is the cosine of the frame's and the question's embeddings."""

    rows_per_batch = 16_384
    scores_are_cosines = True

    @abstractmethod
    def _text(self) -> nn.Module:
        """Load the module that turns rows of `_length` token ids into unit embeddings."""

    def _head_graph(self) -> Graph:
        def probes() -> Probes:
            questions = ["where is the cat?", "a woman in an orange space suit, beside a flag", "coffee"]
            ids = torch.stack([self.tokens(question)[0] for question in questions])
            return [(ids[:2],), (ids[2:],)]

        inputs = {"ids": Axis("batch", 1, 8)}
        return Graph(f"{self.title} text", self.checkpoint.engine_key, self._text, inputs, probes)

    @lazy_property
    def _length(self) -> int:
        return int(self.checkpoint.load("AutoConfig").text_config.max_position_embeddings)

    def score(self, row_batches: Iterable[Tensor], question: str) -> Tensor:
        """Return each row's cosine with the question, which is encoded once."""
        text = self.head(torch.stack(self.tokens(question))).mean(0)
        return torch.cat([(rows @ text.to(rows.device)).to(text.device) for rows in row_batches])
