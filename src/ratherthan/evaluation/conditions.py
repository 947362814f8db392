"""From the alterations and sweeps that a user asks for to the conditions of a study."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from ratherthan.data.alterations import PAPER_ALTERATIONS, SWEEPS, Alteration, from_callable, parse_alteration
from ratherthan.errors import RatherthanError
from ratherthan.evaluation.lengths import CONTROLS, ORIGINAL

AlterationLike = str | Callable[[Tensor], Tensor]
Alterations = AlterationLike | Iterable[AlterationLike] | Mapping[str, Callable[[Tensor], Tensor]]
# "blur", "blur:1,2,3", or a function of an image and a strength, with its strengths.
SweepLike = str | tuple[Callable[[Tensor, float], Tensor], Sequence[float]]
Sweep = bool | str | Iterable[SweepLike]


def parse_alterations(wanted: Alterations) -> tuple[Alteration, ...]:
    """The word "paper" stands for the paper's three."""
    if isinstance(wanted, Mapping):
        return distinct(from_callable(function, name) for name, function in wanted.items())
    listed = [wanted] if isinstance(wanted, str) or callable(wanted) else wanted
    return distinct(alteration for one in listed for alteration in _alterations(one))


def _alterations(one: AlterationLike) -> Sequence[Alteration]:
    if callable(one):
        return [from_callable(one)]
    return PAPER_ALTERATIONS if one == "paper" else [parse_alteration(str(one))]


def parse_sweep(wanted: Sweep) -> tuple[Alteration, ...]:
    """True stands for every built-in kind at its usual strengths."""
    if isinstance(wanted, bool):
        wanted = SWEEPS if wanted else ()
    return distinct(step for one in ([wanted] if isinstance(wanted, str) else wanted) for step in _steps(one))


def _steps(one: SweepLike) -> list[Alteration]:
    if not isinstance(one, str):
        return [_step(one[0], float(strength)) for strength in one[1]]
    kind, _, strengths = one.strip().lower().replace("color", "colour").partition(":")
    usual = SWEEPS.get(kind, ("",))
    return [parse_alteration(f"{kind}:{strength}") for strength in (strengths.split(",") if strengths else usual)]


def _step(function: Callable[[Tensor, float], Tensor], strength: float) -> Alteration:
    kind = str(getattr(function, "__name__", "custom")).strip("<>")
    step = from_callable(lambda pixels: function(pixels, strength), f"{kind}:{strength:g}")
    return replace(step, kind=kind, strength=strength)


def distinct(alterations: Iterable[Alteration]) -> tuple[Alteration, ...]:
    """Each built-in alteration once. Two functions cannot share a name, since it is their condition in tables."""
    named: dict[str, Alteration] = {}
    for one in alterations:
        first = named.setdefault(one.name.casefold(), one)
        is_repeat = first is one or (first.kind in SWEEPS and (first.kind, first.strength) == (one.kind, one.strength))
        if not is_repeat or one.name.casefold() in (ORIGINAL, *CONTROLS):
            raise RatherthanError(
                f"The name {one.name!r} is taken by another condition. Name the functions, as in "
                "alterations={'mirror': function}."
            )
    return tuple(named.values())
