"""Runs a model on a CPU with each core working alone on its own rows of the batch.

Cores that share a matrix product must wait for each other after every product, so all of them stall
whenever a video decoder occupies one. Working alone avoids that, and keeps a row's activations in the
cache.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import torch
from torch import Tensor

from efs_engines.graph import Run
from efs_engines.processor import model_threads


class Rows:
    """Splits each batch among one thread for each core, and joins the outputs.

    Args:
        run: Runs the model. It must compute on one thread and allow several callers at once. A torch module
            qualifies, because these threads each limit torch to one.
        rows_per_core: The most rows that a core takes at a time.
    """

    def __init__(self, run: Run, rows_per_core: int) -> None:
        self._run, self._most_rows, self._threads = run, rows_per_core, model_threads()
        _pool(self._threads, os.getpid())

    def __call__(self, batch: Tensor, *shared: Tensor) -> Tensor:
        """Run the model on `batch`. Every part of it gets the `shared` inputs whole."""
        parts = batch.split(min(self._most_rows, math.ceil(len(batch) / self._threads)))
        pool = _pool(self._threads, os.getpid())  # a forked child has none of its parent's threads
        return torch.cat(list(pool.map(lambda part: self._run(part, *shared), parts)))


@cache
def _pool(threads: int, process_id: int) -> ThreadPoolExecutor:
    """Return a pool whose threads each limit torch to one core. `process_id` only keys the cache."""
    all_started = Barrier(threads)

    def use_one_core(_: int) -> None:
        torch.get_num_threads()  # torch sets a thread up at its first call, which would undo the next line
        torch.set_num_threads(1)
        all_started.wait()  # so that each thread gets one of these calls

    pool = ThreadPoolExecutor(threads, "efs-model")
    callers_threads = torch.get_num_threads()
    try:
        list(pool.map(use_one_core, range(threads)))
    finally:
        all_started.abort()  # after Ctrl-C, threads at the barrier would wait for ever
        # Each thread has its own count, but a new thread copies the count that was set last.
        torch.set_num_threads(callers_threads)
    return pool
