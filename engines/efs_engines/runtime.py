"""Engines on one device and precision: which one runs a graph, built and checked if need be."""

import hashlib
import platform
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp

import torch

from efs_engines import ENGINES, EngineError, SelfCheckError
from efs_engines.build_cache import BuildCache
from efs_engines.graph import Engine, Graph, Run
from efs_engines.self_check import self_check

_AUTO = {"cpu": ["onnx", "torch"], "cuda": ["tensorrt", "torch"]}


@dataclass(frozen=True)
class Loaded:
    run: Run
    engine: str
    precision: str
    warnings: list[str]
    """Why this is not the first choice of engine, or not the precision that was asked for."""


def load_engine(name: str) -> Engine:
    return import_module(ENGINES[name])


class Runtime:
    """`announce(text)` is entered around each slow step.

    `free_memory()` is called when the GPU is full, and says whether it freed any.
    """

    def __init__(
        self,
        engine: str,
        device: torch.device,
        precision: str,
        cache: BuildCache,
        announce: Callable[[str], AbstractContextManager[object]] = nullcontext,
        free_memory: Callable[[], bool] = lambda: False,
    ) -> None:
        self.device, self.precision, self.free_memory = device, precision, free_memory
        self._cache, self._announce = cache, announce
        self.identities: dict[str, str] = {}
        """The named engine, or for `auto` each that can run here, best first."""
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
        if engine == "auto" and precision == "int8":
            engine = "openvino"  # the only one that has it
        for name in _AUTO[device.type] if engine == "auto" else [engine]:
            try:
                if precision not in (offered := load_engine(name).PRECISIONS):
                    raise EngineError(f"it has {' and '.join(offered)}, not {precision}")
                self.identities[name] = (
                    f"{name} ({load_engine(name).identity(device)}), {precision}, {hardware}"
                )
            except EngineError as error:
                if engine != "auto":
                    raise EngineError(f"engine {name} cannot run: {error}") from error

    def synchronize(self) -> None:
        # Not the whole device: that is an error while another thread captures a CUDA graph.
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def load(self, graph: Graph) -> Loaded:
        *preferred, last = self.identities
        warnings: list[str] = []
        with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
            for name in preferred:
                # A build can take minutes to fail, so `auto` remembers that. Naming the engine tries again.
                key, failure_key = self._key(graph, name), self._key(graph, name, "failed")
                if not self._cache.find(key, verify=False) and (failure := self._cache.find(failure_key)):
                    warnings.append(failure.description)
                    continue
                try:
                    return self._load(graph, name, warnings)
                except EngineError as error:
                    warnings.append(f"{error}; the next engine took over")
                    if "memory" in str(error).lower() or isinstance(error.__cause__, OSError):  # it may pass
                        continue
                    with suppress(OSError):
                        self._cache.add(failure_key, warnings[-1], lambda _: "none")
            return self._load(graph, last, warnings)

    def _key(self, graph: Graph, name: str, *more: str) -> str:
        parts = [graph.name, graph.key, repr(graph.inputs), self.identities[name], *more]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]

    def _load(self, graph: Graph, name: str, warnings: list[str]) -> Loaded:
        key, precision = self._key(graph, name), self.precision
        folder = self._cache.root / key
        with _blamed(f"engine {name} failed on {graph.name}"):
            # Plain FP32 torch on the CPU is what the others are checked against.
            if (name, self.device.type, precision) != ("torch", "cpu", "fp32"):
                description = f"{graph.name}: {self.identities[name]}"
                make = partial(self._build, graph, name)
                try:
                    build = self._cache.find(key) or self._cache.add(key, description, make)
                except OSError as error:  # read-only, or full
                    if name != list(self.identities)[-1]:
                        raise
                    build = self._spare_cache().add(key, description, make)
                    warnings = [
                        *warnings,
                        f"engines cannot be cached ({error.strerror}), so each run builds them",
                    ]
                precision, folder = build.precision, build.folder
            with self._announce(f"Loading {graph.name}"):
                run = load_engine(name).load(graph, precision, self.device, folder)
        if precision != self.precision:
            warnings = [*warnings, f"{graph.name} runs in fp32: {self.precision} failed its self-check"]
        return Loaded(run, name, precision, warnings)

    def _spare_cache(self) -> BuildCache:
        folder = mkdtemp(prefix="efs-engines-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return BuildCache(Path(folder))

    def _build(self, graph: Graph, name: str, folder: Path) -> str:
        engine, probes = load_engine(name), graph.probes()

        def attempt(precision: str) -> str:
            with self._announce(f"Building and checking {graph.name} for {name}, {precision} (once)"):
                engine.build(graph, precision, probes, folder)
                run = engine.load(graph, precision, self.device, folder)
                # Logits are judged together with the engine that made their probes, which is not widened.
                bounds = self.precision if graph.plain_probes else precision
                self_check(graph, bounds, run, probes, self.device)
            return precision

        try:
            return attempt(self.precision)
        except SelfCheckError:
            if self.precision == "fp32" or not graph.may_widen:
                raise
        for file in folder.iterdir():
            file.unlink()
        return attempt("fp32")


@contextmanager
def _blamed(what: str) -> Iterator[None]:
    """torch, its exporter and TensorRT raise `RuntimeError`. Errors of a graph's own code pass through."""
    try:
        yield
    except (RuntimeError, OSError) as error:
        kind = SelfCheckError if isinstance(error, SelfCheckError) else EngineError
        raise kind(f"{what}: {str(error).strip().partition(chr(10))[0]}") from error
