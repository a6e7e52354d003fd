"""Replays a module's several hundred launches as one."""

import logging
from threading import Lock
from typing import NamedTuple

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)

_capturing = Lock()  # torch allows one capture at a time in a process


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    input: Tensor
    output: Tensor


def padded_batch(size: int) -> int:
    """Powers of two up to 16, then multiples of it: few captures, and little padding."""
    return 1 << (size - 1).bit_length() if size <= 16 else -(-size // 16) * 16


class CudaGraphs:
    """For a module with one input whose rows are independent, so that padding rows change nothing."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self._module, self._device = module, device
        self._captures: dict[int, _Capture | None] = {}
        # Captures can share memory, because one replays at a time and its output is copied at once.
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)
        self._lock = Lock()
        self._free = torch.cuda.Event()

    def __call__(self, batch: Tensor) -> Tensor:
        rows = padded_batch(len(batch))
        with self._lock, torch.cuda.device(self._device):
            self._free.wait()  # the last caller may have been on another stream
            if rows not in self._captures:
                self._captures[rows] = self._capture(batch.new_zeros(rows, *batch.shape[1:]))
            if (capture := self._captures[rows]) is None:
                return self._module(batch)
            capture.input[: len(batch)] = batch
            capture.graph.replay()
            output = capture.output[: len(batch)].clone()
            self._free.record()
        return output

    def _capture(self, static: Tensor) -> _Capture | None:
        """None if it was disturbed: any thread that waits for the whole device does that."""
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with _capturing, torch.cuda.stream(self._stream):
            self._module(static)  # cuBLAS and cuDNN set themselves up, which cannot be captured
            try:
                # "thread_local" lets other threads pin memory and copy meanwhile.
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    output = self._module(static)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                logger.warning("a batch of %d runs without a CUDA graph: %s", len(static), error)
                return None
        return _Capture(graph, static, output)
