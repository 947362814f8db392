"""The rest of a photo, where the model sees only its middle."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ratherthan.data.preprocessing import Original, Preprocessing

CAPTION = "the model sees the outlined part"
# Of a panorama, no more is shown than this many times the view.
_WIDEST = 4.0


@dataclass(frozen=True)
class Surround:
    """`view` has the shares of the `whole` photo's width and height that the model sees."""

    whole: Image.Image
    view: tuple[float, float]

    @classmethod
    def of(cls, original: Original | None, preprocessing: Preprocessing) -> Self | None:
        return cls(original.whole, preprocessing.view(original.size)) if original and original.whole else None

    def _margins(self, size: tuple[int, int]) -> list[int]:
        return [round(side * (min(1 / share, _WIDEST) - 1) / 2) for side, share in zip(size, self.view, strict=True)]

    def around(self, seen: Image.Image) -> Image.Image:
        """The whole photo, dimmed, with those very pixels in their outline."""
        left, top = self._margins(seen.size)
        cut = [side * (1 - min(1, share * _WIDEST)) / 2 for side, share in zip(self.whole.size, self.view, strict=True)]
        box = cut[0], cut[1], self.whole.width - cut[0], self.whole.height - cut[1]
        whole = self.whole.resize((seen.width + 2 * left, seen.height + 2 * top), Image.Resampling.BICUBIC, box)
        whole = whole.convert("RGB").point(lambda value: value * 3 // 5)
        for reach, colour in ((2, "black"), (1, "white")):
            corners = left - reach, top - reach, left + seen.width + reach - 1, top + seen.height + reach - 1
            ImageDraw.Draw(whole).rectangle(corners, outline=colour)
        whole.paste(seen, (left, top))
        return whole

    def padded(self, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        left, top = self._margins((mask.shape[1], mask.shape[0]))
        return np.pad(mask, ((top, top), (left, left)))


def surrounded(seen: Image.Image, surround: Surround | None) -> Image.Image:
    return surround.around(seen) if surround else seen
