"""The import of modules that need the `torch` extra."""

import importlib
from types import ModuleType

from octlearn.errors import OctlearnError


def import_torch_module(name: str, purpose: str) -> ModuleType:
    """Import `name`. `purpose` starts the error message, and says what needs it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise OctlearnError(
            f"{purpose} needs PyTorch and timm, but {error.name} is not installed. "
            'In a clone of octlearn, run: pip install ".[torch]"'
        ) from None
    except (ImportError, RuntimeError, OSError) as error:
        raise OctlearnError(
            f"{purpose} needs PyTorch, which can't be loaded ({error}). Install torch and torchvision again, with one "
            "command from https://pytorch.org/get-started/locally/"
        ) from None
