"""Questions as token ids."""

import math

import numpy as np

from efs_fast.base.errors import ArgumentError, ModelError
from efs_fast.models.checkpoint import Checkpoint


class Tokenizer:
    """A checkpoint's tokenizer. Special tokens such as `[SEP]` in a question are read as plain text."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.stock = checkpoint.load("AutoTokenizer")
        self._backend = self.stock.backend_tokenizer
        # Without its files, transformers makes a tokenizer that knows only the special tokens.
        if self._backend.get_vocab_size() <= len(self.stock.all_special_tokens):
            raise ModelError(f"model {checkpoint.name} has no tokenizer files")
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True

    def shortened(self, text: str, limit: int) -> str:
        """Return `text`, or only its start and its end if it has more than `limit` tokens."""
        if len(text.encode()) <= limit:  # no token is shorter than a byte
            return text
        offsets = self._backend.encode(text, add_special_tokens=False).offsets
        if len(offsets) <= limit:
            return text
        return f"{text[: offsets[limit // 2][0]].rstrip()} {text[offsets[1 - limit // 2][0] :].lstrip()}"

    def pieces(self, text: str, limit: int) -> list[list[int]]:
        """Return the ids of all of `text`, without special tokens, in the fewest even pieces that fit.

        Args:
            text: The question.
            limit: The most tokens in a piece.

        Raises:
            ArgumentError: If the text gives no token at all.
        """
        ids = self._backend.encode(text, add_special_tokens=False).ids
        if not ids:
            raise ArgumentError(f"the question has no characters that the model reads: {text!r}")
        return [piece.tolist() for piece in np.array_split(ids, math.ceil(len(ids) / limit))]
