"""All the picks on one picture."""

import math
from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw, ImageOps

from efs_fast.base.arguments import WholeNumber
from efs_fast.base.clock import clock
from efs_fast.results.images import fitted

TILE_SIDE = 320
_MOST_TILE_PIXELS = 1 << 24  # of all tiles together; with hundreds of picks, they shrink
_LEAST_WIDTH, _MARGIN, _CAPTION_HEIGHT = 130, 4, 20


def contact_sheet(
    images: Iterable[Image.Image],
    captions: Sequence[tuple[float, str]],
    size: tuple[int, int],
    columns: int | None,
) -> Image.Image:
    """Lay images out in rows.

    Args:
        images: The frames, in order.
        captions: Each frame's time in seconds, and its role.
        size: The frames' full width and height.
        columns: How many stand side by side, or None for as many as there are rows.
    """
    count = len(captions)
    width, height = fitted(size, min(TILE_SIDE, math.isqrt(_MOST_TILE_PIXELS // count)))
    cell_width, cell_height = max(width, _LEAST_WIDTH) + _MARGIN, height + _CAPTION_HEIGHT + _MARGIN
    columns = math.ceil(math.sqrt(count)) if columns is None else WholeNumber(1).check("columns", columns)
    columns = min(columns, count)
    sheet_size = columns * cell_width + _MARGIN, math.ceil(count / columns) * cell_height + _MARGIN
    sheet = Image.new("RGB", sheet_size, "white")
    draw = ImageDraw.Draw(sheet)
    for number, (image, (seconds, role)) in enumerate(zip(images, captions, strict=True)):
        x, y = _MARGIN + number % columns * cell_width, _MARGIN + number // columns * cell_height
        sheet.paste(ImageOps.pad(image, (width, height)), (x, y))
        draw.text((x, y + height + 2), f"{clock(seconds)[:-1]}  {role}", fill="black", font_size=14)
    return sheet
