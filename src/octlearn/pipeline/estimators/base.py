"""The interface of an estimator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from octlearn.methods.registry import MethodConfig
from octlearn.prepare.dataset import DataRole

if TYPE_CHECKING:
    from octlearn.pipeline.plan import RunPlan


@dataclass(frozen=True)
class SerializedModel:
    """A fitted estimator as the files and card fields of a saved model. `predict` runs those files on stored images."""

    kind: str
    files: dict[str, bytes]
    predict: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    recipe: dict[str, Any] = field(default_factory=dict)
    weights_license: str = "none: no pretrained weights"
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class FitResult:
    """A fitted estimator.

    Attributes:
        predict: Maps indices of stored images to logits (num_scans, num_classes) and features (num_scans, width).
        serialize: Converts it for saving.
        seconds: The time spent on fitting, including that before a resume.
        history: The loss and accuracy of each step.
    """

    predict: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    serialize: Callable[[], SerializedModel]
    seconds: float
    history: list[dict[str, Any]] = field(default_factory=list)


class Estimator(ABC):
    """Fits one plan. No method changes the estimator, so they may be called in any order."""

    # The backbone's name, and the number of optimizer steps, if it trains a network.
    architecture = ""
    step_count = 0
    is_main_process = True

    def __init__(self, plan: "RunPlan", seed: int, device: str = "auto") -> None:
        self.plan, self.seed = plan, seed

    @classmethod
    def get_max_pool_size(cls, config: MethodConfig) -> int:
        """Return the most unlabeled scans, and the most source scans, that the method gains from. 0 means no limit."""
        return 0

    @classmethod
    @abstractmethod
    def select_roles(cls, config: MethodConfig, available: Collection[DataRole]) -> set[DataRole]:
        """Return the roles that the method reads, given those that the user has scans for."""

    @abstractmethod
    def extract_initial_features(self, indices: np.ndarray) -> np.ndarray:
        """Return features of stored images that none of this run's labels has shaped, shape (num_scans, width)."""

    @abstractmethod
    def fit(self, checkpoint_path: Path | None = None) -> FitResult:
        """Fit a new model. A long fit saves its state at `checkpoint_path`, and resumes from there."""

    def describe_run(self) -> str:
        return f"Method {self.plan.config.method}."

    def estimate_seconds(self, num_predictions: int, step_seconds: dict[object, float]) -> float:
        """Estimate the time to fit and to predict. `step_seconds` caches measurements across estimators."""
        return 0

    def wait_for_processes(self) -> None:  # noqa: B027
        """Wait until all processes of a distributed run have reached this call."""
