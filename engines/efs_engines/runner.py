"""A graph as callers use it: loaded at first use, fed from any device, in batches that fit."""

from threading import RLock

import torch
from torch import Tensor

from efs_engines import EngineError
from efs_engines.graph import Graph
from efs_engines.runtime import Loaded, Runtime

# Held around every load. Export and transformers' loaders change process-wide state, and one graph's
# probes may come from another.
LOADING = RLock()


class Runner:
    """Threads may share it."""

    def __init__(self, runtime: Runtime, graph: Graph) -> None:
        self.graph, self._runtime = graph, runtime
        self.loaded: Loaded | None = None
        self._most_rows = graph.batch.most

    def load(self) -> Loaded:
        if self.loaded is None:
            with LOADING:
                self.loaded = self.loaded or self._runtime.load(self.graph)
        return self.loaded

    def __call__(self, batch: Tensor, *shared: Tensor) -> Tensor:
        run, device = self.load().run, self._runtime.device
        while True:
            rows = min(self._most_rows, len(batch))
            try:
                others = [_upload(tensor, device) for tensor in shared]
                outputs = [run(_upload(part, device), *others) for part in batch.split(rows)]
                return torch.cat(outputs) if len(outputs) > 1 else outputs[0]
            except torch.OutOfMemoryError:
                pass  # handled below, once the exception has let go of the failed call's tensors
            if not self._runtime.free_memory():
                if rows == 1:
                    raise EngineError(
                        f"{device} has too little free memory for {self.graph.name} on one frame"
                    )
                self._most_rows = rows // 2


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory the copy is queued, and the host goes on to prepare the next one."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
