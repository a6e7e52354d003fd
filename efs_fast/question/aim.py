"""Tells from a few words whether a question counts, or asks about what comes before or after its scene."""

import re

from efs_kernels.plus import Aim

# Each has whole words, and then words of the scripts that put no spaces between words.
_WORDS: dict[Aim, tuple[str, str]] = {
    "count": (
        r"how (?:many|often)|number of|count|wie ?viele|wie oft|cu[aá]nt[oa]s|quant[oaie]s?|combien"
        r"|сколько|كم",
        "多少|几[个次只人辆]|何[人回個匹台]|いくつ|몇|कितन",
    ),
    "before": (
        r"before|prior to|preced\w+|bevor|antes|avant|prima d\w+|перед тем|قبل",
        "之前|以前|直前|の前に|る前|전에|से पहले",
    ),
    "after": (
        r"(?<!one )(?<!looks )(?<!named )after(?:wards?)?|next(?! to)|nachdem|danach|después|depois"
        r"|après|dopo|после|بعد",
        "之后|以后|直後|の後に|た後|후에|के बाद",
    ),
}
_PATTERNS = {
    aim: re.compile(rf"\b(?:{words})\b|{rest}", re.IGNORECASE) for aim, (words, rest) in _WORDS.items()
}


def find_aim(text: str) -> Aim | None:
    """Return the question's aim. One that asks about both sides of its scene has none."""
    found = [aim for aim, pattern in _PATTERNS.items() if pattern.search(text)]
    return found[0] if "count" in found or len(found) == 1 else None
