"""Multiple choice: the prompt, the right option, and the option that a model's words mean."""

import re
from string import ascii_uppercase

from efs_fast.jobs.manifest import Row
from efs_fast.question.parts import lettered

_ASK_FOR_A_LETTER = "Answer with the letter of the right option, and nothing else."


def choice_prompt(row: Row) -> str:
    """Return a prompt with the row's question, its lettered options, and a request for one letter."""
    return "\n".join([row.question, *lettered(row.options), _ASK_FOR_A_LETTER])


def right_letter(row: Row) -> str:
    """Return the letter of the row's right option.

    Raises:
        ValueError: If the row has fewer than two options, or no answer that names exactly one of them.
    """
    letters = ascii_uppercase[: len(row.options)]
    if len(letters) < 2:
        raise ValueError("it needs at least two options")
    if row.answer is None:
        raise ValueError("it has no answer")
    if isinstance(row.answer, int):
        matches = set(letters[row.answer : row.answer + 1])
    else:
        matches = {letter for letter, text in zip(letters, row.options, strict=True) if text == row.answer}
        matches = matches or _letters_with_text(row.answer, row.options)
        matches |= {_normalised(row.answer).upper()} & set(letters)
    if len(matches) != 1:
        raise ValueError(f"its answer {row.answer!r} must be the letter or the text of exactly one option")
    return matches.pop()


def chosen_letter(reply: str, options: list[str]) -> str | None:
    """Return the letter of the option that a model's reply chooses, or None if it settles on none.

    An explicit letter is looked for first, and then an option's text. Reasoning before `</think>` is
    ignored, and the article in "A cat" is not a choice.
    """
    letter = f"([{ascii_uppercase[: len(options)]}])"
    reply = reply.rpartition("</think>")[2].replace("*", "").strip()
    stands_alone = r"(?!\w| (?!is\b|because\b|since\b|as\b)[a-z])"
    cue = r"(?i:answer|boxed|(?:best|right|correct) (?:option|choice))"
    for pattern in (
        # The last phrase like "the answer is B".
        rf"(?s:.*)\b{cue}(?: is)?\W+{letter}{stands_alone}",
        rf"^\W*(?i:(?:answer\W+)?{letter})\W*$",  # nothing but the letter, in either case
        rf"^\(?{letter}[.):\n]",  # it starts with "B." or "(B)"
        rf"\n\W*{letter}\W*$",  # the letter alone on the last line
    ):
        if found := re.search(pattern, reply):
            return found[1].upper()
    matches = _letters_with_text(reply, options) or set(re.findall(rf"(?:\(|\b[Oo]ption ){letter}\b", reply))
    if not matches:
        # Look for an option's text in the reply. Short ones, such as "4" or "no", turn up in refusals too.
        pairs = zip(ascii_uppercase, map(_normalised, options), strict=False)
        matches = {name for name, text in pairs if len(text) > 2 and f" {text} " in f" {_normalised(reply)} "}
    return matches.pop() if len(matches) == 1 else None


def _letters_with_text(text: str, options: list[str]) -> set[str]:
    return {
        ascii_uppercase[n] for n, option in enumerate(options) if _normalised(option) == _normalised(text)
    }


def _normalised(text: str) -> str:
    """Return the text's words in lower case, without punctuation."""
    return " ".join(re.findall(r"\w+", text.casefold()))
