"""Times as people read and write them."""

import re


def clock(seconds: float) -> str:
    """Format a time as hours, minutes and seconds to two decimals, such as `1:02:03.45`."""
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def parse_clock(text: str) -> float:
    """Return the seconds that `90`, `1:30` or `0:01:30.5` stands for. Raise `ValueError` for other text."""
    if not re.fullmatch(r"\d+(:[0-5]\d){0,2}(\.\d+)?", text.strip()):
        raise ValueError(f"{text!r} is not a time such as 90, 1:30 or 1:02:30")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))
