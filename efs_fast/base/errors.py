"""The errors that a user can cause."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class EfsError(Exception):
    """The base of every error that a user can cause. Its message is complete without a traceback."""


class ArgumentError(EfsError, ValueError):
    """A parameter, question or signal that is out of range."""


class VideoError(EfsError):
    """A video that is missing or cannot be read."""


class ModelError(EfsError):
    """A model that cannot be fetched or loaded."""


class BackendError(EfsError):
    """A device or engine that cannot run here, or that failed its self-check."""


class RefusedError(ModelError):
    """A request that the answering model cannot take, though it may take others."""


class DecoderError(BackendError, VideoError):
    """A video that the named decoder cannot do."""


@contextmanager
def reraise(caught: type[Exception], raised: type[EfsError]) -> Iterator[None]:
    """The engines and kernels cannot import this package, so their errors are translated."""
    try:
        yield
    except caught as error:
        raise raised(str(error)) from error


def require(extra: str, what: str, *modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise BackendError(
            f"{what} needs {', '.join(missing)};"
            f' install the {extra} extra (in a clone of efs-fast: pip install ".[{extra}]")'
        )


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value != "auto" and value not in choices:
        raise ArgumentError(f"{name} must be one of auto, {', '.join(choices)}; got {value!r}")
