"""Automatic names for a gallery's concepts, of any kind."""

from ratherthan.concepts.basis import Basis
from ratherthan.concepts.names import Description, NamingRecipe
from ratherthan.concepts.naming.choosing import Chooser
from ratherthan.concepts.naming.encoder import Encoder
from ratherthan.concepts.naming.survey import survey
from ratherthan.concepts.naming.wording import overall_name
from ratherthan.concepts.open_gallery import OpenGallery


def name_concepts(store: OpenGallery, wanted: dict[Basis, list[int]], recipe: NamingRecipe) -> None:
    """Name those ids of each basis. Naming all the concepts of one makes the recipe the gallery's own."""
    encoder = Encoder(recipe.model, store.device)
    seen = survey(store, encoder, wanted)
    chooser = Chooser(encoder, seen, recipe.terms, store.fitted_parts.tag if store.fitted_parts else "")
    keys = [basis.key(id) for basis, ids in wanted.items() for id in ids]
    described = {key: chooser.describe(one) for key, one in zip(keys, seen.sightings, strict=True) if one}
    names = {key: overall_name(described[key]) if key in described else None for key in keys}
    is_whole = any(len(ids) == len(basis) for basis, ids in wanted.items())
    store.check_current()
    store.names.set_automatic(
        names, dict.fromkeys(keys, Description()) | described, recipe if is_whole else None, chooser.legends
    )
