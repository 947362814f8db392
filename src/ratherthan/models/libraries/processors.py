"""Between transformers' image processors and `Preprocessing`.

One key means different things to different processors, so a processor is run on probe images, and its keys
only suggest what to compare with the result.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ratherthan.data.preprocessing import Preprocessing
from ratherthan.errors import RatherthanError
from ratherthan.graph.capture.modules import first_line

# A photo in, the model's input `(C, H, W)` out.
Processor = Callable[[Image.Image], Tensor]

_PROBE_SIZES = ((331, 227), (203, 357), (120, 120))
# The difference, on a scale of 0 to 1, that rounding may leave.
_TOLERANCE = 0.5 / 255
_COMPARED_SIDE = 64


class UnmatchedProcessor(RatherthanError):
    """No `Preprocessing` does what the model's processor does. `colours` has its normalisation, if one does that."""

    def __init__(self, cause: str, colours: Preprocessing | None = None) -> None:
        options = "--size, and --resize or --stretch if you need them" if colours else "--size, --mean and --std"
        super().__init__(f"The model's image processor {cause}. Give {options}, or pass its output as tensors.")
        self.colours = colours


def read_processor(name: str, channels: int) -> Preprocessing | None:
    """The preprocessing of a folder's or a hub model's processor, if it has one."""
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except OSError:
        return None
    except ValueError as error:
        raise UnmatchedProcessor(f"cannot be opened ({first_line(error)})") from error
    return match_processor(processor, channels)


def match_processor(processor: Any, channels: int) -> Preprocessing:
    def process(photo: Image.Image) -> Tensor:
        try:
            result: Tensor = processor(photo.convert("L") if channels == 1 else photo, return_tensors="pt").pixel_values
        except Exception as error:
            raise UnmatchedProcessor(f"fails on a photo ({first_line(error)})") from error
        if result.ndim != 4 or result.shape[1] != channels:
            raise UnmatchedProcessor(f"gives no image, but a tensor of shape {tuple(result.shape)}")
        return result[0].float()

    keys = processor.to_dict()
    colours = _colours(process, keys)
    noise = np.random.default_rng(0).integers(0, 256, (len(_PROBE_SIZES), 9, 9, 3), dtype=np.uint8)
    photos = [Image.fromarray(noise[n]).resize(size, Image.Resampling.BICUBIC) for n, size in enumerate(_PROBE_SIZES)]
    results = [colours.unit(process(photo)) for photo in photos]
    if len({result.shape for result in results}) > 1:
        raise UnmatchedProcessor("gives each photo a size of its own", colours)
    _, height, width = results[0].shape

    def error(framing: Preprocessing) -> float:
        return float(_differences(framing.pixels(photos[0]), results[0]).abs().mean((1, 2, 3)).min())

    best = min(_framings(colours, (height, width), keys), key=error)
    if not all(_is_within_a_pixel(best.pixels(photo), result) for photo, result in zip(photos, results, strict=True)):
        raise UnmatchedProcessor("frames a photo in a way that ratherthan cannot repeat", colours)
    return best


def _colours(process: Processor, keys: dict[str, Any]) -> Preprocessing:
    """The normalisation and the order of the channels, measured in the middle of plain images."""

    def middle(colour: tuple[int, int, int]) -> Tensor:
        result = process(Image.new("RGB", (64, 64), colour))
        return result[:, result.shape[1] // 2, result.shape[2] // 2]

    black, white = middle((0, 0, 0)).double(), middle((255, 255, 255)).double()
    std = 1 / (white - black)
    if std.isfinite().all() and (std > 0).all():
        plain = Preprocessing(
            mean=_as_stated(-black * std, keys.get("image_mean")),
            std=_as_stated(std, keys.get("image_std")),
            interpolation=Image.Resampling(keys.get("resample", Image.Resampling.BILINEAR)).name.lower(),
        )
        orange = (220, 130, 30)
        found, expected = middle(orange)[:, None, None], plain.pixels(Image.new("RGB", (1, 1), orange)) / 255
        for colours in (plain, replace(plain, bgr=True)):
            if (colours.unit(found) - expected).abs().max() < _TOLERANCE:
                return colours
    raise UnmatchedProcessor("changes colours by other steps than a mean and a deviation")


def _as_stated(measured: Tensor, stated: Any) -> tuple[float, ...]:
    """The processor's own numbers where they are those measured, since a gallery compares them exactly."""
    exact = np.ravel(stated or ()).tolist()
    return tuple(
        float(next((number for number in exact if abs(number - value) < 1e-6), round(value, 6) + 0))
        for value in measured.tolist()
    )


def _framings(colours: Preprocessing, size: tuple[int, int], keys: dict[str, Any]) -> Iterator[Preprocessing]:
    """Each way to reach `size` from a length that the keys state, or from one with a margin to crop."""
    stated = [side for key in ("size", "crop_size") for side in dict(keys.get(key) or {}).values()]
    sides = [side for side in (min(size), keys.get("resize_short"), *stated) if side]
    lengths = {int(side / share) for side in sides for share in (1, keys.get("crop_pct") or 1, 224 / 256)}
    for resize in sorted(length for length in lengths if length >= min(size)):
        cropped = replace(colours, size=size, resize=resize)
        yield from (cropped, replace(cropped, stretch=True), replace(cropped, border=(0,) * len(colours.mean)))


def _differences(pixels: Tensor, expected: Tensor) -> Tensor:
    """The differences on a grid, for each shift by up to a pixel: libraries round sizes and margins differently."""
    rows, columns = (torch.linspace(1, side - 2, _COMPARED_SIDE).long() for side in pixels.shape[1:])
    shifted = [pixels[:, rows[:, None] + down, columns + right] for down, right in product((-1, 0, 1), repeat=2)]
    return torch.stack(shifted) / 255 - expected[:, rows[:, None], columns]


def _is_within_a_pixel(pixels: Tensor, expected: Tensor) -> bool:
    """Whether the expected values lie between those of the pixels around them."""
    least, most = _differences(pixels, expected).aminmax(dim=0)
    return bool((least.relu() + (-most).relu()).mean() < _TOLERANCE)


def processor_file(steps: Preprocessing) -> dict[str, Any] | None:
    """The `preprocessor_config.json` of a processor that takes these steps, if transformers has one."""
    height, width = steps.size
    # An oblong crop from a photo that is scaled just to cover it is a step that no processor takes.
    if not steps.known or (height != width and not steps.stretch and not steps.border):
        return None
    scaled = {"height": steps.resize * height // min(steps.size), "width": steps.resize * width // min(steps.size)}
    keys = {
        "image_processor_type": "BitImageProcessor",
        "size": scaled if steps.stretch or steps.border else {"shortest_edge": steps.resize},
        "resample": Image.Resampling[steps.interpolation.upper()].value,
        "do_center_crop": True,
        "crop_size": {"height": height, "width": width},
        "do_convert_rgb": len(steps.mean) == 3,
        "image_mean": steps.mean,
        "image_std": steps.std,
    }
    if steps.border:
        return keys | {"image_processor_type": "DonutImageProcessor"}
    if steps.bgr:
        # This processor reverses the channels after normalising them.
        return keys | {
            "image_processor_type": "PPLCNetImageProcessor",
            "resize_short": None,
            "image_mean": steps.mean[::-1],
            "image_std": steps.std[::-1],
        }
    return keys
