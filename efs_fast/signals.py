"""All that is known about a video before any question."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from efs_fast.video.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Signals:
    timeline: Timeline
    frames: list[int]
    """Each candidate's frame index."""
    features: Tensor
    """N x D, from the structure model."""
    embeddings: Tensor
    """N rows, from the relevance model's vision part."""
    warnings: list[str]

    @property
    def size_bytes(self) -> int:
        return self.features.nbytes + self.embeddings.nbytes + 8 * len(self.frames) + self.timeline.size_bytes

    def near(self, device: torch.device) -> "Signals":
        embeddings = self.embeddings.to(home(self.embeddings.nbytes, device))
        return replace(self, features=self.features.to(device), embeddings=embeddings)


def home(size_bytes: int, device: torch.device) -> torch.device:
    """`device` if that leaves the models room to work. From the host, batches are uploaded as needed."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        if size_bytes > (torch.cuda.mem_get_info(device)[0] + reusable) / 2:
            return torch.device("cpu")
    return device
