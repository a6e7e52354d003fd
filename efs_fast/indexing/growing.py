"""A video's signals as they grow, batch by batch."""

import os

from torch import Tensor

from efs_fast.base.errors import VideoError
from efs_fast.indexing.signals import allocate
from efs_fast.video.plan import Plan


class Growing:
    """Each model's rows for the candidates that are done."""

    def __init__(self, plan: Plan) -> None:
        self.frames: list[int] = []
        self._plan, self._outputs = plan, list[Tensor]()

    @property
    def rows(self) -> list[Tensor]:
        return [output[: len(self.frames)] for output in self._outputs]

    @property
    def lacks_none(self) -> bool:
        return bool(self.frames) and self.frames[-1] == self._plan.frames[len(self.frames) - 1]

    def add(self, frames: list[int], rows: list[Tensor]) -> None:
        count, start = len(self._plan.frames), len(self.frames)
        if not self._outputs:
            # Memory is handed out as it is written, so the kernel would kill the process hours from now.
            needed = count * sum(model[0].nbytes for model in rows)
            if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
                raise VideoError(
                    f"the index of {self._plan.path} would take {needed / 1e9:.0f} GB, more than this"
                    " machine's memory; lower fps or take the lite preset"
                )
            self._outputs = [allocate(count, model) for model in rows]
        for output, model in zip(self._outputs, rows, strict=True):
            output[start : start + len(frames)] = model
        self.frames += frames
