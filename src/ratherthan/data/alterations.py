"""Alterations of one image, a float tensor (C, H, W) in [0, 1] with one or three channels."""

import hashlib
import io
import math
import random
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Generator, Tensor

from ratherthan.errors import RatherthanError, choices


@dataclass(frozen=True)
class Alteration:
    """`name` is the condition in tables. `apply` draws any randomness from the generator."""

    name: str
    kind: str
    strength: float | None
    apply: Callable[[Tensor, Generator], Tensor]


def alter(alteration: Alteration, pixels: Tensor, *, seed: int, key: str) -> Tensor:
    """The altered copy of `pixels`. `key` identifies the image, so that order and batching cannot matter."""
    if pixels.ndim != 3 or pixels.shape[0] not in (1, 3) or not pixels.is_floating_point():
        raise RatherthanError(
            f"Cannot alter a {pixels.dtype} tensor of shape {tuple(pixels.shape)}. "
            "Give floats in [0, 1] of shape (1, H, W) or (3, H, W)."
        )
    digest = hashlib.sha256(ascii((int(seed), str(key), alteration.name)).encode()).digest()
    generator = Generator().manual_seed(int.from_bytes(digest[:8]))
    altered: object = alteration.apply(pixels.clone(), generator)
    if not isinstance(altered, Tensor) or altered.shape != pixels.shape:
        got = f"shape {tuple(altered.shape)}" if isinstance(altered, Tensor) else type(altered).__name__
        raise RatherthanError(
            f"Alteration {alteration.name!r} returned {got}. Return a tensor of the shape given, {tuple(pixels.shape)}."
        )
    if not altered.is_floating_point() or altered.isnan().any():
        raise RatherthanError(f"Alteration {alteration.name!r} returned integers or NaN. Return floats in [0, 1].")
    return altered.detach().to(pixels).clamp(0, 1)


def _rotate(degrees: float, pixels: Tensor, _: Generator) -> Tensor:
    """Anticlockwise, nearest neighbour, black corners: torchvision's defaults, as in the paper."""
    from torchvision.transforms.functional import rotate

    turned: Tensor = rotate(pixels, degrees)
    return turned


def _noise(deviation: float, pixels: Tensor, generator: Generator) -> Tensor:
    return pixels + deviation * torch.randn(pixels.shape, generator=generator).to(pixels)


def _brightness(factor: float, pixels: Tensor, _: Generator) -> Tensor:
    return pixels * factor


def _colour(turns: float, pixels: Tensor, _: Generator) -> Tensor:
    from torchvision.transforms.functional import adjust_hue

    shifted: Tensor = adjust_hue(pixels, turns)
    return shifted


def _blur(deviation: float, pixels: Tensor, _: Generator) -> Tensor:
    """Down the columns, then along the rows, with the edges continued outwards."""
    radius = math.ceil(4 * deviation)
    offsets = torch.arange(-radius, radius + 1).to(pixels)
    kernel = torch.softmax(-0.5 * (offsets / deviation) ** 2, dim=0)
    padded = torch.nn.functional.pad(pixels[:, None], (radius,) * 4, mode="replicate")
    columns = torch.conv2d(padded, kernel.view(1, 1, -1, 1))
    return torch.conv2d(columns, kernel.view(1, 1, 1, -1))[:, 0]


def _occlusion(share: float, pixels: Tensor, generator: Generator) -> Tensor:
    """A grey box of the image's proportions, anywhere inside it."""
    box = []
    for side in pixels.shape[1:]:
        length = round(side * math.sqrt(share))
        start = int(torch.randint(side - length + 1, (), generator=generator))
        box.append(slice(start, start + length))
    covered = pixels.clone()
    covered[:, box[0], box[1]] = 0.5
    return covered


def _jpeg(quality: float, pixels: Tensor, _: Generator) -> Tensor:
    levels = (pixels.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).squeeze(2)
    file = io.BytesIO()
    Image.fromarray(levels.cpu().numpy()).save(file, "JPEG", quality=round(quality))
    with Image.open(file) as compressed:
        return torch.from_numpy(np.atleast_3d(np.array(compressed))).permute(2, 0, 1).to(pixels) / 255


@dataclass(frozen=True)
class _Kind:
    apply: Callable[[float, Tensor, Generator], Tensor]
    unit: str
    lowest: float
    highest: float
    sweep: tuple[float, float, float, float]


_KINDS = {
    "rotate": _Kind(_rotate, "an angle in degrees", -360, 360, (10, 45, 90, 180)),
    "noise": _Kind(_noise, "a standard deviation", 0, 1, (0.02, 0.05, 0.1, 0.2)),
    "brightness": _Kind(_brightness, "a factor", 0, 10, (0.8, 0.6, 0.4, 0.2)),
    "colour": _Kind(_colour, "a hue shift in turns", -0.5, 0.5, (0.05, 0.1, 0.25, 0.5)),
    "blur": _Kind(_blur, "a standard deviation in pixels", 0.1, 50, (0.5, 1, 2, 4)),
    "occlusion": _Kind(_occlusion, "a share of the area", 0, 1, (0.05, 0.1, 0.2, 0.4)),
    "jpeg": _Kind(_jpeg, "a quality", 1, 100, (75, 40, 20, 5)),
}

SWEEPS: dict[str, tuple[float, ...]] = {kind: spec.sweep for kind, spec in _KINDS.items()}


def parse_alteration(text: str) -> Alteration:
    """From KIND:STRENGTH, such as "blur:2", or from an alteration's own name, such as "blur2"."""
    spelled = text.strip().lower()
    strength_text = re.sub(r"^[a-z]*", "", spelled)
    kind = spelled.removesuffix(strength_text).replace("color", "colour")
    if kind not in _KINDS:
        raise RatherthanError(f"{text!r} is no alteration. Write KIND:STRENGTH, with one of {choices(kind, _KINDS)}.")
    spec = _KINDS[kind]
    try:
        strength = 0.1 if spelled == "noise" else float(strength_text.removeprefix(":"))
    except ValueError:
        strength = math.nan
    if not spec.lowest <= strength <= spec.highest:
        raise RatherthanError(
            f"{text!r} needs {spec.unit} from {spec.lowest:g} to {spec.highest:g}. "
            f"Write, for example, {kind}:{spec.sweep[1]:g}."
        )
    name = "noise" if (kind, strength) == ("noise", 0.1) else f"{kind}{strength:g}"
    return Alteration(name, kind, strength, partial(spec.apply, strength))


PAPER_ALTERATIONS = tuple(map(parse_alteration, ("rotate:180", "noise:0.1", "rotate:10")))

_global_generators = threading.RLock()


def from_callable(fn: Callable[[Tensor], Tensor], name: str | None = None) -> Alteration:
    """A user's function as an alteration. What it draws from torch, NumPy or `random` is seeded."""
    name = name or str(getattr(fn, "__name__", type(fn).__name__)).strip("<>")
    return Alteration(name, "custom", None, partial(_seeded_call, fn))


def _seeded_call(fn: Callable[[Tensor], Tensor], pixels: Tensor, generator: Generator) -> Tensor:
    seed = int(torch.randint(2**32, (), generator=generator))
    gpus = [pixels.device.index] if pixels.is_cuda else []
    with _global_generators, torch.random.fork_rng(devices=gpus):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            for source in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                source.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            return fn(pixels)
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
