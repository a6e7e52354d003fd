"""On a CPU, each core takes whole rows of a batch through a model on its own.

Cores that share every matrix product must meet after each one, so all stall whenever a decoder has
borrowed one of them. One row's activations also stay in the cache.
"""

import math
import os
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
        self._run, self._most_rows, self._threads = run, graph.rows_per_core, torch.get_num_threads()
        _pool(self._threads, os.getpid())

    def __call__(self, batch: Tensor, *shared: Tensor) -> Tensor:
        parts = batch.split(min(self._most_rows, math.ceil(len(batch) / self._threads)))
        pool = _pool(self._threads, os.getpid())  # a forked child has none of its parent's threads
        return torch.cat(list(pool.map(lambda part: self._run(part, *shared), parts)))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    together = Barrier(threads)

    def go_alone(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would undo the next line
        torch.set_num_threads(1)
        together.wait()  # so that each thread gets one of these calls

    pool = ThreadPoolExecutor(threads, "efs-model")
    own = torch.get_num_threads()
    try:
        list(pool.map(go_alone, range(threads)))
    finally:
        together.abort()  # after Ctrl-C, the rest would never come
        torch.set_num_threads(own)  # the count is each thread's own, but new ones copy the last that was set
    return pool
