"""Tells a place in the video from a time of day, a length of time or an example, by the words around it."""

import re

from efs_fast.question.parts import QUOTED, is_asking

# After these words a time is a time of day, except in a question such as "What does the clock show at 1:45?".
_CLOCK_OR_SCHEDULE = re.compile(
    r"\b(?:clocks?|(?:wrist|stop|the |a |his |her )watch|timer|countdown|alarm|scoreboard"
    r"|schedule\w*|timetable|says|said|reads|opens|closes|departs|due|wakes?|meeting|appointment"
    r"|(?:train|bus|flight) (?:leave|arrive|depart)s?|on \w+day)\b(?!.*\b(?:show|read|say|display) $)",
    re.IGNORECASE,
)
# "I have to leave at 5:30" is about the person who asks, unless the clause goes on to the video.
_ABOUT_ASKER = re.compile(
    r"\b(?:i|we|my|our)\b(?!.*\b(?:wh\w+|how|show\w*|happen\w*|see|saw|video|clip|screen|frame|scene))",
    re.IGNORECASE,
)
_EXAMPLE_OR_DENIAL = re.compile(
    r"\b(?:e\.g|for example|format|(?:answer|reply|respond) like|such as|cite"
    r"|(?:not|don.t|never) (?:look|use|consider|count|include))\b",
    re.IGNORECASE,
)
# These two must stand straight before the time.
_LEFT_OUT = re.compile(
    r"\b(?:ignor\w+|skip\w*|except(?: for)?|exclud\w+|apart from|other than|besides|outside(?: of)?) $",
    re.IGNORECASE,
)
_LASTING = re.compile(r"\b(?:lasts?|takes?|stays?|waits?|boil|cook|bake|for) $", re.IGNORECASE)
_ELSEWHERE = re.compile(
    r"\b(?:(?:any|some)where else|elsewhere|other (?:time|part|scene)s?)\b", re.IGNORECASE
)
# How a statement that says where to look begins.
_POINTING = re.compile(
    r"(?:(?:please|now|only|just) ){0,2}"
    r"(?:look|go|check|focus|consider|watch|pause|see|jump|at|around|between|from|in|during|after|before|there)\b",
    re.IGNORECASE,
)
_ON_SCREEN = re.compile(
    r"\b(?:show[ns]|happen\w*|appears?|seen|see|screen|frame|video|clip)\b", re.IGNORECASE
)


def may_give_a_place(sentences: list[str]) -> list[bool]:
    """Return for each sentence whether a time in it can say where to look.

    Prompts hold times that do not: subtitles, examples of an answer, or the times of sampled frames.
    """
    if not any(map(is_asking, sentences)):
        return [True] * len(sentences)
    places = []
    for before, sentence, after in zip(["", *sentences], sentences, [*sentences[1:], ""], strict=False):
        is_example = before.endswith(":") and not is_asking(after)
        points = _POINTING.match(sentence) and not is_example
        describes = is_asking(after) and asks_what_is_shown(sentence) and not sentence[0].isdigit()
        places.append(bool(is_asking(sentence) or points or describes))
    return places


def is_a_place(time: re.Match[str]) -> bool:
    """Return whether the rest of its sentence lets a time be a place in the video."""
    sentence, before = time.string, time.string[: time.start()]
    clause = re.split(r"[,;]", before)[-1]
    is_quoted = any(quote.start() < time.start() < quote.end() for quote in QUOTED.finditer(sentence))
    is_verse = time[0][0].isdigit() and re.search(r" [A-Z][a-z]+ $", before)  # "John 3:16-3:18"
    is_left_out = _LEFT_OUT.search(before) and not time[0].lower().startswith("at ")
    is_length = _LASTING.search(before) and not re.search(r"^at |:", time[0], re.IGNORECASE)
    is_of_day = _CLOCK_OR_SCHEDULE.search(clause) or _ABOUT_ASKER.search(clause)
    is_aside = _EXAMPLE_OR_DENIAL.search(before) or _ELSEWHERE.search(sentence)
    return not (is_quoted or is_verse or is_left_out or is_length or is_of_day or is_aside)


def asks_what_is_shown(sentence: str) -> bool:
    """Return whether a time in this sentence must be a place in the video, even if the video is shorter."""
    return bool(_ON_SCREEN.search(sentence))
