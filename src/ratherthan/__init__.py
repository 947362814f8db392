"""Why did my image classifier say teapot rather than vase? Contrastive explanations, verified on the model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ratherthan.errors import RatherthanError

if TYPE_CHECKING:
    from ratherthan.api.concept_model import ConceptModel, layers
    from ratherthan.api.explanation import Explanation
    from ratherthan.api.finetuning import finetune
    from ratherthan.api.gallery import Gallery, load
    from ratherthan.api.indexing import index, upgrade
    from ratherthan.auditing.audit import audit
    from ratherthan.comparison.compare import compare
    from ratherthan.evaluation.evaluate import evaluate
    from ratherthan.running import demo, run
    from ratherthan.suppression.suppress import suppress

__all__ = [
    "ConceptModel",
    "Explanation",
    "Gallery",
    "RatherthanError",
    "audit",
    "compare",
    "demo",
    "evaluate",
    "finetune",
    "index",
    "layers",
    "load",
    "run",
    "suppress",
    "upgrade",
]

# PyTorch takes seconds to import, so each name is loaded when first used.
_MODULES = {
    "ConceptModel": "api.concept_model",
    "Explanation": "api.explanation",
    "Gallery": "api.gallery",
    "audit": "auditing.audit",
    "compare": "comparison.compare",
    "demo": "running",
    "evaluate": "evaluation.evaluate",
    "finetune": "api.finetuning",
    "index": "api.indexing",
    "layers": "api.concept_model",
    "load": "api.gallery",
    "run": "running",
    "suppress": "suppression.suppress",
    "upgrade": "api.indexing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ratherthan' has no attribute {name!r}")
    return getattr(import_module(f"ratherthan.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
