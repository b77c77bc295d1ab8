"""The ways to fit a `RunPlan`, one module each, behind the interface in `base.py`."""

from octlearn.methods.registry import MethodConfig
from octlearn.pipeline.estimators.base import Estimator
from octlearn.utils.optional import import_torch_module


def get_estimator_class(config: MethodConfig) -> type[Estimator]:
    """Import the method's estimator, and with it the libraries that only this one needs."""
    module = import_torch_module(f"{__name__}.{config.estimator}", f"--method {config.method}")
    estimator_class: type[Estimator] = module.ESTIMATOR
    return estimator_class
