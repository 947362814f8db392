"""The image-text model that names concepts, and the cache of its text embeddings."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional

from ratherthan.concepts.naming.acceleration import tune
from ratherthan.data.batches import chunks
from ratherthan.errors import RatherthanError
from ratherthan.files import write_atomically
from ratherthan.models.pretrained import load_pretrained
from ratherthan.terminal import progress

# A patch draws attention as this power of its share of the strongest patch's focus.
_FOCUS = 3


def _load(name: str) -> tuple[Any, Any]:
    """The model and its processor."""
    from transformers import AutoModel, AutoProcessor

    def both(options: dict[str, Any]) -> tuple[Any, Any]:
        return AutoModel.from_pretrained(name, **options).float(), AutoProcessor.from_pretrained(name, **options)

    return load_pretrained(name, "naming model", both)


def _fingerprint(model: nn.Module) -> str:
    """Tells models apart by a sample of every weight, whatever they are called."""
    samples = (weight.detach().flatten()[:256].numpy().tobytes() for weight in model.parameters())
    return hashlib.sha256(b"".join(samples)).hexdigest()[:32]


def _read_cache(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            return dict(zip(json.loads(file.metadata()["texts"]), file.get_tensor("embeddings"), strict=True))
    except (OSError, SafetensorError):
        return {}


def _write_cache(path: Path, known: dict[str, Tensor]) -> None:
    content = save({"embeddings": torch.stack([*known.values()])}, {"texts": json.dumps([*known])})
    with suppress(OSError):  # A read-only home folder costs time, and nothing else.
        write_atomically(path, content)


def _unit(embeddings: Tensor) -> Tensor:
    return functional.normalize(embeddings.float()).cpu()


class Focused(NamedTuple):
    """Pictures as the model attends to them, and with its attention drawn to a focus."""

    plain: Tensor
    steered: Tensor


class Encoder:
    """Any SigLIP- or CLIP-like model of transformers. Embeddings are `(N, size)`, of unit length."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.model, self.processor = _load(os.path.expanduser(name))  # noqa: PTH111
        if not all(hasattr(self.model, part) for part in ("get_image_features", "get_text_features", "logit_scale")):
            raise RatherthanError(
                f"{name!r} does not match images with text. Give --naming-model a SigLIP or CLIP model."
            )
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ratherthan"
        self.fingerprint = _fingerprint(self.model)
        self.cache = folder / f"texts-{self.fingerprint}.safetensors"
        # What turns a cosine into a logit.
        self.scale = float(self.model.logit_scale.detach().exp())
        self.device, self.dtype = device, tune(self.model, device)

    @torch.no_grad()
    def _embed(self, features: Any, inputs: Any) -> Tensor:
        output = features(**inputs.to(self.device))
        return _unit(output if isinstance(output, Tensor) else output.pooler_output)

    def _pixels(self, pictures: Sequence[Image.Image]) -> Any:
        return self.processor.image_processor(images=list(pictures), return_tensors="pt").to(self.dtype)

    def images(self, pictures: Sequence[Image.Image]) -> Tensor:
        return self._embed(self.model.get_image_features, self._pixels(pictures))

    @torch.no_grad()
    def focused(self, pictures: Sequence[Image.Image], focus: Sequence[Tensor], *, alone: bool = False) -> Focused:
        """`focus` is a map `(H, W)` for each picture, positive where the model should look. With `alone`,
        what the model itself would attend to counts for nothing.

        SigLIP pools its patches by attention, which a bias can steer. Other models see each picture whole.
        """
        if self.model.config.model_type != "siglip":
            return Focused(*[self.images(pictures)] * 2)
        config, vision = self.model.config.vision_config, self.model.vision_model
        side = config.image_size // config.patch_size
        patches = torch.stack([functional.adaptive_avg_pool2d(one[None], side).flatten() for one in focus])
        bias = _FOCUS * (patches / patches.amax(1, keepdim=True) + 1e-3).log()
        mask = bias.repeat_interleave(config.num_attention_heads, 0)[:, None].to(self.device, self.dtype)
        output = vision(**self._pixels(pictures).to(self.device))

        def steer(_: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Any]) -> Any:
            probe, keys, values = args
            return (probe, torch.zeros_like(keys) if alone else keys, values), kwargs | {"attn_mask": mask}

        with vision.head.attention.register_forward_pre_hook(steer, with_kwargs=True):
            return Focused(_unit(output.pooler_output), _unit(vision.head(output.last_hidden_state)))

    def texts(self, texts: Sequence[str], doing: str = "Reading texts") -> Tensor:
        known = _read_cache(self.cache)
        if missing := [text for text in dict.fromkeys(texts) if text not in known]:
            # SigLIP reads its answer at the last of all its positions, so it needs the padding that it learnt with.
            padding = "max_length" if hasattr(self.model, "logit_bias") else "longest"
            length = self.model.config.text_config.max_position_embeddings
            with progress(doing, len(missing)) as advance:
                for batch in chunks(missing, 16 if self.device.type == "cpu" else 256):
                    inputs = self.processor.tokenizer(
                        list(batch), padding=padding, truncation=True, max_length=length, return_tensors="pt"
                    )
                    known.update(zip(batch, self._embed(self.model.get_text_features, inputs), strict=True))
                    advance(len(batch))
            _write_cache(self.cache, known)
        return torch.stack([known[text] for text in texts])
