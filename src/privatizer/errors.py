"""The errors that a user can act on. The command line prints them without a traceback."""

import importlib
import os
from types import ModuleType


class PrivatizerError(Exception):
    """Base of every error that this package raises on purpose."""

    exit_code = 2


class InputError(PrivatizerError, ValueError):
    """Data, a setting or a saved model is unusable. The message says what, where and the cure."""


class TrainingError(PrivatizerError, RuntimeError):
    """Training cannot go on, for instance because a loss is no longer finite."""


class RefusedError(PrivatizerError, RuntimeError):
    """A release was refused because the evidence does not support it."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class MissingExtraError(PrivatizerError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    if extra == "onnx":  # ONNX Runtime's official builds report to Microsoft unless told not to
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}. In the project's folder, run: pip install '.[{extra}]'"
        ) from error
