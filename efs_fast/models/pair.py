"""A structure model and a relevance model, together on one device."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from efs_engines import EngineError
from efs_engines.cuda_graphs import padded_batch
from efs_engines.runtime import Loaded, Runtime
from efs_fast.base.errors import BackendError, ModelError, first_line, reraise
from efs_fast.base.folders import engine_cache
from efs_fast.models.base import RelevanceModel, VisionModel
from efs_fast.models.batching import Batch, batches, resized
from efs_fast.models.families import model_for
from efs_fast.models.thumbnails import thumbnails
from efs_fast.video.job import Decoded, Pictures


class ModelPair:
    """Loads and runs both models. Threads may share it.

    The constructor finds or downloads the models. Each part is loaded when it is first needed.

    Args:
        structure: The Hub name or folder of the structure model.
        relevance: The same for the relevance model.
        device: `cpu` or `cuda:N`.
        engine: An engine's name, or `auto`.
        precision: A precision's name, or `auto`.
        batch_size: Frames for each model call. With None, it is chosen to suit the device.
        cache_root: The cache folder, for built engines and digests.
        announce: Is entered, with a description, around each slow step.
        free_memory: Is called when the GPU is full, and says whether it freed any.

    Attributes:
        by_role: Both models, under `structure` and `relevance`.
        device_failed: Whether a CUDA error has happened. It spoils every later call in the process.
    """

    def __init__(
        self,
        structure: str,
        relevance: str,
        *,
        device: str,
        engine: str,
        precision: str,
        batch_size: int | None,
        cache_root: Path,
        announce: Callable[[str], AbstractContextManager[object]],
        free_memory: Callable[[], bool],
    ) -> None:
        self.device, self.device_failed = torch.device(device), False
        self._on_cuda, self._announce = self.device.type == "cuda", announce
        cores = torch.get_num_threads()  # each core takes whole frames, so a batch is a multiple of them
        self.batch_size = batch_size or (64 if self._on_cuda else cores * math.ceil(8 / cores))
        if precision == "auto":
            precision = "fp16" if self._on_cuda else "fp32"
        with self.working():
            builds = engine_cache(cache_root)
            self.runtime = Runtime(engine, self.device, precision, builds, announce, free_memory)
        self.structure: VisionModel = model_for("structure", structure, self.runtime, cache_root)
        self.relevance: RelevanceModel = model_for("relevance", relevance, self.runtime, cache_root)
        self.by_role = {"structure": self.structure, "relevance": self.relevance}

    @property
    def loaded(self) -> dict[str, Loaded]:
        """The parts that are in memory, by name."""
        runners = [self.structure.vision, self.relevance.vision, self.relevance.head]
        return {runner.graph.name: runner.loaded for runner in runners if runner.loaded}

    @property
    def warnings(self) -> list[str]:
        """Why a loaded part does not run on the first choice of engine or precision."""
        return [warning for part in self.loaded.values() for warning in part.warnings]

    @contextmanager
    def working(self) -> Iterator[None]:
        """Shield work on the device from the caller's torch settings, and translate its errors.

        The caller may have set autocast, inference mode or a stream for a model of its own.

        Raises:
            BackendError: If an engine fails, or the device is full or has failed.
        """
        try:
            with (
                reraise(EngineError, BackendError),
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast("cpu", enabled=False),
                torch.autocast(self.device.type, enabled=False),
                torch.cuda.stream(torch.cuda.default_stream(self.device)) if self._on_cuda else nullcontext(),
            ):
                yield
        except torch.OutOfMemoryError as error:
            raise BackendError(f"{self.device} is full: {first_line(error)}") from error
        except torch.AcceleratorError as error:
            self.device_failed = True
            raise BackendError(f"{self.device} has failed: {first_line(error)}") from error

    def load_vision(self, role: str) -> Loaded:
        """Load what the model in `role` needs to embed frames, building its engine if need be."""
        model = self.by_role[role]
        with self.working():
            _ = model.pixels  # read from disk at first use
            return model.vision.load()

    def load_head(self) -> Loaded:
        """Load what the relevance model needs to score a question, building its engine if need be."""
        with self.working():
            head = self.relevance.head.load()
            with self._announce("Loading the tokenizer"):
                self.relevance.tokens("warm up")
            return head

    def warm_up_device(self) -> None:
        """Run each batch size once on a GPU, where graphs are captured and libraries start at first use."""
        if not self._on_cuda:
            return
        sizes = {min(padded_batch(n + 1), self.batch_size) for n in range(self.batch_size)}
        with self.working():
            for size in sorted(sizes, reverse=True):  # largest first, so that the others share its memory
                for model in (self.structure, self.relevance):
                    shape = (size, model.pixels.height, model.pixels.width, 3)
                    embeddings = model.vision(torch.zeros(shape, dtype=torch.uint8))
            self.relevance.score([embeddings], "warm up")

    def resizer(self, roles: Iterable[str]) -> Callable[[Any], Pictures]:
        """Return a `Job.finish` that resizes frames for the models in `roles`, in that order."""
        return partial(resized, [self.by_role[role].pixels for role in roles])

    def batches(self, decoded: Decoded) -> Generator[Batch, None, None]:
        """Group a decoder's resized frames into batches for `embed`."""
        return batches(decoded, self.batch_size, self.device)

    def embed(self, role: str, pictures: Tensor) -> Tensor:
        """Return one row for each resized picture, from the model in `role`. Call it inside `working`.

        The role of the thumbnails takes the relevance model's pictures, and runs no model.

        Raises:
            ModelError: If a row holds NaN or infinity.
        """
        if role not in self.by_role:
            return thumbnails(pictures.to(self.device))
        model = self.by_role[role]
        rows = model.vision(pictures)
        if not rows.isfinite().all():  # also waits for the device
            raise ModelError(f"{model.title} gave NaN or infinity in {self.runtime.precision}")
        return rows

    def score(self, row_batches: Iterable[Any], question: str) -> Tensor:
        """Return the relevance to `question` of each of the relevance model's rows, arrays or tensors.

        Raises:
            ModelError: If a score is NaN or infinite.
        """
        with self.working():
            scores = self.relevance.score(map(torch.as_tensor, row_batches), question)
            if not scores.isfinite().all():  # also waits for the device
                raise ModelError("the relevance model's scores hold NaN or infinity")
            return scores
