"""Timing that is fair on a busy machine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

from efs_fast.base.folders import cache_root, engine_cache
from efs_fast.cli.options import Backend


@dataclass(frozen=True)
class Cost:
    """The time that a call took: on the clock, and on the processor for all the process's threads."""

    wall_seconds: float
    cpu_seconds: float


def interleaved(rivals: dict[str, Callable[[], object]], rounds: int) -> dict[str, Cost]:
    """Return each rival's median cost. They take turns, so that other load falls on all alike."""
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            wall, cpu = perf_counter(), process_time()
            run()
            samples[name].append((perf_counter() - wall, process_time() - cpu))
    return {name: Cost(*map(median, zip(*found, strict=True))) for name, found in samples.items()}


def with_own_indexes(backend: Backend, cache: Path) -> Backend:
    """Return flags for the cache folder `cache`, which shares the user's engines but not their indexes."""
    engines = engine_cache(cache_root(backend.cache_dir)).root
    engines.mkdir(exist_ok=True)
    engine_cache(cache_root(cache)).root.symlink_to(engines)
    return replace(backend, cache_dir=cache)
