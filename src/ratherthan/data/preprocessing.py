"""From an image to a model's input, the same way at every step.

*Pixels* are an image as the model sees it, `(C, H, W)`: uint8 before normalising, or a float tensor that
the user has already preprocessed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ratherthan.data.decode import open_with_size
from ratherthan.errors import RatherthanError

ImageLike = str | PathLike[str] | bytes | Image.Image | Tensor

_LONGEST_SIDE = 8192
_WHOLE_SIDE = 320

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Original:
    """A photo's `size` in its file. If the model's view cuts some of it off, `whole` is a small copy of all of it."""

    size: tuple[int, int]
    whole: Image.Image | None


@dataclass(frozen=True)
class Preprocessing:
    """Resize the shorter side to `resize` (with `stretch`, both sides), crop the centre, and normalise.

    With `border`, a colour, it is the longer side that is resized, and that colour fills the rest of the frame.
    With `bgr`, the model takes blue first, and `mean` and `std` are in its order.

    `known` is false for a model that was only ever given ready tensors: `mean` and `std` then serve to show
    those tensors, and photos are refused.
    """

    size: tuple[int, int] = (224, 224)
    resize: int = 256
    stretch: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    interpolation: str = "bilinear"
    known: bool = True
    border: tuple[int, ...] | None = None
    bgr: bool = False
    bits: int | None = None  # How many the values of 16-bit files use.

    def __post_init__(self) -> None:
        if len(self.mean) != len(self.std) or min(self.std) <= 0 or not np.isfinite([self.mean, self.std]).all():
            raise RatherthanError("Give --mean and --std one value a channel, and a positive --std.")
        if self.bits not in (None, *range(8, 17)):
            raise RatherthanError("Give --bits a number from 8 to 16.")
        if min(self.size) < 1 or self.resize < min(self.size):
            raise RatherthanError("Give a positive --size, and a --resize at least as large.")

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in content.items()}
        return cls(**fields)

    @property
    def shape(self) -> tuple[int, int, int]:
        return (len(self.mean), *self.size)

    def __str__(self) -> str:
        height, width = self.size
        fit = f"{'stretched' if self.stretch else 'resized'} to {self.resize}"
        frame = f"{'padded' if self.border else 'cropped'} to {height}×{width}{', blue first' if self.bgr else ''}"
        depth = f", {self.bits}-bit" if self.bits else ""
        return f"{fit}, {frame}, mean {list(self.mean)}, std {list(self.std)}{depth}"

    def pixels(self, image: ImageLike) -> Tensor:
        return self.read(image, keep_whole=False)[0]

    def read(
        self, image: ImageLike, *, keep_whole: bool = True, name: str | None = None
    ) -> tuple[Tensor, Original | None]:
        """The pixels, and what they were made from, unless they came ready."""
        if isinstance(image, Tensor) and image.is_floating_point():
            return self._checked(image), None
        if not self.known:
            raise RatherthanError(
                "This model was given preprocessed tensors, so its preprocessing is unknown. "
                "Pass a tensor, or index again with size=, mean= and std=."
            )
        if isinstance(image, Tensor):
            if image.dtype != torch.uint8 or image.ndim != 3 or len(image) > 4:
                raise RatherthanError("Give an image tensor as float or uint8, with the shape (C, H, W).")
            image = Image.fromarray(image.permute(1, 2, 0).squeeze(2).cpu().numpy())
        opened, size = open_with_size(image, at_least=max(self.resize, *self.size), bits=self.bits, name=name)
        fitted, whole = self._fitted(opened), None
        array = np.array(fitted if len(self.mean) == 3 else fitted.convert("L"))
        if keep_whole and min(self.view(size)) < 0.99:
            (whole := opened).thumbnail((_WHOLE_SIDE, _WHOLE_SIDE), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1), Original(size, whole)

    def _scaled(self, size: tuple[int, int]) -> tuple[int, int]:
        """The width and height to which a photo is resized, before it is cropped or padded."""
        height, width = self.size
        if self.stretch and not self.border:
            return self.resize * width // min(self.size), self.resize * height // min(self.size)
        if height == width and not self.border:
            return self.resize * size[0] // min(size), self.resize * size[1] // min(size)
        scale = (min if self.border else max)(width / size[0], height / size[1]) * self.resize / min(self.size)
        return max(1, round(scale * size[0])), max(1, round(scale * size[1]))

    def view(self, size: tuple[int, int]) -> tuple[float, float]:
        """The shares of a photo's width and height that the model sees, round its centre."""
        across, down = self._scaled(size)
        return min(1.0, self.size[1] / across), min(1.0, self.size[0] / down)

    def like(self, pixels: Tensor, source: Self) -> Tensor:
        """The very frame that another model saw, at this one's size."""
        if (source.shape, source.mean, source.std, source.bgr) == (self.shape, self.mean, self.std, self.bgr):
            return pixels
        return replace(self, resize=min(self.size), stretch=True, border=None, known=True).pixels(
            source.picture(pixels)
        )

    def _checked(self, image: Tensor) -> Tensor:
        if image.shape != self.shape:
            raise RatherthanError(
                f"A float tensor is taken as preprocessed and must have the shape {self.shape}, not "
                f"{tuple(image.shape)}. Resize it, or pass a path or a PIL image."
            )
        if not image.isfinite().all():
            raise RatherthanError("The image tensor holds NaN or infinity. Check its preprocessing.")
        return image.detach().to("cpu", torch.float32)

    def _fitted(self, image: Image.Image) -> Image.Image:
        height, width = self.size
        resample = Image.Resampling[self.interpolation.upper()]
        if self.border:
            return self._padded(image, resample, self.border * (3 // len(self.border)))
        scaled = self._scaled(image.size)
        left, top = round((scaled[0] - width) / 2), round((scaled[1] - height) / 2)
        if max(scaled) <= _LONGEST_SIDE:
            # In two steps, as torchvision and timm do it, since one step rounds differently.
            return image.resize(scaled, resample).crop((left, top, left + width, top + height))
        # Of a long strip, only the part that is kept is resampled: all of it could fill the memory.
        box = (
            left * image.width / scaled[0],
            top * image.height / scaled[1],
            (left + width) * image.width / scaled[0],
            (top + height) * image.height / scaled[1],
        )
        return image.resize((width, height), resample, box=box)

    def _padded(self, image: Image.Image, resample: Image.Resampling, colour: tuple[int, ...]) -> Image.Image:
        height, width = self.size
        across, down = self._scaled(image.size)
        frame = Image.new("RGB", (width, height), colour)
        frame.paste(image.resize((across, down), resample), ((width - across) // 2, (height - down) // 2))
        return frame

    def _reordered(self, values: Tensor) -> Tensor:
        """From red first to the model's order of channels, or back."""
        return values.flip(-3) if self.bgr else values

    def _statistics(self, device: torch.device) -> tuple[Tensor, Tensor]:
        mean, std = torch.tensor([self.mean, self.std], device=device)[:, :, None, None]
        return mean, std

    def normalise(self, unit: Tensor) -> Tensor:
        """Values in [0, 1], `(..., C, H, W)`, as the model takes them."""
        mean, std = self._statistics(unit.device)
        return (self._reordered(unit) - mean).div_(std)

    def inputs(self, pixels: Sequence[Tensor], device: torch.device | str = "cpu") -> Tensor:
        """The model's input batch, `(N, C, H, W)`. Bytes are normalised on the device, being less to move."""
        if len({one.dtype for one in pixels}) > 1:
            return torch.cat([self.inputs([one], device) for one in pixels])
        batch = torch.stack([one.permute(1, 2, 0) for one in pixels]).permute(0, 3, 1, 2)
        if torch.device(device).type == "cuda":
            batch = batch.pin_memory().to(device, non_blocking=True)
        batch = batch.to(device)
        return batch if batch.is_floating_point() else self.normalise(batch / 255)

    def unit(self, pixels: Tensor) -> Tensor:
        """The pixels on a scale of 0 to 1."""
        if not pixels.is_floating_point():
            return pixels / 255
        mean, std = self._statistics(pixels.device)
        return self._reordered(pixels * std + mean)

    def picture(self, pixels: Tensor) -> Image.Image:
        """What the model sees, for a person to look at."""
        if pixels.is_floating_point():
            pixels = self.unit(pixels).clamp(0, 1).mul(255).round().byte()
        colours = pixels[:3] if len(pixels) >= 3 else pixels[:1].expand(3, -1, -1)
        return Image.fromarray(colours.permute(1, 2, 0).contiguous().numpy())
