"""A GPU decoder's frames against the CPU decoder's, on every video."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

import torch
from torch.nn.functional import avg_pool2d

from efs_fast.base.errors import BackendError
from efs_fast.base.threads import Prefetch
from efs_fast.video import cpu_decoder
from efs_fast.video.job import Damage, Decoded, Job

# In levels of 255. The first catches wrong colour or rounding, the second a small thing that moved.
MAX_MEAN_ERROR = 0.5
MAX_PATCH_ERROR = 8.0


def checked(job: Job, decoded: Decoded, frames: Iterable[int]) -> Decoded:
    """Passes `decoded` on, but nothing of it until all of `frames` have matched."""
    frames = sorted(set(frames))
    reference = replace(job, plan=replace(job.plan, frames=frames), warnings=[], damage=Damage())
    held = []
    with closing(decoded):
        with Prefetch(cpu_decoder.decode(reference), len(frames)) as expected:
            for index, pictures in decoded:
                held.append((index, pictures))
                if index in frames:
                    found, right = next(expected, (None, []))
                    if found != index:
                        raise BackendError("it is damaged")
                    for ours, theirs in zip(pictures, right, strict=True):
                        _compare(torch.as_tensor(ours).cpu(), torch.as_tensor(theirs), job, index)
                if index == frames[-1]:
                    break
        while held:
            yield held.pop(0)
        yield from decoded


def _compare(ours: torch.Tensor, theirs: torch.Tensor, job: Job, index: int) -> None:
    error = (ours.float() - theirs).abs().permute(2, 0, 1)
    mean, patch = error.mean(), avg_pool2d(error, 8, ceil_mode=True).max()
    if mean > MAX_MEAN_ERROR or patch > MAX_PATCH_ERROR:
        raise BackendError(
            f"its frame at {job.plan.timeline.seconds(index):.2f} s differs from the CPU decoder's"
            f" (by {mean:.1f} levels on average, {patch:.0f} at worst)"
        )
