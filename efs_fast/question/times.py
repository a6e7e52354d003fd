"""Finds the times that a sentence clearly gives as places in the video, such as "at 1:45".

A wrong span hides the answer, while a missed one only leaves the search to the pictures. So a time counts
only after a word that points to it, and only if `time_cues` finds no other meaning for it.
"""

import math
import re

from efs_fast.base.clock import parse_clock
from efs_fast.question.span import Span
from efs_fast.question.time_cues import is_a_place
from efs_kernels.plus import Aim

_JUST_SECONDS = 10  # how far "just before" and "just after" reach
_AIM_SECONDS = 20  # how far "at 0:30, what happens next?" reaches
_END_SHARE = 0.2  # of the video, for "at the end of the video"
_LONGEST_SENTENCE, _MOST_TIMES = 500, 4  # more is a listing, such as subtitles; these also bound the work
_NUMBER_WORDS = {
    **{word: n for n, word in enumerate("one two three four five six seven eight nine ten".split(), 1)},  # noqa: SIM905
    **{"twelve": 12, "fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60},
    **{"ninety": 90, "few": 5, "couple of": 2},
}
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}

_NUMBER = rf"(?:\d{{1,6}}(?:\.\d{{1,3}})?|\b(?:{'|'.join(_NUMBER_WORDS)})\b)"
_UNIT = r"(?:seconds?|secs?|s|minutes?|mins?|hours?|[mh](?=\d{1,2}[ms])|(?<=h\d)m|(?<=h\d\d)m)(?![a-z])"
# "90 seconds" or "1 min 30 s", but not "2 seconds per lap" or a decade such as "the 1990s".
_AMOUNT = (
    rf"(?!\d{{4}}s){_NUMBER}[ -]?{_UNIT}(?:(?: and)? ?{_NUMBER} ?{_UNIT}){{0,2}}"
    r"(?! (?:per|each|apart|long|intervals?|past|to \d+ ?(?:[ap]m|o'clock)|before|after|and a half)\b)"
    r"(?!, ?\d)"
)
_OF_DAY_OR_RATIO = (
    r"(?! ?(?:[ap]\.?m|o'clock|uhr|utc|gmt"
    r"|in the (?:morning|afternoon|evening)|at night|scale|ratio|odds|pace)\b)"
)
_CLOCK = rf"(?<![\d:.])(?:\d{{1,2}}:[0-5]\d|\d{{1,3}}):[0-5]\d(?:\.\d{{1,3}})?(?!:?\d){_OF_DAY_OR_RATIO}"
_TIME = rf"(?:{_CLOCK}|{_AMOUNT}|(?:minute|second) {_NUMBER})"
_VIDEO = r"(?:the|this|that) (?:video|clip|film|movie|recording|footage|stream|episode|lecture|talk)"
_OF_VIDEO = rf"(?: mark)?(?: (?:in|into|of) {_VIDEO})?"
# "The last 10 seconds of the race", or "that she is there", need not end the video.
_NOT_OF_OTHER = rf"(?! of (?!{_VIDEO})| (?:it|he|she|they|that|when)\b)"
_AND = r" ?(?:-|\u2013|—|~|to|and|until|till|through|und|bis|et|à|y|a|e|и|до|по|から|到|至|से) ?"
_MARKED = rf"(?:{_CLOCK}|{_TIME}(?= mark\b| into {_VIDEO}))"

# Tried in this order. What one has matched is hidden from the rest.
_PATTERNS = {
    kind: re.compile(pattern, re.IGNORECASE)
    for kind, pattern in {
        "moments": rf"(?:\bat |(?<=compare )){_CLOCK}(?:, {_CLOCK}){{0,5}}"
        rf",? (?:and|or|versus|vs\.?|with) {_CLOCK}{_OF_VIDEO}",
        "bounds": rf"\bafter (?P<a>{_CLOCK}),? (?:and|but) before (?P<b>{_CLOCK})",
        "offset": rf"(?P<a>{_NUMBER} ?{_UNIT}) (?P<word>before|after) "
        rf"(?P<b>{_CLOCK}|the end(?= of {_VIDEO}|\W*$)){_OF_VIDEO}",
        "clocks": rf"(?:\b(?:between|from|during|in|at) )?"
        rf"(?P<a>{_CLOCK}){_AND}(?P<b>{_CLOCK}){_OF_VIDEO}",
        "range": rf"\b(?:between|from) (?P<a>{_TIME}|{_NUMBER}){_AND}(?P<b>{_TIME})"
        rf"{_NOT_OF_OTHER}{_OF_VIDEO}",
        "edge": r"(?<!\bat )(?:\b(?:in|during|within|over|(?P<side>after|before)) )?"
        r"\bthe (?P<word>first|opening|last|final|closing) "
        rf"(?P<a>{_AMOUNT}|(?:minute|hour)\b(?! and a half)){_NOT_OF_OTHER}{_OF_VIDEO}",
        "open": r"\b(?P<just>(?:just|right|immediately|shortly) )?"
        r"(?P<word>before|until|up to|after|from|since) "
        rf"(?:the )?(?P<a>{_MARKED}){_OF_VIDEO}",
        "moment": rf"(?:\bat (?:about |around |roughly )?(?:the )?(?:time ?stamp |time )?|\btime ?stamp:? )"
        rf"(?P<a>{_TIME}){_OF_VIDEO}",
        "marked": r"(?:\b(?:around|near|bei|à|minuto|minute|на) |[@在])(?:the )?"
        rf"(?P<a>{_MARKED}){_OF_VIDEO}",
        "half": rf"(?:\b(?:in|during) )?\bthe (?P<word>first|second|last) half of {_VIDEO}",
        "into": rf"(?P<a>{_TIME}) (?:into {_VIDEO}|in(?=[?,]|$))",
        "end": r"(?:(?<=happens )|(?<=shown )|(?<=appears ))at the (?:very )?(?P<word>start|beginning|end)"
        rf" of {_VIDEO}(?=\W*$)",
        "heading": rf"^[(\[]?(?P<a>{_CLOCK})(?:[)\],:]| -| (?=wh|how)|[时時に에]|(?=[\u4e00-\u9fff]))",
    }.items()
}

