"""An object in a process of its own, so that its memory and threads are its own."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

from efs_fast.base.errors import EfsError, first_line

_held: Any = None


class Worker(ExitStack):
    """Makes `kind(*arguments)`. `free_gpu_bytes` is read around each call, while other workers are idle."""

    def __init__(self, name: str, free_gpu_bytes: Callable[[], int], kind: str, *arguments: Any) -> None:
        super().__init__()
        self.name, self._free, self._gpu_bytes, self._peak_gpu_bytes = name, free_gpu_bytes, 0, 0
        self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        began = perf_counter()
        with ExitStack() as unless_started:
            unless_started.enter_context(self._pool)
            self._run(_make, kind, arguments)
            self.push(unless_started.pop_all())
        self.start_up_seconds = perf_counter() - began

    def call(self, method: str, *arguments: Any) -> Any:
        return self._run(_call, method, arguments)

    def peak_memory(self) -> dict[str, float]:
        """torch keeps what it has once allocated on a GPU, so the level after a call is the peak."""
        return {"host_gb": self._run(_peak_bytes) / 1e9, "gpu_gb": self._peak_gpu_bytes / 1e9}

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        free = self._free()
        try:
            result = self._pool.submit(function, *arguments).result()
        except EfsError:
            raise
        except Exception as error:  # of decord or transformers, or a crash
            raise EfsError(f"{self.name} failed: {first_line(error)}") from error
        self._gpu_bytes += free - self._free()
        self._peak_gpu_bytes = max(self._peak_gpu_bytes, self._gpu_bytes)
        return result


def _make(kind: str, arguments: tuple[Any, ...]) -> None:
    global _held
    _held = resolve_name(kind)(*arguments)


def _call(method: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(_held, method)(*arguments)


def _peak_bytes() -> int:
    # Not ru_maxrss, which starts from the parent's.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
