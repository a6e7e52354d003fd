"""Finds the times that a sentence clearly gives as places in the video, such as "at 1:45".

A wrong span hides the answer, while a missed one only leaves the search to the pictures. So a time counts
only after a word that points to it, and never if it may be a time of day or a length of time.
"""

import math
import re
from collections.abc import Iterator

from efs_fast.base.clock import parse_clock
from efs_fast.question.span import Span

_JUST_SECONDS = 10  # how far "just before" and "just after" reach
_NUMBER_WORDS = {
    **{word: n for n, word in enumerate("one two three four five six seven eight nine ten".split(), 1)},  # noqa: SIM905
    **{"twelve": 12, "fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60},
    **{"ninety": 90, "few": 5, "couple of": 2},
}
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}

_NUMBER = rf"(?:\d{{1,6}}(?:\.\d{{1,3}})?|\b(?:{'|'.join(_NUMBER_WORDS)})\b)"
_UNIT = r"(?:seconds?|secs?|s|minutes?|mins?|hours?|[mh](?=\d{1,2}[ms]))(?![a-z])"
# "90 seconds" or "1 min 30 s", but not "2 seconds per lap" or a decade such as "the 1990s".
_AMOUNT = (
    rf"(?!\d{{4}}s){_NUMBER}[ -]?{_UNIT}(?:(?: and)? ?{_NUMBER} ?{_UNIT}){{0,2}}"
    r"(?! (?:per|each|apart|long|intervals?|past|to \d+ ?(?:[ap]m|o'clock)|before|after)\b)"
)
_OF_DAY = r"(?! ?(?:[ap]\.?m\b|o'clock|uhr\b|utc\b|gmt\b|in the (?:morning|afternoon|evening)|at night))"
_CLOCK = rf"(?<![\d:.])(?:\d{{1,2}}:)?\d{{1,3}}:[0-5]\d(?:\.\d{{1,3}})?(?!:?\d){_OF_DAY}"
_TIME = rf"(?:{_CLOCK}|{_AMOUNT}|(?:minute|second) {_NUMBER})"
_VIDEO = r"(?:the|this|that) (?:video|clip|film|movie|recording|footage|stream|episode|lecture|talk)"
_OF_VIDEO = rf"(?: mark)?(?: (?:in|into|of) {_VIDEO})?"
_NOT_OF_OTHER = rf"(?! of (?!{_VIDEO}))"  # "the last 10 seconds of the race" need not end the video
_AND = r" ?(?:-|\u2013|—|~|to|and|until|till|through|und|bis|et|à|y|a|e|и|до|по|から|到|至|से) ?"
_MARKED = rf"(?:{_CLOCK}|{_TIME}(?= mark\b| into {_VIDEO}))"

# Tried in this order. What one has matched is hidden from the rest.
_PATTERNS = {
    kind: re.compile(pattern, re.IGNORECASE)
    for kind, pattern in {
        "moments": rf"\bat (?P<a>{_CLOCK}) (?:and|or|versus|vs\.?) (?P<b>{_CLOCK}){_OF_VIDEO}",
        "clocks": rf"(?:\b(?:between|from|during|in|at) )?"
        rf"(?P<a>{_CLOCK}){_AND}(?P<b>{_CLOCK}){_OF_VIDEO}",
        "range": rf"\b(?:between|from) (?P<a>{_TIME}|{_NUMBER}){_AND}(?P<b>{_TIME})"
        rf"{_NOT_OF_OTHER}{_OF_VIDEO}",
        "edge": r"(?<!\bat )(?:\b(?:in|during|within|over) )?"
        r"\bthe (?P<word>first|opening|last|final|closing) "
        rf"(?P<a>{_AMOUNT}|minute\b|hour\b){_NOT_OF_OTHER}{_OF_VIDEO}",
        "open": r"\b(?P<just>(?:just|right|immediately|shortly) )?"
        r"(?P<word>before|until|up to|after|from|since) "
        rf"(?:the )?(?P<a>{_MARKED}){_OF_VIDEO}",
        "moment": rf"(?:\bat (?:about |around |roughly )?(?:the )?(?:time ?stamp |time )?|\btime ?stamp:? )"
        rf"(?P<a>{_TIME}){_OF_VIDEO}",
        "marked": r"(?:\b(?:around|near|bei|à|minuto|minute|на) |[@在])(?:the )?"
        rf"(?P<a>{_MARKED}){_OF_VIDEO}",
        "half": rf"(?:\b(?:in|during) )?\bthe (?P<word>first|second|last) half of {_VIDEO}",
        "into": rf"(?P<a>{_TIME}) into {_VIDEO}",
        "heading": rf"^[(\[]?(?P<a>{_CLOCK})(?:[)\],:]| -|[时時に에])",
    }.items()
}

