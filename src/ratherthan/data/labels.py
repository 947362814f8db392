"""Matching the user's labels to a model's outputs: by name, never by sort order."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Self

from ratherthan.errors import RatherthanError, choices

MAP_HINT = "--map LABEL=CLASS maps a label by hand."


class LabelSet(str):
    """All the labels of one image of a multi-label set. As text, it tells one combination from another."""

    names: tuple[str, ...]

    def __new__(cls, names: Iterable[str]) -> Self:
        ordered = tuple(sorted({*map(_nfc, names)}))
        labels = super().__new__(cls, " + ".join(ordered) or "none")
        labels.names = ordered
        return labels

    def __getnewargs__(self) -> tuple[tuple[str, ...]]:  # type: ignore[override]
        return (self.names,)


def names_in(label: str | int) -> tuple[str | int, ...]:
    return label.names if isinstance(label, LabelSet) else (label,)


def absence_of(label: str) -> str:
    return f"no {label}"


class ClassIndex:
    """Finds the output that a label means.

    `classes` names the outputs in order, `aliases[i]` holds other names of output i, and `mapping`
    takes the user's own labels to a class name or an output number. `hint` ends an error's message.
    """

    def __init__(
        self,
        classes: Sequence[str],
        aliases: Sequence[Sequence[str]] = (),
        mapping: Mapping[str, str] = MappingProxyType({}),
        *,
        hint: str = MAP_HINT,
    ) -> None:
        self.classes = tuple(classes)
        self._hint = hint
        self._numbered = all(name == str(output) for output, name in enumerate(self.classes))
        self._exact = _outputs_by_key((_nfc(name), output) for output, name in enumerate(self.classes))
        self._loose = _outputs_by_key((loosen(name), output) for output, name in enumerate(self.classes))
        self._aliases = _outputs_by_key(
            (loosen(name), output) for output, names in enumerate(aliases) for name in names
        )
        self._mapped = {
            _nfc(label): self._match(str(target), f"Map {label!r} to a class name or an output number.", numbers=True)
            for label, target in mapping.items()
        }

    def __len__(self) -> int:
        return len(self.classes)

    def find(self, label: str | int, *, hint: str | None = None) -> int:
        """The output for a name, or for an int that output itself."""
        if not isinstance(label, str):
            return self._in_range(int(label))
        if _nfc(label) in self._mapped:
            return self._mapped[_nfc(label)]
        return self._match(label, self._hint if hint is None else hint, numbers=self._numbered)

    def _match(self, name: str, hint: str, *, numbers: bool) -> int:
        loose = loosen(name)
        outputs = self._exact.get(_nfc(name)) or self._loose.get(loose) or self._aliases.get(loose, [])
        if len(outputs) == 1:
            return outputs[0]
        if outputs:
            meanings = " or ".join(f"{self.classes[output]!r} (output {output})" for output in outputs[:8])
            raise RatherthanError(f"{name!r} could be {meanings}. {hint}".strip())
        if numbers and name.strip().isdecimal():
            return self._in_range(int(name))
        raise RatherthanError(
            f"{name!r} is not a class of the model, which has {choices(name, self.classes)}. {hint}".strip()
        )

    def _in_range(self, output: int) -> int:
        if not 0 <= output < len(self):
            raise RatherthanError(
                f"The model has no output {output}. Give a class name, or a number from 0 to {len(self) - 1}."
            )
        return output


def _outputs_by_key(pairs: Iterable[tuple[str, int]]) -> dict[str, list[int]]:
    outputs: dict[str, list[int]] = {}
    for key, output in dict.fromkeys(pairs):
        outputs.setdefault(key, []).append(output)
    return outputs


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def loosen(name: str) -> str:
    """A name without its case and separators. A leading hyphen stays, since -1 is not 1."""
    return re.sub(r"(?<=.)[\s_-]+", " ", _nfc(_nfc(name).casefold()).strip()).strip()
