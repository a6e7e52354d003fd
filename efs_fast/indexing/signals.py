"""All that is known about a video before any question, and where in memory it lives."""

from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from typing import Self
from weakref import WeakSet

import torch
from torch import Tensor

from efs_fast.video.timeline import Timeline

_alive: WeakSet["Signals"] = WeakSet()
_listing = Lock()


@dataclass(eq=False)
class Signals:
    timeline: Timeline
    frames: list[int]
    """Each candidate's frame index."""
    features: Tensor
    """N x D, from the structure model."""
    embeddings: Tensor
    """N rows, from the relevance model's vision part. They may move to the host at any time."""
    decoders: list[str]
    engines: list[str]
    """Those that did the work."""
    warnings: list[str]

    def __post_init__(self) -> None:
        with _listing:
            _alive.add(self)

    @property
    def size_bytes(self) -> int:
        return self.features.nbytes + self.embeddings.nbytes + 8 * len(self.frames) + self.timeline.size_bytes

    def move_near(self, device: torch.device) -> Self:
        with suppress(torch.OutOfMemoryError):
            self.features = self.features.to(device)
            self.embeddings = self.embeddings.to(_home(self.embeddings.nbytes, device))
        return self


def allocate(count: int, like: Tensor) -> Tensor:
    """Room for `count` rows like those of `like`: on its device if they fit there, or else on the host."""
    shape = (count, *like.shape[1:])
    with suppress(torch.OutOfMemoryError):
        return like.new_empty(shape, device=_home(count * like[0].nbytes, like.device))
    return like.new_empty(shape, device="cpu")


def spill(device: torch.device) -> bool:
    """Moves the largest index on a GPU to the host. False if there is none."""
    with _listing:
        resident = [s for s in _alive if s.embeddings.is_cuda and s.embeddings.device == device]
    if resident:
        largest = max(resident, key=lambda signals: signals.embeddings.nbytes)
        largest.embeddings = largest.embeddings.cpu()
        torch.cuda.empty_cache()  # for the engines that do not allocate through torch
    return bool(resident)


def _home(size_bytes: int, device: torch.device) -> torch.device:
    """`device` if that leaves the models room to work. From the host, batches are uploaded as needed."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        if size_bytes > (torch.cuda.mem_get_info(device)[0] + reusable) / 2:
            return torch.device("cpu")
    return device
