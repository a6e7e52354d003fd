"""The one way through: a file to signals once, then signals and a question to picks.

    decoder threads (decode, resize) -> batching thread -> caller's thread (both vision models)

Each arrow is a bounded queue, so memory does not grow with the video, apart from the signals.
"""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from efs_engines import EngineError
from efs_engines.runtime import Runtime
from efs_fast.cache import engine_cache
from efs_fast.config import Config
from efs_fast.errors import BackendError, ModelError, VideoError, reraise
from efs_fast.models import relevance_model, structure_model
from efs_fast.progress import step
from efs_fast.signals import Signals, home
from efs_fast.threads import Prefetch
from efs_fast.timing import Timings
from efs_fast.video.decoders import load_decoder
from efs_fast.video.job import Job
from efs_fast.video.picture import Pixels
from efs_fast.video.plan import Plan, plan_samples
from efs_fast.video.timeline import read_timeline
from efs_kernels import KernelError, Params, Picks, load_kernels

_Batch = tuple[list[int], list[Tensor]]


class Pipeline:
    def __init__(self, config: Config, cache_root: Path, batch_size: int | None, progress: bool) -> None:
        self.config, self.device = config, torch.device(config.device)
        self._batch_size = batch_size or (64 if self.device.type == "cuda" else 8)
        self._step = partial(step, progress)
        with reraise(EngineError, BackendError):
            engines = engine_cache(cache_root)
            self.runtime = Runtime(config.engine, self.device, config.precision, engines, self._step)
        self.structure = structure_model(config.structure_model, self.runtime, cache_root)
        self.relevance = relevance_model(config.relevance_model, self.runtime, cache_root)
        self.decoder = load_decoder(config.decoder)
        self._kernels = load_kernels(config.kernels)
        self._ready_for_questions = False
        self._loading = Lock()

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Callers often have autocast or inference mode on for their own model. Neither may reach ours."""
        with (
            reraise(EngineError, BackendError),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast(self.device.type, enabled=False),
        ):
            yield

    def load_vision(self) -> None:
        with self._working():
            for model in (self.structure, self.relevance):
                model.vision.load()
                model.pixels  # noqa: B018 (read from disk here, not in a decoder thread)

    def load_head(self) -> None:
        with self._loading, self._working():
            if not self._ready_for_questions:
                self.relevance.head.load()
                with self._step("Loading the tokenizer and kernels"):
                    self.relevance.tokens("warm up")
                    features = torch.eye(4, device=self.device)
                    self._kernels.select(features, features[0], Params(k=2))  # compiles, the first time ever
                self._ready_for_questions = True

    def signals(self, path: Path, rate: Fraction, timings: Timings) -> Signals:
        warnings: list[str] = []
        with timings.video_reading:
            plan = plan_samples(path, read_timeline(path, warnings), rate)
        with timings.start_up:
            self.load_vision()

        stages = [(self.structure, timings.vision_signal), (self.relevance, timings.semantic_signal)]
        frames: list[int] = []
        outputs: dict[int, Tensor] = {}
        with (
            self._working(),
            self._step("Indexing", len(plan.frames)) as advance,
            Prefetch(self._batches(plan, timings, warnings), limit=2) as batches,
        ):
            for indices, pictures in batches:
                for n, (model, busy) in enumerate(stages):
                    with busy:
                        rows = model.vision(pictures[n])
                        if not rows.isfinite().all():  # also waits for the device, for the timing
                            raise ModelError(f"{model.title} gave NaN or infinity in {self.config.precision}")
                        if n not in outputs:
                            place = home(len(plan.frames) * rows[0].nbytes, self.device)
                            outputs[n] = rows.new_empty(len(plan.frames), *rows.shape[1:], device=place)
                        outputs[n][len(frames) : len(frames) + len(rows)] = rows
                frames += indices
                advance(len(indices))
        if not frames:
            raise VideoError(f"{path}: {warnings[-1]}")
        self.runtime.synchronize()  # other threads are about to read these
        return Signals(plan.timeline, frames, outputs[0][: len(frames)], outputs[1][: len(frames)], warnings)

    def _batches(self, plan: Plan, timings: Timings, warnings: list[str]) -> Generator[_Batch, None, None]:
        specs = [self.structure.pixels, self.relevance.pixels]

        def resize(pixels: Pixels) -> list[Pixels]:
            return [spec.resize(torch.from_numpy(pixels)[None])[0].numpy() for spec in specs]

        def stack(pictures: tuple[Pixels, ...]) -> Tensor:
            shape, pinned = (len(pictures), *pictures[0].shape), self.device.type == "cuda"
            batch = torch.empty(shape, dtype=torch.uint8, pin_memory=pinned)
            np.stack(pictures, out=batch.numpy())  # torch would start a thread pool for this copy
            return batch

        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)  # or pinning in this thread opens a context on GPU 0
        with closing(self.decoder.decode(Job(plan, resize, timings.video_reading, warnings))) as decoded:
            while batch := list(islice(decoded, self._batch_size)):
                indices, resized = zip(*batch, strict=True)
                yield list(indices), [stack(pictures) for pictures in zip(*resized, strict=True)]

    def scores(self, signals: Signals, question: str) -> Tensor:
        with self._working():
            return self.relevance.score(signals.embeddings, self.relevance.tokens(question), self._batch_size)

    def pick(
        self, signals: Signals, question: str, params: Params, timings: Timings
    ) -> tuple[Picks, list[float]]:
        """The picks, and their relevance as users see it."""
        with timings.start_up:
            self.load_head()
        with timings.semantic_signal:
            scores = self.scores(signals, question)
            self.runtime.synchronize()
        with timings.selection, reraise(KernelError, ModelError):
            picks = self._kernels.select(signals.features, scores, params)
        return picks, self.relevance.shown(scores[picks.indices]).tolist()
