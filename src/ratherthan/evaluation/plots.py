"""What all Matplotlib figures share: colours that colour-blind readers tell apart, and text that stays text."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's palette.
ORANGE, BLUE, GREEN, PURPLE, YELLOW, SKY, GREY = (
    "#D55E00",
    "#0072B2",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#6B7280",
)

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 10,
    "svg.hashsalt": "ratherthan",
}
# Matplotlib's settings are global.
_LOCK = threading.RLock()


@contextmanager
def drawing(width: float, height: float) -> Iterator[Figure]:
    """A figure of that size in inches. Draw and `encode` it inside the block."""
    with _LOCK, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained", facecolor="white")


def encode(figure: Figure, kind: str, dpi: int = 130) -> bytes:
    """The bytes of a "png" or "svg" file."""
    figure.savefig(buffer := io.BytesIO(), format=kind, dpi=dpi, metadata={"Date": None} if kind == "svg" else None)
    return buffer.getvalue()
