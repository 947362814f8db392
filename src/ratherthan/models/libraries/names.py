"""Class names from a library's labels, and ImageNet's."""

from collections import Counter
from collections.abc import Sequence

from ratherthan.data.labels import loosen

ClassNames = tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]


def is_synset(label: str) -> bool:
    return len(label) == 9 and label[0] == "n" and label[1:].isdecimal()


def imagenet_names(subset: str = "imagenet-1k") -> ClassNames:
    """A class is called by its first synonym, with its WordNet id if another class has that too."""
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo(subset)
    synsets = info.label_names()
    descriptions = [info.label_name_to_description(synset) for synset in synsets]
    synonyms = [[part.strip() for part in description.split(",")] for description in descriptions]
    counts = Counter(names[0] for names in synonyms)
    classes = (
        names[0] if counts[names[0]] == 1 else f"{names[0]} ({synset})"
        for names, synset in zip(synonyms, synsets, strict=True)
    )
    aliases = (tuple(dict.fromkeys([synsets[i], descriptions[i], *names])) for i, names in enumerate(synonyms))
    return tuple(classes), tuple(aliases)


def assumed_names(outputs: int) -> ClassNames | None:
    """The classes of the ImageNet set that has so many."""
    if outputs < 1000:
        return None
    from timm.data.imagenet_info import infer_imagenet_subset

    subset = infer_imagenet_subset({"num_classes": outputs})
    return imagenet_names(subset) if subset else None


def names_of(labels: Sequence[str]) -> ClassNames:
    """The labels as they are, except that ImageNet's in ImageNet's order get its short names and synonyms."""
    # Models that were ported from TensorFlow have a class "background" before ImageNet's.
    start = int(len(labels) == 1001)
    classes, aliases = list(labels), [tuple[str, ...]()] * len(labels)
    for output, (name, others) in enumerate(zip(*assumed_names(len(labels) - start) or ((), ()), strict=True), start):
        if loosen(labels[output].partition(",")[0]) in map(loosen, (name, *others)):
            classes[output], aliases[output] = name, others
    is_imagenet = 2 * sum(map(bool, aliases)) > len(labels)
    return (tuple(classes), tuple(aliases)) if is_imagenet else (tuple(labels), ())
