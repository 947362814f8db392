"""CLIP and SigLIP as classifiers: the image tower, and a last layer that holds one prompt for each class."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ratherthan.errors import RatherthanError
from ratherthan.models.libraries.processors import read_processor
from ratherthan.models.pretrained import load_pretrained

KINDS = ("clip", "siglip")
PROMPT = "a photo of a {}"


class ZeroShot(nn.Module):
    """Gives the model's own `logits_per_image`."""

    def __init__(self, model: Any, texts: Tensor) -> None:
        super().__init__()
        self.vision_model, self.projection = model.vision_model, getattr(model, "visual_projection", nn.Identity())
        self.classes = nn.Linear(texts.shape[1], len(texts))
        self.classes.weight.data = model.logit_scale.exp() * nn.functional.normalize(texts)
        self.classes.bias.data = torch.zeros(len(texts)) + getattr(model, "logit_bias", 0)

    def forward(self, images: Tensor) -> Tensor:
        embedding = self.projection(self.vision_model(pixel_values=images).pooler_output)
        logits: Tensor = self.classes(embedding / (embedding * embedding).sum(1, keepdim=True).sqrt())
        return logits


@torch.no_grad()
def create(name: str, classes: Sequence[str], prompt: str | None) -> nn.Module:
    from transformers import AutoModel, AutoTokenizer

    if "{}" not in (prompt := prompt or PROMPT):
        raise RatherthanError(f'Give --prompt a {{}} where the class\'s name goes, as in "{PROMPT}".')
    if not classes:
        raise RatherthanError(f"{name!r} is a zero-shot model, and needs the classes in words. Give --classes.")
    model = load_pretrained(name, "model", lambda options: AutoModel.from_pretrained(name, **options))
    tokenizer = load_pretrained(name, "model", lambda options: AutoTokenizer.from_pretrained(name, **options))
    is_siglip, texts = model.float().config.model_type == "siglip", []
    for start in range(0, len(classes), 64):
        tokens = tokenizer(
            [prompt.replace("{}", words.replace("_", " ")) for words in classes[start : start + 64]],
            # SigLIP reads its answer at the last of all its positions.
            padding="max_length" if is_siglip else "longest",
            truncation=True,
            max_length=model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        pooled = model.text_model(**tokens).pooler_output
        texts.append(pooled if is_siglip else model.text_projection(pooled))
    classifier = ZeroShot(model, torch.cat(texts))
    vars(classifier).update(preprocessing=read_processor(name, 3), class_names=tuple(classes))
    return classifier
