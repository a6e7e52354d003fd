"""Tells from a few words whether a question counts, wants a summary, or asks what comes before or after."""

import re

from efs_kernels.plus import Aim

# Each has whole words, and then words of the scripts that put no spaces between words.
_WORDS: dict[Aim, tuple[str, str]] = {
    "summary": (
        r"(?:summar\w+|overview|recap|outline|describe|main \w+)"
        r"(?: (?:of|the|this|whole|entire|full|what|happens|in))*"
        r" (?:video|clip|film|movie|recording)(?!['\u2019]s)"
        r"|summar\w+(?: it| this)?(?=\W*$)"
        r"|(?:video|clip|film|movie) (?:mainly |all )?about(?=\W*$)|chapter titles",
        "(?:总结|概括).{0,4}视频|動画.{0,2}要約",
    ),
    "count": (
        r"how (?:many|often)|number of(?! the\b)|count|wie ?viele|wie oft|cu[aá]nt[oa]s|quant[oaie]s?|combien"
        r"|сколько|كم",
        "多少|几[个次只人辆]|何[人回個匹台]|いくつ|몇|कितन",
    ),
    "before": (
        r"before(?! you\b| answering| replying| responding)|prior to|preced\w+"
        r"|bevor|antes|avant|prima d\w+|перед тем|قبل",
        "之前|以前|直前|の前に|る前|전에|से पहले",
    ),
    "after": (
        r"(?<!one )(?<!looks )(?<!named )after(?:wards?)?(?! you\b| watching)|next(?! to)|nach ?de[mr]"
        r"|danach|después|depois|après|dopo|после|بعد",
        "之后|以后|直後|の後に|た後|후에|के बाद",
    ),
}
_PATTERNS = {
    aim: re.compile(rf"\b(?:{words})\b|{rest}", re.IGNORECASE) for aim, (words, rest) in _WORDS.items()
}


def find_aim(text: str) -> Aim | None:
    """Return the question's aim. One that asks about both sides of its scene has none."""
    found = [aim for aim, pattern in _PATTERNS.items() if pattern.search(text)]
    if "count" in found:
        return "count"
    return found[0] if len(found) == 1 else None
