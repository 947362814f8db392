"""Automatic names: the term that is both plausible for a concept's crops and distinctive of them."""

from collections.abc import Sequence

import torch

from ratherthan.concepts.catalogue import Catalogue
from ratherthan.concepts.encoder import Encoder
from ratherthan.concepts.examples import crop, find_examples
from ratherthan.concepts.groups import Channels
from ratherthan.concepts.names import Name, Recipe
from ratherthan.concepts.vocabulary import built_in_terms
from ratherthan.terminal import track


def name_concepts(catalogue: Catalogue, concepts: Sequence[Channels], recipe: Recipe) -> None:
    store = catalogue.store
    encoder = Encoder(recipe.model, store.device)
    terms = [t for t in (*built_in_terms().values(), *recipe.terms) if t.text not in store.manifest.classes]
    texts = encoder.texts([f"{term.article} {term.text}".strip() for term in terms])
    found = track(find_examples(catalogue, concepts), "Naming concepts")
    logits = torch.stack([encoder.images([crop(store, e) for e in examples]).mean(0) for examples in found]) @ texts.T
    chances, best = (encoder.scale * (logits - 0.6 * logits.mean(0))).softmax(1).max(1)
    names = [
        Name(terms[term].text, terms[term].article, chance) if chance > 0.1 else None
        for chance, term in zip(chances.tolist(), best.tolist(), strict=True)
    ]
    catalogue.names.set_automatic(dict(zip(concepts, names, strict=True)), recipe)
