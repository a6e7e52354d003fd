"""Takes typed text apart into sentences and answer options. It goes by punctuation and labels."""

import re
from collections.abc import Iterator
from itertools import pairwise
from string import ascii_lowercase, ascii_uppercase

_QUESTION_MARKS = "?\uff1f؟"
_ALPHABETS = (ascii_uppercase, "АБВГДЕ", ascii_lowercase, "абвгде", "0123456789", "123456789", "①②③④⑤⑥")
# "A.", "a)", "(1)", "Option A:", "A - " and the like, where text follows that does not merely list labels.
_LABEL = re.compile(
    r"(?<![^\s,;?\uff1f\u3002\uff1b:\uff1a'\"])(?:Option |Choice )?"
    r"(?:[(\[\uff08](\w)[)\]\uff09]|(\w)(?:[.:](?=\s|[^\W\d]{2})|[)\u3001\uff0e\uff09])|^(\w) -(?= )|([①-⑥]))"
    r"[ \t]*(?=[^\s,/(])(?!or \(?\w\))",
    re.MULTILINE,
)
_BULLETS = re.compile(r"(?:^[ \t]{0,8}[-*•] .*\n?){2,}", re.MULTILINE)
_SENTENCE_END = re.compile(
    r"(?:[!?؟।]|(?<!\b[A-Z])(?<!\b[A-Z][rst])(?<!\bMrs)(?<!\bvs)(?<!\.\w)\.)(?=\s)"  # not "Dr." or "e.g."
    r"|[\u3002\uff01\uff1f\uff1a]|:(?=\s)|\n(?![ \t]*[a-z])"
)
QUOTED = re.compile(
    r"\"[^\"\n]*\"|“[^“”\n]*”|「[^「」\n]*」|(?<!\w)['\u2018](?:[^\n'\u2018\u2019]|['\u2019](?=\w)){1,300}['\u2019]"
)
_EMPHASIS = re.compile(r"\*\*(\S[^*\n]*)\*\*")
_TAG = r"</?[\w|]{1,30}>"
_OUTER_TAG = re.compile(rf"(?:^|(?<=[>.?!])){_TAG}|{_TAG}(?=$|<)", re.MULTILINE)
_ONLY_LABELS = re.compile(r"\w(?:\W+\w)+")  # "1->3->2"


def without_markup(text: str) -> str:
    """Remove Markdown's bold marks, and end a sentence at each tag that stands around one."""
    return _OUTER_TAG.sub("\n\n", _EMPHASIS.sub(r"\1", text))


def split_options(text: str) -> tuple[str, list[str]]:
    """Return the text without its list of answer options, and the options without their labels.

    If the options only put the items of another list in order, those items are returned in their place.
    """
    rest, options = _take_list(text)
    if options and all(_ONLY_LABELS.fullmatch(option.strip("() ")) for option in options):
        without_items, items = _take_list(rest, are_items=True)
        if items:
            return without_items, items
    return rest, options


def _take_list(text: str, are_items: bool = False) -> tuple[str, list[str]]:
    """Return the text without its most likely list of options, and the list's entries."""
    for start, end, entries, is_lettered in _lists(text):
        before, after = split_sentences(text[:start]), split_sentences(text[end:])
        follows_a_question = any(map(is_asking, before))
        # Numbers and bullets also list rules and questions. Options follow their question.
        is_rules = not follows_a_question and (
            any(map(is_asking, after)) or entries[0].rstrip().endswith(".")
        )
        is_inside_a_question = is_asking(entries[-1]) and not follows_a_question
        if not (before or after) or is_inside_a_question:
            continue
        if is_lettered or are_items or not (is_rules or any(map(is_asking, entries))):
            options = [" ".join(entry.split()).rstrip(",;.\u3002") for entry in entries]
            if text[:start].endswith(("['", '["')):  # a list as Python prints it
                start, options = start - 2, [option.rstrip("'\",] .") for option in options]
            return f"{text[:start]}\n\n{text[end:]}", options
    return text, []


def _lists(text: str) -> Iterator[tuple[int, int, list[str], bool]]:
    """Yield each kind of list's start, end, entries, and whether it has letters. Letters come first."""
    labels = list(_LABEL.finditer(text))
    for alphabet in _ALPHABETS:
        if run := _longest_run(labels, alphabet):
            # Nothing marks where the last entry ends, except its line or, in running text, its sentence.
            last = text[run[-1].end() :].partition("\n")[0]
            has_own_line = text[: run[-1].start()].rstrip(" \t").endswith("\n")
            if not has_own_line and (stop := _SENTENCE_END.search(last)):
                last = last[: stop.end()]
            entries = [text[label.end() : after.start()] for label, after in pairwise(run)]
            yield run[0].start(), run[-1].end() + len(last), [*entries, last], alphabet.isalpha()
    if bullets := _BULLETS.search(text):
        yield *bullets.span(), [line.strip()[2:] for line in bullets[0].strip().split("\n")], False


def _longest_run(labels: list[re.Match[str]], alphabet: str) -> list[re.Match[str]]:
    """Return the longest run of two or more labels that count up from the first of an alphabet."""
    runs: list[list[re.Match[str]]] = [[]]
    for label in labels:
        place = alphabet.find("".join(label.groups("")))
        if place == 0:
            runs.append([])
        if place == len(runs[-1]):
            runs[-1].append(label)
    return max((run for run in runs if len(run) > 1), key=len, default=[])


def split_sentences(text: str) -> list[str]:
    """Return the text's sentences, with single spaces. A heading or a label such as "Question:" is one."""
    is_quoted = bytearray(len(text))
    for quote in QUOTED.finditer(text):
        is_quoted[quote.start() : quote.end()] = b"\1" * len(quote[0])
    ends = [end.end() for end in _SENTENCE_END.finditer(text) if not is_quoted[end.start()]]
    sentences = (" ".join(text[start:end].split()) for start, end in pairwise([0, *ends, len(text)]))
    return [sentence for sentence in sentences if has_words(sentence)]


def without_letters(options: list[str]) -> list[str]:
    """Strip labels such as "A." or "(B)", but only if every option starts with its own letter."""
    pairs = zip(ascii_uppercase, options, strict=False)
    matches = [re.fullmatch(rf"\(?{letter}[.):]\s*(.*)", option, re.S) for letter, option in pairs]
    return [match[1] for match in matches if match] if all(matches) else options


def lettered(options: list[str]) -> list[str]:
    """Return each option as a line that begins with its letter."""
    return [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]


def has_words(text: str) -> bool:
    """Return whether a text holds a letter or a digit."""
    return any(map(str.isalnum, text))


def is_asking(sentence: str) -> bool:
    """Return whether a sentence ends in a question mark."""
    return sentence.rstrip(" \n!\"')").endswith(tuple(_QUESTION_MARKS))
