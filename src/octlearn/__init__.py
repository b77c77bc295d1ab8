"""Train a retinal OCT classifier from a few labels. For research; not a medical device."""

import importlib
from typing import TYPE_CHECKING, Any

from octlearn._version import __version__ as __version__
from octlearn.errors import OctlearnError, PartlyRead

if TYPE_CHECKING:
    from octlearn.api.audit import audit
    from octlearn.api.choose import choose
    from octlearn.api.evaluate import evaluate
    from octlearn.api.explain import explain
    from octlearn.api.export import export
    from octlearn.api.label import label
    from octlearn.api.model import Model, load
    from octlearn.api.predict import predict
    from octlearn.api.review import review
    from octlearn.api.split import split
    from octlearn.api.study import study
    from octlearn.api.train import train

__all__ = [
    "Model",
    "OctlearnError",
    "PartlyRead",
    "audit",
    "choose",
    "evaluate",
    "explain",
    "export",
    "label",
    "load",
    "predict",
    "review",
    "split",
    "study",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that each command loads only the libraries that it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'octlearn' has no attribute {name!r}")
    module_name = "model" if name in ("Model", "load") else name
    return getattr(importlib.import_module(f"octlearn.api.{module_name}"), name)


def __dir__() -> list[str]:
    return __all__
