"""Timing that is fair on a busy machine."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from time import perf_counter, process_time


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float
    """Of all the process's threads."""


def interleaved(rivals: dict[str, Callable[[], object]], rounds: int) -> dict[str, Cost]:
    """Each rival's median cost. They take turns, so that other load falls on all alike."""
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            wall, cpu = perf_counter(), process_time()
            run()
            samples[name].append((perf_counter() - wall, process_time() - cpu))
    return {name: Cost(*map(median, zip(*found, strict=True))) for name, found in samples.items()}
