"""The colours and the typeface that the environments' pictures share."""

import functools
from typing import Any

from PIL import ImageFont

INK, GREY, ROAD = "#282c34", "#8a909c", "#e3e6eb"
BLUE, GREEN, ORANGE, RED = "#2978d6", "#1f9d55", "#f09614", "#dc141e"


@functools.cache
def font(pixels: int) -> Any:
    return ImageFont.load_default(pixels)
