"""The flags that commands share."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from efs_engines import ENGINES, PRECISIONS
from efs_fast.base.errors import ArgumentError
from efs_fast.base.folders import cache_root
from efs_fast.base.trace import span
from efs_fast.config import CACHE_GB, PRESETS, check_flags, choose_models
from efs_fast.methods.recipe import ANCHORS, METHODS, PARTITIONS
from efs_fast.video.decoders import DECODERS
from efs_kernels import KERNELS, Params

if TYPE_CHECKING:
    from efs_fast.selector import Selector
    from efs_fast.uniform import UniformSelector

_MODELS, _CACHE = "Models and back ends", "Cache"

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
K = Annotated[int, Option("-k", "--k", help="How many frames to pick.")]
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
    structure_model: Annotated[str | None, _model("DINOv2 or CLIP")] = None
    relevance_model: Annotated[str | None, _model("BLIP2-ITM, SigLIP2 or CLIP")] = None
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

    @property
    def models(self) -> tuple[object, ...]:
        """What decides a job's results. The other flags only round, so it may go on on another machine."""
        self.check()
        pair = choose_models(self.preset, self.structure_model, self.relevance_model, "cpu")
        return *pair, self.precision == "int8"

    def check(self) -> None:
        """Needs no torch."""
        check_flags(self.preset, self.decoder, self.engine, self.kernels, self.precision)

    def check_named(self) -> None:
        self.check()
        if self.preset == "auto" and None in (self.structure_model, self.relevance_model):
            raise ArgumentError(
                "give --preset paper or --preset lite, or both models: auto changes them with the hardware"
            )

    def selector(self, quiet: bool, **options: Any) -> "Selector":
        self.check()
        from huggingface_hub.utils import disable_progress_bars

        with span("importing torch"):
            from efs_fast.selector import Selector

        if quiet:
            disable_progress_bars()
        return Selector(**vars(self), **options, progress=not quiet)

    def selector_for(
        self, methods: Iterable[str], quiet: bool, **options: Any
    ) -> "Selector | UniformSelector":
        from efs_fast.uniform import UniformSelector

        self.check()
        if set(methods) == {"uniform"}:
            return UniformSelector(cache_root(self.cache_dir))
        return self.selector(quiet, **options)


def ablation(text: str, **more: Any) -> Any:
    return Option(help=text, rich_help_panel="Baselines and ablations", **more)


def _method(text: str) -> Any:
    return Option(help=text, rich_help_panel="Method")


@dataclass(frozen=True)
class Tuning:
    """The keyword arguments of `VideoIndex.select`, as flags."""

    events: Annotated[int, _method("The most events to cut the video into (M).")] = Params.events
    alpha: Annotated[float, _method("Spread of the similarity thresholds, in deviations.")] = Params.alpha
    delta: Annotated[float, _method("Step by which the threshold relaxes.")] = Params.delta
    window: Annotated[int, _method("Width of the similarity window, odd (l).")] = Params.window
    method: Annotated[str, ablation(f"{', '.join(METHODS)}.", metavar="NAME")] = "efs"
    partition: Annotated[str, ablation(f"{', '.join(PARTITIONS)}.", metavar="NAME")] = "minima"
    anchor: Annotated[str, ablation(f"{', '.join(ANCHORS)}.", metavar="NAME")] = "relevance"
    threshold: Annotated[float | None, ablation("Refine at this fixed threshold, not adaptively.")] = None
    seed: Annotated[int, ablation("For the random and clustered steps.")] = 0


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer a flag for each field of a parameter that is a dataclass, after the command's own."""
    declared = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in declared if is_dataclass(p.annotation)}

    @wraps(command)
    def run(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field.name: arguments.pop(field.name) for field in fields(group)})
        command(**arguments)

    parameters = [p for p in declared if p.name not in groups]
    parameters += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
