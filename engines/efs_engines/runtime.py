"""One engine, device and precision, and the graphs that run on them."""

import hashlib
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from threading import RLock

import torch
from torch import Tensor

from efs_engines import ENGINES, EngineError, SelfCheckError
from efs_engines.build_cache import BuildCache
from efs_engines.graph import Engine, Graph, Run
from efs_engines.self_check import self_check

# Held around every load. Export and transformers' loaders change process-wide state, and one graph's
# probes may come from another.
LOADING = RLock()


class Runtime:
    """`announce(text)` is entered around each slow step."""

    def __init__(
        self,
        engine: str,
        device: torch.device,
        precision: str,
        cache: BuildCache,
        announce: Callable[[str], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.device, self.precision = device, precision
        self.widened: list[str] = []
        """The graphs that run in FP32 because FP16 failed their self-check."""
        self._name, self._cache, self._announce = engine, cache, announce
        self._engine: Engine = import_module(ENGINES[engine])
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
        self.identity = f"{engine} ({self._engine.identity(device)}), {precision}, {hardware}"

    def synchronize(self) -> None:
        # Not the whole device: that is an error while another thread captures a CUDA graph.
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def load(self, graph: Graph) -> Run:
        key = hashlib.sha256(f"{graph.name}\n{graph.key}\n{self.identity}".encode()).hexdigest()[:32]
        folder, precision = self._cache.root / key, self.precision
        # Plain FP32 torch on the CPU is what the others are checked against.
        if (self._name, self.device.type, precision) != ("torch", "cpu", "fp32"):
            try:
                build = self._cache.find(key) or self._cache.add(
                    key, f"{graph.name}: {self.identity}", lambda partial: self._build(graph, partial)
                )
            except OSError as error:
                raise EngineError(
                    f"cannot store the {graph.name} engine in {self._cache.root}: {error}"
                ) from error
            precision = build.precision
        if precision != self.precision:
            self.widened.append(graph.name)
        with self._announce(f"Loading {graph.name}"):
            return self._engine.load(graph, precision, self.device, folder)

    def _build(self, graph: Graph, folder: Path) -> str:
        probes = graph.probes()

        def attempt(precision: str) -> str:
            with self._announce(f"Building and checking {graph.name} for {self._name}, {precision} (once)"):
                self._engine.build(graph, precision, probes, folder)
                run = self._engine.load(graph, precision, self.device, folder)
                self_check(graph, precision, run, probes, self.device)
            return precision

        try:
            return attempt(self.precision)
        except SelfCheckError as error:
            if self.precision == "fp32" or not graph.may_widen:
                raise SelfCheckError(
                    f"engine {self._name}: {error}; try another engine or precision"
                ) from error
        for file in folder.iterdir():
            file.unlink()
        return attempt("fp32")


class Runner:
    """A graph on a runtime, loaded at first use. Takes tensors on any device. Safe to share among threads."""

    def __init__(self, runtime: Runtime, graph: Graph) -> None:
        self._runtime, self._graph = runtime, graph
        self._run: Run | None = None

    def load(self) -> Run:
        if self._run is None:
            with LOADING:
                self._run = self._run if self._run is not None else self._runtime.load(self._graph)
        return self._run

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.load()(*(upload(tensor, self._runtime.device) for tensor in inputs))


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory the copy is queued, and the host goes on to prepare the next one."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
