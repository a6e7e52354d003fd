"""Finds what a text asks by trying its sentences on the video, and scores that.

Instructions and greetings name nothing that can be seen, so their scores rise and fall like those of any
vague sentence. What is left after taking that away is a sentence's own match. This needs no list of
prompts, and works in every language that the relevance model knows.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from efs_fast.question.parts import is_asking
from efs_kernels.contract import Floats

VAGUE_SENTENCES = (
    "What happens in this video?",
    "Describe the main scenes of the whole clip in order.",
    "Thank you, please answer the question.",
)

_MOST_SENTENCES = 12
# Specificities, set on the tuning half of docs/quality.md. Instructions seldom reach the second.
_VAGUE, _DESCRIBING, _SPECIFIC = 1.7, 2.1, 2.8
_NEARLY_AS_SPECIFIC = 0.8
_OPTION_WEIGHT = 0.25
# By the question's specificity: how high an option alone can raise a frame, as a share of the peak.
_OPTION_LEVELS = {1.4: 1.5, 2.2: 0.95, 2.6: 0.9, 3.2: 0}


class Background:
    """What vague sentences score on some frames, as the yardstick for other texts.

    Args:
        vague_scores: The frames' scores for each of `VAGUE_SENTENCES`.

    Attributes:
        deviation: The standard deviation of those scores.
    """

    def __init__(self, vague_scores: list[Floats]) -> None:
        vague = np.stack(vague_scores, axis=1).astype(float)
        self._vague, self.deviation = vague - vague.mean(axis=0), float(vague.std(axis=0).mean())
        self._highest = vague.max(axis=1)
        self._fit = np.linalg.pinv(self._vague)

    def own_match(self, scores: Floats) -> Floats:
        """Return the part of a text's scores that the vague sentences do not explain, less its median."""
        rest = scores - self._vague @ (self._fit @ (scores - scores.mean()))
        return np.asarray(rest - np.median(rest))

    def specificity(self, scores: Floats) -> float:
        """Return how far a text singles some frame out, in deviations of the vague sentences' scores.

        It is a weighted mean of the peak of its own match, and of its largest lead over those sentences.
        """
        peak, lead = self.own_match(scores).max(), (scores - self._highest).max()
        return float((2 * peak + lead) / 3 / self.deviation) if self.deviation else 0.0


def telling_sentences(sentences: list[str], specificity: Callable[[str], float]) -> list[str]:
    """Return the sentences that say what to look for, in their order.

    These are the most specific of the sentences with a question mark, or of all if none has one. A
    statement joins them only if it singles frames out better, as a description before a question does.
    """
    found = {sentence: specificity(sentence) for sentence in _worth_trying(sentences)}
    asking = [sentence for sentence in found if is_asking(sentence)] or list(found)
    best = max(found[sentence] for sentence in asking)
    kept = {sentence for sentence in found if found[sentence] > max(best, _SPECIFIC)}
    # "There is a dog. What is it doing?" names its subject just before it asks.
    just_before = [first for first, second in pairwise(sentences) if found.get(second) == best]
    kept |= {sentence for sentence in just_before if found.get(sentence, 0) > max(best, _DESCRIBING)}
    if best > _VAGUE or not kept:
        least = min(best, max(_NEARLY_AS_SPECIFIC * best, _SPECIFIC))
        kept |= {sentence for sentence in asking if found[sentence] >= least}
    return [sentence for sentence in dict.fromkeys(sentences) if sentence in kept]


def _worth_trying(sentences: list[str]) -> list[str]:
    """Return a bounded number of sentences: the nearest to a question mark or to an end of the text."""
    places = np.arange(len(sentences))
    distance = np.minimum(places, places[::-1]) + 1.5
    for place in np.flatnonzero(list(map(is_asking, sentences))):
        distance = np.minimum(distance, np.abs(places - place))
    return [sentences[place] for place in np.lexsort([-places, distance])[:_MOST_SENTENCES]]


def option_bonus(question_scores: Floats, option_scores: list[Floats], background: Background) -> Floats:
    """Return what each frame gains from the answer option that it matches best.

    Wrong options often name other scenes. So for a specific question, a frame gains only as far as it
    matches the question too. For a vague one, each option's best frames rise by themselves.
    """
    matches = np.stack([background.own_match(scores).clip(0) for scores in option_scores])
    excess = (question_scores - np.median(question_scores)).clip(0)
    if not (excess.any() and matches.any()):
        return np.asarray(matches.max(axis=0))
    together = excess + _OPTION_WEIGHT * matches.max(axis=0) * (excess / excess.max()) ** 2
    specificity = background.specificity(question_scores)
    level = np.interp(specificity, list(_OPTION_LEVELS), list(_OPTION_LEVELS.values()))
    # All options peak at the same height, except those that are vague themselves.
    heights = np.maximum(matches.max(axis=1, keepdims=True), _SPECIFIC * background.deviation or 1)
    alone = level * together.max() * (matches / heights).max(axis=0)
    return np.asarray(np.maximum(alone, together) - excess)
