"""Where an explanation's concepts are, in the query and in the near miss."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from ratherthan.concepts.groups import Channels
from ratherthan.contrast.pairs import Pair
from ratherthan.contrast.result import Method
from ratherthan.errors import RatherthanError
from ratherthan.store.gallery import Store

Which = Literal["query", "near_miss"]


def pair_heatmaps(store: Store, pair: Pair, method: Method, concepts: Sequence[Channels], on: Which) -> Tensor:
    """`(concepts, H, W)`, positive where a concept speaks for the class that this image was given.

    The paper starts from that class's logit. A verified contrast starts from its margin over the other class.
    """
    image, target, other = (pair.query, pair.fact, pair.foil) if on == "query" else (pair.donor, pair.foil, pair.fact)
    if image is None or on not in ("query", "near_miss"):
        raise RatherthanError("Ask for heatmaps on 'query', or on 'near_miss' if the explanation has one.")
    (inputs,) = store.preprocessing.inputs([image.pixels])
    return store.attribution.heatmaps(inputs, concepts, target, other if method == "verified" else None)
