"""Scores frames against one question, with a bound on the work."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from efs_fast.question.query import Query, Reading
from efs_fast.question.specificity import VAGUE_SENTENCES, Background, option_bonus
from efs_kernels.contract import Floats, host_array

_MOST_TOKENS, _MOST_TOKENS_OF_A_PART = 500, 60
_TOO_LONG = f"only the first and last {_MOST_TOKENS // 2} tokens of the question were scored"


class Scorer:
    """Finds a question's query on some frames, and their scores for it.

    A bare question takes one pass of the relevance model, and the vague sentences three more if they are
    needed and not remembered. No text takes more than about fifty.

    Args:
        reading: The question.
        score: Returns the frames' scores for one text, as a tensor.
        shortened: Cuts a text down to a number of tokens.
        remembered: Takes a text and a function that scores it. It calls that only if an earlier question
            about the same frames did not have the text among its parts.

    Attributes:
        query: What was looked for.
        scores: The frames' scores for it.
        warnings: Says so if part of the question was too long to score.
    """

    def __init__(
        self,
        reading: Reading,
        score: Callable[[str], Any],
        shortened: Callable[[str, int], str],
        remembered: Callable[[str, Callable[[], Floats]], Floats],
    ) -> None:
        self._score, self._shortened, self._remembered = cache(score), shortened, remembered
        self._known_background: Background | None = None
        whole = reading.query(lambda sentence: self._background.specificity(self._score_part(sentence)))
        self.query: Query = replace(whole, text=shortened(whole.text, _MOST_TOKENS))
        self.warnings = [] if self.query == whole else [_TOO_LONG]
        self.scores = self._score(self.query.text)
        if whole.options:
            options = list(map(self._score_part, whole.options))
            bonus = option_bonus(host_array(self.scores), options, self._background)
            self.scores = self.scores + self.scores.new_tensor(bonus)

    def specificity(self) -> float:
        """Return how well the query singles frames out."""
        return self._background.specificity(host_array(self.scores))

    @property
    def _background(self) -> Background:
        # Not a `cached_property`: in Python 3.11, its lock would make all questions wait for each other.
        if self._known_background is None:
            self._known_background = Background(list(map(self._score_part, VAGUE_SENTENCES)))
        return self._known_background

    def _score_part(self, text: str) -> Floats:
        text = self._shortened(text, _MOST_TOKENS_OF_A_PART)
        return self._remembered(text, lambda: host_array(self._score(text)))
