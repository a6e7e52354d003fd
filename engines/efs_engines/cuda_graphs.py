"""CUDA graphs, which replay a module's several hundred kernel launches as one."""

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
    """Round a batch size up to a power of two, or above 16 to a multiple of 16.

    Each size needs its own capture. These sizes keep both the captures and the padding small.
    """
    return 1 << (size - 1).bit_length() if size <= 16 else -(-size // 16) * 16


class CudaGraphs:
    """Runs a module through CUDA graphs, capturing one for each padded batch size at first use.

    The module must have one input whose rows are independent, so that padding rows change nothing. Threads
    may share it, and take turns.
    """

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self._module, self._device = module, device
        self._captures: dict[int, _Capture | None] = {}
        # Captures can share memory, because one replays at a time and its output is copied at once.
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)
        self._lock = Lock()
        self._last_replay_done = torch.cuda.Event()

    def __call__(self, batch: Tensor) -> Tensor:
        """Run the module on `batch`, and return its output in a new tensor."""
        rows = padded_batch(len(batch))
        with self._lock, torch.cuda.device(self._device):
            self._last_replay_done.wait()  # the last caller may have been on another stream
            if rows not in self._captures:
                self._captures[rows] = self._capture(batch.new_zeros(rows, *batch.shape[1:]))
            if (capture := self._captures[rows]) is None:
                return self._module(batch)
            capture.input[: len(batch)] = batch
            capture.graph.replay()
            output = capture.output[: len(batch)].clone()
            self._last_replay_done.record()
        return output

    def _capture(self, static_input: Tensor) -> _Capture | None:
        """Capture the module's launches on `static_input`, or return None if the capture was disturbed.

        Any thread that synchronises the whole device disturbs it.
        """
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with _capturing, torch.cuda.stream(self._stream):
            self._module(static_input)  # cuBLAS and cuDNN set themselves up, which cannot be captured
            try:
                # "thread_local" lets other threads pin memory and copy meanwhile.
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    output = self._module(static_input)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                logger.warning("a batch of %d runs without a CUDA graph: %s", len(static_input), error)
                return None
        return _Capture(graph, static_input, output)