# The time is what something in the picture says, unless that is the question: "does the clock show at".
_SHOWN = re.compile(
    r"\b(?:clocks?|(?:wrist|stop|the |a |his |her )watch|timer|countdown|alarm|scoreboard"
    r"|schedule\w*|timetable|says|said|reads|opens|closes|departs|due)\b(?!.*\b(?:show|read|say|display) $)",
    re.IGNORECASE,
)
_ABOUT_ASKER = re.compile(
    r"\b(?:i|we|my|our)\b(?!.*\b(?:wh\w+|how|show\w*|happen\w*|see|saw|video|clip|screen|frame|scene))",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"\"[^\"]*\"|“[^”]*”|(?<!\w)['\u2018][^'\u2019]*['\u2019](?!\w)")
_ON_SCREEN = re.compile(
    r"\b(?:show[ns]|happen\w*|appears?|seen|see|screen|frame|video|clip)\b", re.IGNORECASE
)
_LATER = re.compile(r"\b(?:later|afterwards?|eventually|again|at the end|end up|ends up)\b", re.IGNORECASE)
_EARLIER = re.compile(r"\b(?:earlier|previously|already|at the (?:start|beginning))\b", re.IGNORECASE)


def find_times(sentence: str, duration: float) -> tuple[list[Span], str]:
    """Return the spans that a sentence points to, and the sentence without the words that give them.

    Args:
        sentence: One sentence, with single spaces.
        duration: The video's length in seconds. A span may reach past it.
    """
    spans = []
    for kind, pattern in _PATTERNS.items():
        for match in reversed(list(_clear_matches(pattern, sentence))):
            start, end = _span(kind, match, duration)
            if start <= end or kind == "moments":
                spans += [Span(start, start), Span(end, end)] if kind == "moments" else [Span(start, end)]
                sentence = f"{sentence[: match.start()]} {sentence[match.end() :]}"
    if spans:
        sentence = re.sub(r" (?=[?.!,])", "", " ".join(sentence.split())).lstrip(",: ")
    return sorted(spans), sentence


def with_reach(spans: list[Span], question: str) -> list[Span]:
    """Widen spans for a question that goes on from them: "The man at 0:30, what does he do later?"."""
    earlier, later = _EARLIER.search(question), _LATER.search(question)
    return [Span(0 if earlier else s.start_seconds, math.inf if later else s.end_seconds) for s in spans]


def asks_what_is_shown(sentence: str) -> bool:
    """Return whether a time in this sentence must be a place in the video, even if the video is shorter."""
    return bool(_ON_SCREEN.search(sentence))


def _clear_matches(pattern: re.Pattern[str], sentence: str) -> Iterator[re.Match[str]]:
    quotes = [range(*quote.span()) for quote in _QUOTED.finditer(sentence)]
    for match in pattern.finditer(sentence):
        clause = re.split(r"[,;]", sentence[: match.start()])[-1]
        is_quoted = any(match.start() in quote for quote in quotes)
        if not (is_quoted or _SHOWN.search(clause) or _ABOUT_ASKER.search(clause)):
            yield match


def _span(kind: str, match: re.Match[str], duration: float) -> tuple[float, float]:
    text, word = (match.groupdict().get(name, "").lower() for name in ("a", "word"))
    if kind == "half":
        return (0, duration / 2) if word == "first" else (duration / 2, duration)
    if "b" in match.groupdict():
        unit = re.search(_UNIT, match["b"].lower())
        if unit and re.fullmatch(_NUMBER, text):  # "from 10 to 20 seconds"
            text = f"{text} {unit[0]}"
        return _seconds(text), _seconds(match["b"].lower())
    seconds = _seconds(text)
    if kind == "edge":
        return (0, seconds) if word in ("first", "opening") else (max(duration - seconds, 0), duration)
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
    units = re.findall(rf"(?<![a-z]){_UNIT}", text) or ["s"]
    return sum(number * _UNIT_SECONDS[unit[0]] for number, unit in zip(numbers, units, strict=True))
