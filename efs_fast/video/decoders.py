"""The decoders' protocol and table."""

from importlib import import_module
from typing import Protocol

from efs_fast.errors import check_choice
from efs_fast.video.job import Decoded, Job


class Decoder(Protocol):
    def decode(self, job: Job) -> Decoded: ...


DECODERS = {"cpu": "efs_fast.video.cpu_decoder"}


def choose_decoder(name: str) -> str:
    check_choice("decoder", name, DECODERS)
    return "cpu" if name == "auto" else name


def load_decoder(name: str) -> Decoder:
    return import_module(DECODERS[name])
