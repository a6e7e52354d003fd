"""The vision-language model that answers from a selection."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from efs_fast.results.selection import Selection


class Answerer(Protocol):
    def answer(self, prompt: str, selection: "Selection | None" = None) -> str:
        """Without a selection, from the text alone."""
