"""Multiple choice: the prompt, the right option, and the option that a model's words mean."""

import re
from string import ascii_uppercase

from efs_fast.jobs.manifest import Row

_ASK_FOR_A_LETTER = "Answer with the letter of the right option, and nothing else."


def choice_prompt(row: Row) -> str:
    lines = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, row.options, strict=False)]
    return "\n".join([row.question, *lines, _ASK_FOR_A_LETTER])


def right_letter(row: Row) -> str:
    """Raises `ValueError` where the row does not settle it."""
    letters = ascii_uppercase[: len(row.options)]
    if len(letters) < 2:
        raise ValueError("it needs at least two options")
    if row.answer is None:
        raise ValueError("it has no answer")
    if isinstance(row.answer, int):
        meant = set(letters[row.answer : row.answer + 1])
    else:
        meant = {letter for letter, text in zip(letters, row.options, strict=True) if text == row.answer}
        meant = meant or _by_text(row.answer, row.options)
        meant |= {_plain(row.answer).upper()} & set(letters)
    if len(meant) != 1:
        raise ValueError(f"its answer {row.answer!r} must be the letter or the text of exactly one option")
    return meant.pop()


def chosen_letter(reply: str, options: list[str]) -> str | None:
    """None if the reply settles on no option. The article in "A cat" is not a choice."""
    letter = f"([{ascii_uppercase[: len(options)]}])"
    reply = reply.rpartition("</think>")[2].replace("*", "").strip()
    alone = r"(?!\w| (?!is\b|because\b|since\b|as\b)[a-z])"
    for pattern in (
        rf"(?s:.*)\b(?i:answer|boxed|(?:best|right|correct) (?:option|choice))(?: is)?\W+{letter}{alone}",
        rf"^\W*(?i:(?:answer\W+)?{letter})\W*$",
        rf"^\(?{letter}[.):\n]",
        rf"\n\W*{letter}\W*$",
    ):
        if found := re.search(pattern, reply):
            return found[1].upper()
    meant = _by_text(reply, options) or set(re.findall(rf"(?:\(|\b[Oo]ption ){letter}\b", reply))
    if not meant:
        # "4" or "no" turns up in a refusal too.
        pairs = zip(ascii_uppercase, map(_plain, options), strict=False)
        meant = {name for name, text in pairs if len(text) > 2 and f" {text} " in f" {_plain(reply)} "}
    return meant.pop() if len(meant) == 1 else None


def _by_text(text: str, options: list[str]) -> set[str]:
    return {ascii_uppercase[n] for n, option in enumerate(options) if _plain(option) == _plain(text)}


def _plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
