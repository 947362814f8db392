"""Watching one run of a model, to learn how each value came from the images."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@dataclass(frozen=True, eq=False)
class Derivation:
    """One result of an operator. `sources` made those of the arguments that depend on the images."""

    kind: str
    sources: tuple["Derivation", ...]

    def history(self, through: Callable[["Derivation"], bool] = lambda _: True) -> set["Derivation"]:
        """This step and those that led to it, going back only `through` those that it accepts."""
        seen, waiting = {self}, [self]
        while waiting:
            step = waiting.pop()
            if through(step):
                waiting += set(step.sources) - seen
                seen.update(step.sources)
        return seen


class Lineage(TorchDispatchMode):
    """Unlike a graph, it can be had of any model that runs."""

    supports_higher_order_operators = True

    def __init__(self, images: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.images = images
        # The tensors are held so that no id is used twice.
        self._made = {id(images): (images, Derivation("input", ()))}

    def step(self, value: Any) -> Derivation | None:
        """What made the value, if it depends on the images."""
        if not isinstance(value, Tensor):
            return None
        made = self._made.get(id(value)) or self._made.get(id(value._base))
        return made[1] if made else None

    def __torch_dispatch__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if sources := tuple(filter(None, map(self.step, tree_leaves((args, kwargs))))):
            for tensor in tree_leaves(result):
                if isinstance(tensor, Tensor):
                    step = Derivation(func.__name__.partition(".")[0].strip("_"), sources)
                    # Only a view that is written to has a base yet, and the base changes with it.
                    changed = [tensor] if tensor._base is None else [tensor, tensor._base]
                    self._made.update({id(one): (one, step) for one in changed})
        return result
