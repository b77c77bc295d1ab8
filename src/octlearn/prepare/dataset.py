"""The scans that a run learns from, in one subset per role."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from octlearn.prepare.store import ImageStore


class DataRole(StrEnum):
    """The values are stored in model cards and seed the sampling, so they must not change."""

    SOURCE = "source"
    LABELED = "labeled"
    UNLABELED = "unlabeled"
    # The labeled and the unlabeled scans together, without labels.
    TARGET = "target"
    PSEUDO_LABELED = "guessed"
    VALIDATION = "validation"


@dataclass(frozen=True)
class Subset:
    """Scans in an `ImageStore`. Each attribute has shape (num_scans,).

    Attributes:
        images: Indices into the store.
        labels: Class indices, or -1 if unknown.
        bags: For multiple-instance learning, the index of the scan's volume if that has a disease label, else -1.
    """

    images: np.ndarray
    labels: np.ndarray
    bags: np.ndarray

    @classmethod
    def from_images(cls, images: np.ndarray, labels: np.ndarray | None = None) -> "Subset":
        unknown = np.full(len(images), -1)
        return cls(images, unknown if labels is None else labels, unknown)

    def __len__(self) -> int:
        return len(self.images)

    def select(self, indices: np.ndarray) -> "Subset":
        return Subset(self.images[indices], self.labels[indices], self.bags[indices])

    def sample_indices(self, count: int, balance: bool, rng: np.random.Generator) -> np.ndarray:
        """Return `count` indices from repeated shuffles of the subset or, if `balance`, of each class in rotation."""
        groups = self.labels if balance else np.zeros(len(self))
        group_ids = rng.permutation(np.unique(groups))
        count_per_group = -(-count // len(group_ids))
        streams = []
        for group_id in group_ids:
            members = np.flatnonzero(groups == group_id)
            epochs = np.tile(members, (-(-count_per_group // len(members)), 1))
            streams.append(rng.permuted(epochs, axis=1).ravel()[:count_per_group])
        return np.stack(streams, axis=1).ravel()[:count]


@dataclass(frozen=True)
class TrainingData:
    """Everything that an estimator reads.

    Attributes:
        classes: The model's `num_output_classes` classes, followed by those that only the source has.
        eye_group_ids: For an image index, an id that it shares with the other scans of its eye and visit.
    """

    store: ImageStore
    subsets: dict[DataRole, Subset]
    classes: list[str]
    num_output_classes: int
    healthy_index: int | None = None
    eye_group_ids: Mapping[int, int] = field(default_factory=dict)

    @property
    def labeled_count(self) -> int:
        return len(self.subsets.get(DataRole.LABELED, ()))

    def get_eye_groups(self, images: np.ndarray) -> np.ndarray:
        """Return an id for each image index, which only the scans of one eye and visit share."""
        return np.array([self.eye_group_ids.get(image, -1 - image) for image in images.tolist()], int)
