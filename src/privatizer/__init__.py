"""Keep what a service needs, remove what it must not learn, and prove how much can still leak."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from privatizer.errors import InputError, PrivatizerError, RefusedError, TrainingError

if TYPE_CHECKING:
    from privatizer.auditing import audit
    from privatizer.bounding import bounds
    from privatizer.estimator import Privatizer
    from privatizer.evidence.results import Evidence
    from privatizer.methods.penalties import ClassOverlap
    from privatizer.tradeoff import frontier

# Imported on first use, so that the command line starts without PyTorch.
_MODULES = {
    "audit": "auditing",
    "bounds": "bounding",
    "ClassOverlap": "methods.penalties",
    "Evidence": "evidence.results",
    "frontier": "tradeoff",
    "Privatizer": "estimator",
}

__all__ = [
    "ClassOverlap",
    "Evidence",
    "InputError",
    "Privatizer",
    "PrivatizerError",
    "RefusedError",
    "TrainingError",
    "audit",
    "bounds",
    "frontier",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'privatizer' has no attribute '{name}'")
    return getattr(import_module(f"privatizer.{_MODULES[name]}"), name)
