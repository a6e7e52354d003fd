"""The decoders' protocol and table."""

from collections.abc import Callable, Generator
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, TypeVar

from efs_fast.errors import check_choice

if TYPE_CHECKING:
    from efs_fast.timing import Stopwatch
    from efs_fast.video.picture import Pixels
    from efs_fast.video.plan import Plan

T = TypeVar("T")


class Decoder(Protocol):
    def decode(
        self, plan: "Plan", finish: "Callable[[Pixels], T]", busy: "Stopwatch", warnings: list[str]
    ) -> Generator[tuple[int, T], None, None]:
        """Yields each wanted frame's index and `finish(pixels)`, in order.

        `finish` runs in the decoder's threads, so that only its result waits in queues. A frame that
        cannot be decoded is left out and named in `warnings`.
        """


DECODERS = {"cpu": "efs_fast.video.cpu_decoder"}


def choose_decoder(name: str) -> str:
    check_choice("decoder", name, DECODERS)
    return "cpu" if name == "auto" else name


def load_decoder(name: str) -> Decoder:
    return import_module(DECODERS[name])
