"""Why did my image classifier say teapot rather than vase? Contrastive explanations, verified on the model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ratherthan.errors import RatherthanError

if TYPE_CHECKING:
    from ratherthan.api.auditing import audit, suppress
    from ratherthan.api.concept_model import ConceptModel, layers
    from ratherthan.api.evaluation import evaluate
    from ratherthan.api.explanation import Explanation
    from ratherthan.api.finetuning import finetune
    from ratherthan.api.gallery import Gallery, load
    from ratherthan.api.indexing import index
    from ratherthan.api.running import demo, run

__all__ = [
    "ConceptModel",
    "Explanation",
    "Gallery",
    "RatherthanError",
    "audit",
    "demo",
    "evaluate",
    "finetune",
    "index",
    "layers",
    "load",
    "run",
    "suppress",
]

# PyTorch takes seconds to import, so each name is loaded when first used.
_MODULES = {
    "ConceptModel": "concept_model",
    "Explanation": "explanation",
    "Gallery": "gallery",
    "audit": "auditing",
    "demo": "running",
    "evaluate": "evaluation",
    "finetune": "finetuning",
    "index": "indexing",
    "layers": "concept_model",
    "load": "gallery",
    "run": "running",
    "suppress": "auditing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ratherthan' has no attribute {name!r}")
    return getattr(import_module(f"ratherthan.api.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