_LATER = re.compile(r"\b(?:later|afterwards?|eventually|again|at the end|end up|ends up)\b", re.IGNORECASE)
_EARLIER = re.compile(r"\b(?:earlier|previously|already|at the (?:start|beginning))\b", re.IGNORECASE)


def find_times(sentence: str, duration: float) -> tuple[list[Span], str]:
    """Return the spans that a sentence points to, and the sentence without the words that give them.

    Args:
        sentence: One sentence, with single spaces.
        duration: The video's length in seconds. A span may reach past it.
    """
    if len(sentence) > _LONGEST_SENTENCE:
        return [], sentence
    spans = []
    for kind, pattern in _PATTERNS.items():
        matches = list(pattern.finditer(sentence))
        for match in filter(is_a_place, reversed(matches)) if len(matches) <= _MOST_TIMES else []:
            if kind == "moments":
                found = [(parse_clock(time),) * 2 for time in re.findall(_CLOCK, match[0])]
            else:
                found = [_span(kind, match, duration)]
            if all(start <= end for start, end in found):
                spans += [Span(*span) for span in found]
                sentence = f"{sentence[: match.start()]} {sentence[match.end() :]}"
    if spans:
        sentence = re.sub(r" (?=[?.!,])", "", " ".join(sentence.split())).lstrip(",: ")
    return sorted(spans), sentence


def with_reach(spans: list[Span], question: str, aim: Aim | None) -> list[Span]:
    """Widen spans for a question that goes on from them: "The man at 0:30, what does he do later?"."""
    back = math.inf if _EARLIER.search(question) else _AIM_SECONDS * (aim == "before")
    forth = math.inf if _LATER.search(question) else _AIM_SECONDS * (aim == "after")
    return [Span(max(span.start_seconds - back, 0), span.end_seconds + forth) for span in spans]


def _span(kind: str, match: re.Match[str], duration: float) -> tuple[float, float]:
    text, word = (match.groupdict().get(name, "").lower() for name in ("a", "word"))
    if kind == "half":
        return (0, duration / 2) if word == "first" else (duration / 2, duration)
    if kind == "end":
        return ((1 - _END_SHARE) * duration, duration) if word == "end" else (0, _END_SHARE * duration)
    if kind == "offset":
        origin = parse_clock(match["b"]) if ":" in match["b"] else duration
        moment = max(origin + _seconds(text) * (1 if word == "after" else -1), 0)
        return moment, moment
    if "b" in match.groupdict():
        unit = re.search(_UNIT, match["b"].lower())
        if unit and re.fullmatch(_NUMBER, text):  # "from 10 to 20 seconds"
            text = f"{text} {unit[0]}"
        return _seconds(text), _seconds(match["b"].lower())
    seconds = _seconds(text)
    if kind == "edge":
        start, end = (0, seconds) if word in ("first", "opening") else (max(duration - seconds, 0), duration)
        sides = {"before": (0, start), "after": (end, duration)}
        return sides.get((match["side"] or "").lower(), (start, end))
    if kind == "open":
        reach = _JUST_SECONDS if match["just"] else math.inf
        return (
            (seconds, seconds + reach)
            if word in ("after", "from", "since")
            else (max(seconds - reach, 0), seconds)
        )
    return seconds, seconds


def _seconds(text: str) -> float:
    """Convert a clock time, an amount such as "1 min 30 s", "minute 5", or a unit or number alone."""
    if ":" in text:
        return parse_clock(text)
    numbers = [_NUMBER_WORDS.get(number) or float(number) for number in re.findall(_NUMBER, text)] or [1]
    units = re.findall(r"(?<![a-z])(?:sec|min|hour|[smh](?![a-z]))", text) or ["s"]
    return sum(number * _UNIT_SECONDS[unit[0]] for number, unit in zip(numbers, units, strict=True))
