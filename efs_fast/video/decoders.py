"""The decoders' protocol and table, and the hand-over from one that cannot go on to the next."""

from contextlib import closing, suppress
from dataclasses import replace
from importlib import import_module
from typing import Protocol

from efs_fast.base.errors import BackendError, DecoderError, VideoError, first_line
from efs_fast.video.job import Decoded, Job


class Decoder(Protocol):
    def identity(self, device: str) -> str:
        """The library's version. Raises `BackendError` if it cannot run here."""

    def decode(self, job: Job) -> Decoded:
        """Raises for a video that it cannot do. What it has yielded until then is right."""

    def release(self) -> None:
        """Frees what it keeps from one video for the next."""


DECODERS = {
    "cpu": "efs_fast.video.cpu_decoder",
    "nvdec": "efs_fast.video.gpu.nvdec",
    "dali": "efs_fast.video.gpu.dali",
}


def load_decoder(name: str) -> Decoder:
    return import_module(DECODERS[name])


class Decoders:
    """The named decoder, or for `auto` each that can run here, best first."""

    def __init__(self, name: str, device: str) -> None:
        self.identities: dict[str, str] = {}
        if name != "auto":
            try:
                self.identities[name] = load_decoder(name).identity(device)
            except BackendError as error:
                raise BackendError(f"decoder {name} cannot run: {error}") from error
            return
        for option in ["cpu"] if device == "cpu" else ["nvdec", "dali", "cpu"]:
            with suppress(BackendError):
                self.identities[option] = load_decoder(option).identity(device)

    def release(self) -> None:
        for name in self.identities:
            load_decoder(name).release()

    def decode(self, job: Job, used: list[str]) -> Decoded:
        """Adds to `used` each decoder that gives a frame."""
        names, done = list(self.identities), 0
        for name in names:
            if done == len(job.plan.frames):
                return
            rest = replace(job, plan=replace(job.plan, frames=job.plan.frames[done:]))
            try:
                with closing(load_decoder(name).decode(rest)) as decoded:
                    for item in decoded:
                        used += [name] * (name not in used)
                        done += 1
                        yield item
                return
            except Exception as error:  # NVIDIA's libraries raise many types
                if name == "cpu" or isinstance(error, VideoError):
                    raise
                problem = f"decoder {name} cannot decode this video: {first_line(error)}"
                if name == names[-1]:
                    raise DecoderError(f"{problem}; use decoder auto or cpu") from error
                job.warnings.append(f"{problem}; the next decoder took over")
