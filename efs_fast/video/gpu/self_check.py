"""Checks some of a GPU decoder's frames against the CPU decoder's, on every video."""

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
    """Yield the items of `decoded`, holding them back until all of `frames` have matched the CPU decoder's.

    Args:
        job: The job that is being decoded.
        decoded: The GPU decoder's output.
        frames: The indices of the frames to compare.

    Raises:
        BackendError: If one of those frames differs, or the CPU decoder cannot decode it.
    """
    frames = sorted(set(frames))
    cpu_job = replace(job, plan=replace(job.plan, frames=frames), warnings=[], damage=Damage())
    held = []
    with closing(decoded):
        with Prefetch(cpu_decoder.decode(cpu_job), len(frames)) as expected:
            for index, pictures in decoded:
                held.append((index, pictures))
                if index in frames:
                    cpu_index, cpu_pictures = next(expected, (None, []))
                    if cpu_index != index:
                        raise BackendError("it is damaged")
                    for gpu_picture, cpu_picture in zip(pictures, cpu_pictures, strict=True):
                        _compare(torch.as_tensor(gpu_picture).cpu(), torch.as_tensor(cpu_picture), job, index)
                if index == frames[-1]:
                    break
        while held:
            yield held.pop(0)
        yield from decoded


def _compare(gpu_picture: torch.Tensor, cpu_picture: torch.Tensor, job: Job, index: int) -> None:
    error = (gpu_picture.float() - cpu_picture).abs().permute(2, 0, 1)
    mean, patch = error.mean(), avg_pool2d(error, 8, ceil_mode=True).max()
    if mean > MAX_MEAN_ERROR or patch > MAX_PATCH_ERROR:
        raise BackendError(
            f"its frame at {job.plan.timeline.seconds(index):.2f} s differs from the CPU decoder's"
            f" (by {mean:.1f} levels on average, {patch:.0f} at worst)"
        )
