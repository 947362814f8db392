"""Teapots and vases that the package draws itself, with a mask for each part."""

from ratherthan.drawn.drawing import PARTS, Drawing, draw
from ratherthan.drawn.folder import write_drawn_set

__all__ = ["PARTS", "Drawing", "draw", "write_drawn_set"]
