"""Takes typed text apart into sentences and answer options. It goes by punctuation, and knows no words."""

import re
from itertools import pairwise
from string import ascii_lowercase, ascii_uppercase

_QUESTION_MARKS = "?\uff1f؟"
_LABELS = (ascii_uppercase, ascii_lowercase, "123456789", "АБВГДЕ", "абвгде")
# "A.", "a)", "(1)", "[A]" and the like, where text follows that does not merely list more labels.
_LABEL = re.compile(
    r"(?<![^\s,;?\uff1f\u3002\uff1b:\uff1a])"
    r"(?:[(\[\uff08](\w)[)\]\uff09]|(\w)(?:[.:](?=\s|[^\W\d]{2})|[)\u3001\uff0e\uff09]))"
    r"[ \t]*(?=[^\s,/])(?!or \(?\w\))"
)
_BULLETS = re.compile(r"(?:^[ \t]*[-*•] .*\n?){2,}", re.MULTILINE)
_SENTENCE_END = re.compile(
    r"(?:[!?؟।]|(?<!\b[A-Z])(?<!\b[A-Z][rst])(?<!\bMrs)(?<!\bvs)(?<!\.\w)\.)(?=\s)"  # not "Dr." or "e.g."
    r"|[\u3002\uff01\uff1f\uff1a]|:(?=\s)|\n(?![ \t]*[a-z])"
)
_QUOTED = re.compile(r"\"[^\"\n]*\"|“[^”\n]*”|「[^」\n]*」|(?<!\w)['\u2018][^\n]{1,300}?['\u2019](?!\w)")


def split_options(text: str) -> tuple[str, list[str]]:
    """Return the text without its list of answer options, and the options without their labels."""
    if labels := _longest_run(list(_LABEL.finditer(text))):
        options = [text[label.end() : after.start()] for label, after in pairwise(labels)]
        # Nothing marks where the last option ends, except the end of its line or sentence.
        last = re.match(r".*?(?:[.!?](?=\s)|\u3002|$)", text[labels[-1].end() :], re.MULTILINE)
        assert last is not None
        start, end = labels[0].start(), labels[-1].end() + last.end()
        options.append(last[0])
    elif bullets := _BULLETS.search(text):
        start, end = bullets.span()
        options = [line.strip()[2:] for line in bullets[0].strip().split("\n")]
    else:
        return text, []
    rest = f"{text[:start]}\n\n{text[end:]}"
    is_lettered = labels and (labels[0][1] or labels[0][2]).isalpha()
    lists_questions = not is_lettered and any(map(is_asking, options))
    if lists_questions or not split_sentences(rest):
        return text, []
    return rest, [" ".join(option.split()).rstrip(",;.\u3002") for option in options]


def _longest_run(labels: list[re.Match[str]]) -> list[re.Match[str]]:
    """Return the longest run of two or more labels that count up from the first of an alphabet."""
    runs: list[list[re.Match[str]]] = []
    for alphabet in _LABELS:
        run: list[re.Match[str]] = []
        for label in labels:
            place = alphabet.find(label[1] or label[2])
            if place == 0:
                runs.append(run := [])
            if place == len(run):
                run.append(label)
    return max((run for run in runs if len(run) > 1), key=len, default=[])


def split_sentences(text: str) -> list[str]:
    """Return the text's sentences, with single spaces. A heading or a label such as "Question:" is one."""
    is_quoted = bytearray(len(text))
    for quote in _QUOTED.finditer(text):
        is_quoted[quote.start() : quote.end()] = b"\1" * len(quote[0])
    ends = [end.end() for end in _SENTENCE_END.finditer(text) if not is_quoted[end.start()]]
    sentences = (" ".join(text[start:end].split()) for start, end in pairwise([0, *ends, len(text)]))
    return [sentence for sentence in sentences if any(map(str.isalnum, sentence))]


def without_letters(options: list[str]) -> list[str]:
    """Strip labels such as "A." or "(B)", but only if every option starts with its own letter."""
    pairs = zip(ascii_uppercase, options, strict=False)
    matches = [re.fullmatch(rf"\(?{letter}[.):]\s*(.*)", option, re.S) for letter, option in pairs]
    return [match[1] for match in matches if match] if all(matches) else options


def lettered(options: list[str]) -> list[str]:
    """Return each option as a line that begins with its letter."""
    return [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]


def is_asking(sentence: str) -> bool:
    """Return whether a sentence ends in a question mark."""
    return sentence.rstrip(" \n!\"')").endswith(tuple(_QUESTION_MARKS))
