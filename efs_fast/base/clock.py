"""Times as people read them."""


def clock(seconds: float) -> str:
    """Format a time as hours, minutes and seconds to two decimals, such as `1:02:03.45`."""
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{hundredths / 100:05.2f}"
