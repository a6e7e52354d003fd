"""On a CPU, each core takes whole rows of a batch through a model on its own.

Cores that share every matrix product must meet after each one, so all stall whenever a decoder has
borrowed one of them. One row's activations also stay in the cache.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import torch
from torch import Tensor

from efs_engines.graph import Graph, Run


def by_rows(graph: Graph) -> bool:
    """False for a graph that usually gets one row, which all cores must then share."""
    return graph.batch.usual > 1


class Rows:
    """`run` must use one thread, and allow several callers at once. torch does so within it."""

    def __init__(self, run: Run, graph: Graph) -> None:
        self._run, self._rows, self._pool = run, graph.rows_per_core, _pool(torch.get_num_threads())

    def __call__(self, batch: Tensor, *shared: Tensor) -> Tensor:
        parts = self._pool.map(lambda part: self._run(part, *shared), batch.split(self._rows))
        return torch.cat(list(parts))


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    together = Barrier(threads)

    def go_alone(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(1)
        together.wait()  # so that each thread gets one of these calls

    pool = ThreadPoolExecutor(threads, "efs-model")
    list(pool.map(go_alone, range(threads)))
    torch.set_num_threads(threads)  # the count is each thread's own, but new ones copy the last that was set
    return pool
