"""The image-text model that names concepts: embeddings of regions of a picture, and of texts."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional

from ratherthan.concepts.naming.vocabulary import Prompts
from ratherthan.data.batches import chunks
from ratherthan.errors import RatherthanError
from ratherthan.files import write_atomically
from ratherthan.graph.devices import full_precision
from ratherthan.models.pretrained import accelerate, load_pretrained
from ratherthan.terminal import progress, working

# The built-in vocabulary as the default model embeds it.
SHIPPED = Path(__file__).with_name("vocabulary.safetensors")
_FORMAT = 1


def read_embeddings(path: Path, model: str) -> dict[str, Tensor]:
    """What that model's fingerprint has stored there, by key. A missing or broken file costs only time."""
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["ratherthan"])
            if about["model"] != model or about["format"] != _FORMAT:
                return {}
            return dict(zip(about["keys"], file.get_tensor("embeddings").float(), strict=True))
    except (OSError, SafetensorError, KeyError):
        return {}


def write_embeddings(path: Path, model: str, embeddings: Mapping[str, Tensor]) -> None:
    about = {"format": _FORMAT, "model": model, "keys": [*embeddings]}
    write_atomically(
        path, save({"embeddings": torch.stack([*embeddings.values()]).half()}, {"ratherthan": json.dumps(about)})
    )


def _fingerprint(model: nn.Module) -> str:
    """Tells models apart by a sample of every weight, whatever they are called."""
    samples = (
        weight.detach().flatten()[:256].float().numpy().tobytes() for _, weight in sorted(model.state_dict().items())
    )
    return hashlib.sha256(b"".join(samples)).hexdigest()[:32]


def _unit(embeddings: Tensor) -> Tensor:
    return functional.normalize(embeddings, dim=-1).cpu()


class Encoder:
    """A SigLIP or CLIP model of transformers. Embeddings have unit length, and `scale` turns a cosine into a logit."""

    @working("Reading the naming model")
    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModel

        self.name, self.device = os.path.expanduser(name), device  # noqa: PTH111
        self.model, self.processor = self._load(AutoModel), self._load(AutoImageProcessor)
        if self.model.config.model_type not in ("siglip", "clip"):
            raise RatherthanError(
                f"{name!r} cannot name regions. Give --naming-model a SigLIP or CLIP model of fixed size."
            )
        self.is_siglip = self.model.config.model_type == "siglip"
        self.fingerprint = _fingerprint(self.model)
        self.scale = float(self.model.logit_scale.detach().exp())
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ratherthan"
        self.cache = folder / f"prompts-{self.fingerprint}.safetensors"
        config = self.model.config.vision_config
        self.side, self.grid = config.image_size, (config.image_size // config.patch_size,) * 2

    def _load(self, kind: Any) -> Any:
        return load_pretrained(self.name, "naming model", lambda options: kind.from_pretrained(self.name, **options))

    def _tower(self, *names: str) -> Any:
        for name in names[: 1 if self.is_siglip else 2]:
            accelerate(getattr(self.model, name), self.device)
        return getattr(self.model, names[0])

    @cached_property
    def _vision(self) -> Any:
        return self._tower("vision_model", "visual_projection")

    @cached_property
    def _text(self) -> Any:
        return self._tower("text_model", "text_projection")

    @torch.no_grad()
    def regions(self, pictures: Sequence[Image.Image], weights: Tensor) -> tuple[Tensor, Tensor]:
        """One pass gives each picture's embedding `(N, size)`, and those of any regions of it, `(N, regions, size)`.

        `weights (N, regions, patches)` take the place of the attention by which the model pools its patches.
        """
        rgb = np.stack([np.asarray(one.resize((self.side, self.side), Image.Resampling.BICUBIC)) for one in pictures])
        mean, std = torch.tensor([self.processor.image_mean, self.processor.image_std])
        pixels = ((torch.from_numpy(rgb) / 255 - mean) / std).permute(0, 3, 1, 2).to(self.device)
        shares = (weights / weights.sum(2, keepdim=True).clamp(min=1e-12)).to(self.device)
        with full_precision(self.device):
            vision, output = self._vision, self._vision(pixel_values=pixels, output_hidden_states=not self.is_siglip)
            if self.is_siglip:
                pooled = (shares @ output.last_hidden_state).flatten(0, 1)
                attention, head = vision.head.attention, vision.head
                values = functional.linear(
                    pooled, attention.in_proj_weight.chunk(3)[2], attention.in_proj_bias.chunk(3)[2]
                )
                mixed = attention.out_proj(values)
                found = mixed + head.mlp(head.layernorm(mixed))
                return _unit(output.pooler_output), _unit(found.unflatten(0, shares.shape[:2]))
            # CLIP pools in its last block (Zhou et al. 2022, MaskCLIP).
            last = vision.encoder.layers[-1]
            pooled = shares @ last.layer_norm1(output.hidden_states[-2][:, 1:])
            found = vision.post_layernorm(last.self_attn.out_proj(last.self_attn.v_proj(pooled)))
            return _unit(self.model.visual_projection(output.pooler_output)), _unit(self.model.visual_projection(found))

    @torch.no_grad()
    def embed(self, lists: Sequence[Prompts]) -> dict[str, Tensor]:
        """The mean embedding of each list of prompts, by a key."""
        from transformers import AutoTokenizer

        tokenizer, texts = self._load(AutoTokenizer), [*dict.fromkeys(text for some in lists for text in some)]
        known: dict[str, Tensor] = {}

        # SigLIP reads its answer at the last of all its positions, so it needs the padding that it learnt with.
        padding, length = (
            "max_length" if self.is_siglip else "longest",
            self.model.config.text_config.max_position_embeddings,
        )
        with progress("Reading the vocabulary", len(texts)) as advance, full_precision(self.device):
            for batch in chunks(texts, 16 if self.device.type == "cpu" else 256):
                inputs = tokenizer(
                    list(batch), padding=padding, truncation=True, max_length=length, return_tensors="pt"
                )
                pooled = self._text(**inputs.to(self.device)).pooler_output
                known.update(
                    zip(batch, _unit(pooled if self.is_siglip else self.model.text_projection(pooled)), strict=True)
                )
                advance(len(batch))
        return {json.dumps(some): torch.stack([known[text] for text in some]).mean(0).half().float() for some in lists}

    @cached_property
    def _known(self) -> dict[str, Tensor]:
        return read_embeddings(SHIPPED, self.fingerprint) | read_embeddings(self.cache, self.fingerprint)

    def texts(self, lists: Sequence[Prompts]) -> Tensor:
        """Rows `(lists, size)` whose product with an embedding of a picture is a logit. Each is computed only once."""
        if missing := [some for some in lists if json.dumps(some) not in self._known]:
            self._known.update(new := self.embed(missing))
            with suppress(OSError):  # A read-only home folder costs time, and nothing else.
                write_embeddings(self.cache, self.fingerprint, read_embeddings(self.cache, self.fingerprint) | new)
        return self.scale * torch.stack([self._known[json.dumps(some)] for some in lists])
