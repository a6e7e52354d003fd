"""The flags that commands share."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from efs_engines import ENGINES, PRECISIONS
from efs_fast.config import CACHE_GB, PRESETS, check_flags
from efs_fast.trace import span
from efs_fast.video.decoders import DECODERS
from efs_kernels import KERNELS

if TYPE_CHECKING:
    from efs_fast.selector import Selector

_MODELS, _CACHE = "Models and back ends", "Cache"

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Fps = Annotated[float, Option(help="Candidate frames per second of video.")]
CacheDir = Annotated[
    Path | None,
    Option(metavar="DIR", help="For indexes and engines. Overrides EFS_CACHE_DIR.", rich_help_panel=_CACHE),
]
CacheGb = Annotated[float, Option(help="Limit on all indexes together, in GB.", rich_help_panel=_CACHE)]


def _one_of(choices: Iterable[str], note: str = "") -> Any:
    return Option(help=f"auto, {', '.join(choices)}. {note}".strip(), metavar="NAME", rich_help_panel=_MODELS)


def _model(role: str) -> Any:
    text = f"Hub name or folder of a {role} model, in place of the preset's."
    return Option(help=text, metavar="MODEL", rich_help_panel=_MODELS)


@dataclass(frozen=True)
class Backend:
    """`Selector`'s arguments, as flags."""

    preset: Annotated[str, _one_of(PRESETS, "Auto is paper on a GPU and lite on a CPU.")] = "auto"
    structure_model: Annotated[str | None, _model("DINOv2")] = None
    relevance_model: Annotated[str | None, _model("BLIP2-ITM or SigLIP2")] = None
    device: Annotated[str, _one_of(["cpu", "cuda", "cuda:N"])] = "auto"
    decoder: Annotated[str, _one_of(DECODERS)] = "auto"
    engine: Annotated[str, _one_of(ENGINES)] = "auto"
    kernels: Annotated[str, _one_of(KERNELS)] = "auto"
    precision: Annotated[str, _one_of(PRECISIONS, "Auto is fp16 on a GPU and fp32 on a CPU.")] = "auto"
    batch_size: Annotated[
        int | None,
        Option(help="Frames per model call: 64 on a GPU, from 8 on a CPU.", rich_help_panel=_MODELS),
    ] = None
    cache_dir: CacheDir = None
    cache_gb: CacheGb = CACHE_GB

    def selector(self, quiet: bool, cache: bool = True) -> "Selector":
        check_flags(self.preset, self.decoder, self.engine, self.kernels, self.precision)  # before torch
        from huggingface_hub.utils import disable_progress_bars

        with span("importing torch"):
            from efs_fast.selector import Selector

        if quiet:
            disable_progress_bars()
        return Selector(**vars(self), cache=cache, progress=not quiet)


def with_backend(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer one flag for each field of `Backend`, in place of the command's `backend` parameter."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        backend = Backend(**{field.name: arguments.pop(field.name) for field in fields(Backend)})
        command(backend=backend, **arguments)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "backend"]
    parameters = [*own, *inspect.signature(Backend).parameters.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
