"""The flags of the answering model, which `efs ask` and `efs eval` share."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from efs_fast.answering import Answerer
from efs_fast.base.errors import ArgumentError, require

Model = Annotated[
    str, Option(metavar="NAME", help="The answering model: a Hub name, a folder, or its name at --base-url.")
]


def _flag(text: str, **more: Any) -> Any:
    return Option(help=text, rich_help_panel="Answering model", **more)


@dataclass(frozen=True)
class Answering:
    """How the answering model is reached, and how much it is given."""

    base_url: Annotated[
        str | None, _flag("An OpenAI-compatible server, which is sent the frames.", metavar="URL")
    ] = None
    max_tokens: Annotated[int, _flag("The longest answer.", min=1)] = 128
    max_side: Annotated[int, _flag("Frames are shrunk to fit this many pixels.", min=28)] = 768

    def check(self) -> None:
        """Refuse a bad address or a missing library, before any model is loaded."""
        if self.base_url is None:
            require("vlm", "a local answering model", "torchvision")
        elif not self.base_url.startswith(("http://", "https://")):
            raise ArgumentError("--base-url must begin with http:// or https://")
        else:
            require("vlm", "--base-url", "openai")

    def load(self, model: str, device: str) -> Answerer:
        """Load the named model onto `device`, or connect to it at `--base-url`."""
        if self.base_url is None:
            from efs_fast.answering.local import LocalModel

            return LocalModel(model, device, self.max_tokens, self.max_side)
        from efs_fast.answering.remote import RemoteModel

        return RemoteModel(model, self.base_url, self.max_tokens, self.max_side)
