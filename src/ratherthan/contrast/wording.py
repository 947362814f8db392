"""Class names as English."""

import re

_VOWEL_SOUND = re.compile(r"(?!uni|uk|us|eu|ew|one)[aeiou]|hour|heir|x\b", re.IGNORECASE)
_CAPITALISED = re.compile(r"\b[A-Z][a-z]+\b")
_PROPER = re.compile(
    r"(Afric|Americ|Asi|Australi|Canadi|Egypti|Europe|Indi|Itali|Mexic|Persi|Russi|Siberi|Tibet|Germ)an"
    r"|(Brit|Engl|Ir|Scott|Span)ish|(Chin|Japan|Siam)ese|French"
)
# A name that starts so, or is one of these words, is no thing that could be counted.
_NO_THING = re.compile(
    r"(an?|the|class|no|not|with|without) .*|(ab)?normal|(un)?healthy|benign|malignant|good|bad|ok|defective"
    r"|positive|negative|real|fake|other|unknown"
)
_PLURAL = re.compile(r".{2,}(?<![sui])s|emus|gnus|kiwis|menus|skis|taxis|people|(wo)?men|children|[lm]ice|geese|teeth")
_SINGULAR = re.compile(r"lens|canvas|atlas|gas|rhinoceros|thermos|cosmos|pancreas|triceratops|species|series")


def class_words(name: str) -> str:
    """A folder's name as a person would write it: "Red_cockaded_Woodpecker" is "red cockaded woodpecker"."""
    if "_" not in name:
        return name
    spaced = " ".join(name.replace("_", " ").split()) or name
    return _CAPITALISED.sub(lambda word: word[0] if _PROPER.fullmatch(word[0]) else word[0].lower(), spaced)


def a_class(name: str) -> str:
    """With the article that it needs: "a vase", "an urn", "ants", "class 7"."""
    if name.isdecimal() or (len(name) == 1 and name.isascii()):
        return f"class {name}"
    words = class_words(name)
    lower = words.lower()
    noun = re.split(r" (?:of|with|in|on) | \(", lower)[0].rpartition(" ")[2]
    if _NO_THING.fullmatch(lower) or (_PLURAL.fullmatch(noun) and not _SINGULAR.fullmatch(noun)):
        return words
    return f"{'an' if _VOWEL_SOUND.match(words) else 'a'} {words}"
