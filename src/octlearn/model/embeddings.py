"""A model's features of preprocessed images, cached on disk."""

import hashlib

import numpy as np

from octlearn.model.saved import SavedModel
from octlearn.prepare.store import ImageStore
from octlearn.utils.disk_cache import DiskCache
from octlearn.utils.logging import track_progress
from octlearn.utils.parallel import map_in_parallel

_MAX_CACHE_BYTES = 2**30


class Embedder:
    """Maps a uint8 image of shape (height, width) to float32 features. It may be called from several threads."""

    def __init__(self, model: SavedModel) -> None:
        self._infer, self._salt = model.infer, " ".join(model.card.files.values())
        self._cache = DiskCache("embeddings", _MAX_CACHE_BYTES)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        key = f"{self._salt} {hashlib.sha256(image.tobytes()).hexdigest()}"
        if cached := self._cache.get(key):
            return np.frombuffer(cached, np.float32)
        (features,) = self._infer(image[None])[1]
        self._cache.put(key, features.tobytes())
        return np.asarray(features)


def embed_stored_images(model: SavedModel, store: ImageStore, indices: np.ndarray) -> np.ndarray:
    """Return features of shape (num_scans, width)."""
    features = []
    with track_progress("Embedding", len(indices)) as advance:
        for row in map_in_parallel(Embedder(model), (store.get_images([index])[0] for index in indices)):
            features.append(row)
            advance(1)
    return np.stack(features)
