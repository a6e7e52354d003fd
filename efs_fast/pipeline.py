"""The one way through: a file to signals once, then signals and a question to picks.

    decoder threads -> batching thread -> caller's thread (both vision models)

Each arrow is a bounded queue, so memory does not grow with the video, apart from the signals.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from threading import Lock

import torch
from torch import Tensor

from efs_engines import EngineError
from efs_engines.cuda_graphs import padded_batch
from efs_engines.runtime import Loaded, Runtime
from efs_fast.base.errors import BackendError, ModelError, VideoError, first_line, reraise
from efs_fast.base.folders import engine_cache
from efs_fast.base.limits import check_limit
from efs_fast.base.progress import OnProgress, step
from efs_fast.base.threads import Prefetch
from efs_fast.base.timing import Timings
from efs_fast.config import Config
from efs_fast.indexing.batching import Batch, batches, resized
from efs_fast.indexing.growing import Growing
from efs_fast.indexing.right_of_way import RightOfWay
from efs_fast.indexing.signals import Signals, spill
from efs_fast.methods.recipe import Recipe, pick
from efs_fast.models import relevance_model, structure_model
from efs_fast.store.resume import Piece, Resume
from efs_fast.video.decoders import Decoders
from efs_fast.video.job import Job
from efs_fast.video.plan import plan_samples
from efs_fast.video.timeline import read_timeline
from efs_kernels import KernelError, Params, Picks, choose_kernels, load_kernels


class Pipeline:
    def __init__(self, asked: Config, cache_root: Path, batch_size: int | None, progress: bool) -> None:
        self.device = torch.device(asked.device)
        cuda = self.device.type == "cuda"
        cores = torch.get_num_threads()  # each takes whole frames
        self.batch_size = batch_size or (64 if cuda else cores * math.ceil(8 / cores))
        self._step = partial(step, progress)
        precision = asked.precision if asked.precision != "auto" else "fp16" if cuda else "fp32"
        self.decoders = Decoders(asked.decoder, asked.device)
        with self._working(), reraise(KernelError, BackendError):
            engines, free_memory = engine_cache(cache_root), partial(spill, self.device)
            self.runtime = Runtime(asked.engine, self.device, precision, engines, self._step, free_memory)
            kernels = choose_kernels(asked.kernels, asked.device)
        decoder, engine = next(iter(self.decoders.identities)), next(iter(self.runtime.identities))
        self.config = replace(asked, decoder=decoder, engine=engine, kernels=kernels, precision=precision)

        self.structure = structure_model(asked.structure_model, self.runtime, cache_root)
        self.relevance = relevance_model(asked.relevance_model, self.runtime, cache_root)
        self._kernels = load_kernels(kernels)
        self._ready_for_questions = False
        self.device_failed = False
        """A CUDA error spoils every later call in the process."""
        self._loading, self._right_of_way = Lock(), RightOfWay()

    @property
    def loaded(self) -> dict[str, Loaded]:
        """By name, the graphs that are in memory."""
        runners = [self.structure.vision, self.relevance.vision, self.relevance.head]
        return {runner.graph.name: runner.loaded for runner in runners if runner.loaded}

    @property
    def warnings(self) -> list[str]:
        """About the engine that answers questions. Those that index leave theirs in the signals."""
        head = self.relevance.head.loaded
        return head.warnings if head else []

    def config_for(self, signals: Signals) -> Config:
        head = self.relevance.head.loaded
        engines = dict.fromkeys([*signals.engines, *([head.engine] if head else [])])
        return replace(self.config, decoder="+".join(signals.decoders), engine="+".join(engines))

    @contextmanager
    def _working(self) -> Iterator[None]:
        """The autocast, inference mode or stream that a caller set for its own model must not reach ours."""
        cuda = self.device.type == "cuda"
        try:
            with (
                reraise(EngineError, BackendError),
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast("cpu", enabled=False),
                torch.autocast(self.device.type, enabled=False),
                torch.cuda.stream(torch.cuda.default_stream(self.device)) if cuda else nullcontext(),
            ):
                yield
        except torch.OutOfMemoryError as error:
            raise BackendError(f"{self.device} is full: {first_line(error)}") from error
        except torch.AcceleratorError as error:
            self.device_failed = True
            raise BackendError(f"{self.device} has failed: {first_line(error)}") from error

    def load_vision(self) -> list[Loaded]:
        with self._working():
            _ = self.structure.pixels, self.relevance.pixels  # read from disk at first use
            return [self.structure.vision.load(), self.relevance.vision.load()]

    def load_head(self) -> None:
        with self._loading, self._working():
            if not self._ready_for_questions:
                self.relevance.head.load()
                with self._step("Loading the tokenizer and kernels"):
                    self.relevance.tokens("warm up")
                    features = torch.eye(4, device=self.device)
                    self._kernels.select(features, features[0], Params(k=2))  # compiles, the first time ever
                self._ready_for_questions = True

    def warm_up(self) -> None:
        self.load_vision()
        self.load_head()
        if self.device.type == "cuda":
            # CUDA graphs are captured, and libraries set up, at first use. Largest first, to share memory.
            sizes = {min(padded_batch(n + 1), self.batch_size) for n in range(self.batch_size)}
            with self._working():
                for size in sorted(sizes, reverse=True):
                    for model in (self.structure, self.relevance):
                        shape = (size, model.pixels.height, model.pixels.width, 3)
                        embeddings = model.vision(torch.zeros(shape, dtype=torch.uint8))
                self.relevance.score(embeddings, self.relevance.tokens("warm up"))

    def signals(
        self, path: Path, rate: Fraction, timings: Timings, resume: Resume | None, on_progress: OnProgress
    ) -> Signals:
        warnings: list[str] = []
        with timings.video_reading:
            plan = plan_samples(path, read_timeline(path, warnings), rate)
        count = len(plan.frames)
        check_limit("EFS_MAX_CANDIDATES", count, f"{path} has {count:,} candidates at this fps", VideoError)
        with timings.start_up:
            loaded = self.load_vision()

        done, decoders, engines = Growing(plan), list[str](), [graph.engine for graph in loaded]
        with self._working(), self._step("Indexing", count) as advance:
            for piece in resume.pieces() if resume else []:
                frames = plan.frames[len(done.frames) :][: len(piece.features)]
                done.add(frames, [piece.features.to(self.device), piece.embeddings.to(self.device)])
                decoders, engines = piece.decoders, piece.engines + engines
                advance(len(frames))
            engines = list(dict.fromkeys(engines))
            rest = replace(plan, frames=plan.frames[len(done.frames) :])
            finish = partial(resized, [self.structure.pixels, self.relevance.pixels])
            job = Job(rest, finish, timings.video_reading, warnings, self.config.device)

            def keep_progress(last_chance: bool = False) -> None:
                # Not past damage, or the next run would not meet it and warn.
                if resume and done.lacks_none and not job.damaged:
                    features, embeddings = done.rows
                    resume.keep(Piece(features, embeddings, decoders, engines), last_chance)

            batched = batches(self.decoders.decode(job, decoders), self.batch_size, self.device)
            try:
                on_progress(len(done.frames), count)
                with Prefetch(batched, 2, name="batcher") as queue:
                    for batch in queue:
                        frames = [index for run in batch.frames for index in run]
                        done.add(frames, self._embed(batch, timings))
                        advance(len(frames))
                        keep_progress()
                        on_progress(len(done.frames), count)
            except (KeyboardInterrupt, CancelledError):
                keep_progress(last_chance=True)
                raise
        if not done.frames:
            raise VideoError(f"{path}: {warnings[-1]}")
        warnings += [warning for graph in loaded for warning in graph.warnings]
        features, embeddings = done.rows
        return Signals(plan.timeline, done.frames, features, embeddings, decoders, engines, warnings)

    def _embed(self, batch: Batch, timings: Timings) -> list[Tensor]:
        """From each model, a row for each frame."""
        stages = [(self.structure, timings.vision_signal), (self.relevance, timings.semantic_signal)]
        sources, outputs = [row for row, run in enumerate(batch.frames) for _ in run], []
        for (model, busy), pictures in zip(stages, batch.pictures, strict=True):
            self._right_of_way.give_way()
            with busy:
                rows = model.vision(pictures)
                if not rows.isfinite().all():  # also waits for the device
                    raise ModelError(f"{model.title} gave NaN or infinity in {self.config.precision}")
                outputs.append(rows[sources] if len(sources) > len(rows) else rows)
        return outputs

    def scores(self, signals: Signals, question: str) -> Tensor:
        with self._working():
            scores = self.relevance.score(signals.embeddings, self.relevance.tokens(question))
            self.runtime.synchronize()
            return scores

    def pick(
        self,
        signals: Signals,
        question: str,
        recipe: Recipe,
        timings: Timings,
        detect: Callable[[str], list[int]],
    ) -> tuple[Picks, Tensor]:
        """The picks, and every candidate's relevance as users see it."""
        with timings.start_up:
            self.load_head()
        with ExitStack() as ahead:
            ahead.enter_context(self._right_of_way.question())
            with timings.semantic_signal:
                scores = self.scores(signals, question)
            if recipe.method != "efs" or recipe.swaps_a_step:
                ahead.close()  # these can take seconds, on the host
            with timings.selection, self._working(), reraise(KernelError, ModelError):
                shown = self.relevance.shown(scores)
                return pick(recipe, self._kernels, signals.features, scores, shown, detect), shown.cpu()
