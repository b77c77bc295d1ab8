"""A short signature of a scan's fine texture, which survives recompression and resizing."""

import cv2
import numpy as np

from octlearn.prepare.retina import shrink

_ROWS, _COLUMNS = 32, 26
SIZE = _ROWS * (_COLUMNS - 2) // 4
# Unrelated real scans have a similarity below 0.3, and a resized or recompressed copy at least 0.77.
MATCH_THRESHOLD = 0.75
_BLOCK_SIZE = 2048


def compute_fingerprint(scan: np.ndarray) -> np.ndarray:
    """Return `SIZE` bytes: the signs of a thumbnail's second horizontal derivative."""
    thumbnail = cv2.resize(
        shrink(scan, 4 * _ROWS, 4 * _COLUMNS).astype(np.float32), (_COLUMNS, _ROWS), interpolation=cv2.INTER_AREA
    )
    # Layers are horizontal, so this leaves only what is specific to one exposure.
    curvature = np.diff(thumbnail, 2, axis=1)
    return np.packbits([curvature > 0.25, curvature < -0.25])


def match_fingerprints(
    queries: np.ndarray, references: np.ndarray, threshold: float = MATCH_THRESHOLD, *, symmetric: bool = False
) -> np.ndarray:
    """Find the pairs of fingerprints whose cosine similarity exceeds `threshold`.

    Args:
        queries: Fingerprints, shape (num_queries, SIZE).
        references: Fingerprints, shape (num_references, SIZE).
        threshold: The similarity above which a pair matches.
        symmetric: Whether (i, j) matches exactly if (j, i) does, so that pairs with i > j may be omitted.

    Returns:
        Indices into `queries` and `references`, shape (num_pairs, 2).
    """
    pairs = [np.empty((0, 2), int)]
    for first in range(0, len(queries), _BLOCK_SIZE):
        block = _unpack_unit_vectors(queries[first : first + _BLOCK_SIZE])
        for second in range(first if symmetric else 0, len(references), _BLOCK_SIZE):
            similarity = block @ _unpack_unit_vectors(references[second : second + _BLOCK_SIZE]).T
            pairs.append(np.argwhere(similarity > threshold) + (first, second))
    return np.concatenate(pairs)


def _unpack_unit_vectors(fingerprints: np.ndarray) -> np.ndarray:
    brighter, darker = np.split(np.unpackbits(fingerprints, axis=1).astype(np.float32), 2, axis=1)
    # A scan with almost no texture matches nothing.
    return (brighter - darker) / np.sqrt(np.maximum((brighter + darker).sum(axis=1, keepdims=True), 64))


def flip_fingerprints(fingerprints: np.ndarray, *, horizontal: bool = True, vertical: bool = False) -> np.ndarray:
    """Return the fingerprints that mirrored copies of the scans have, in the same shape (num_scans, SIZE)."""
    bits = np.unpackbits(fingerprints, axis=1).reshape(-1, 2, _ROWS, _COLUMNS - 2)
    flipped = bits[:, :, :: -1 if vertical else 1, :: -1 if horizontal else 1]
    return np.packbits(flipped.reshape(len(bits), 8 * SIZE), axis=1)


def find_repeated_scans(fingerprints: np.ndarray) -> list[list[int]]:
    """Return the pairs of row indices whose scans match, as they are or mirrored horizontally."""
    variants = (fingerprints, flip_fingerprints(fingerprints))
    pairs = [match_fingerprints(fingerprints, variant, symmetric=True) for variant in variants]
    return np.concatenate(pairs).tolist()
