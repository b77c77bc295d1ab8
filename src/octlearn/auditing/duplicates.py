"""Groups of the same scan: exact copies, and scans that were saved again, resized, cropped or mirrored."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from octlearn.auditing.keypoints import IDENTITY_ALIGNMENT, Alignment, detect_keypoints, iter_aligned_pairs
from octlearn.auditing.speckle import compute_speckle_correlation
from octlearn.prepare.extraction import extract_bscan
from octlearn.prepare.fingerprint import flip_fingerprints, match_fingerprints
from octlearn.prepare.preprocessing import BLANK_CONTRAST, PreprocessingConfig
from octlearn.prepare.store import ImageStore
from octlearn.scans.formats import read_frames
from octlearn.utils.logging import track_progress

# Uniform columns, so that a crop only shifts and scales them.
COMPARISON_CONFIG = PreprocessingConfig(width=288, focus=0)
_CANDIDATE_THRESHOLD = 0.5
# On real scans, neighboring slices and second exposures correlate by at most 0.2, and duplicates by at least 0.6.
SPECKLE_THRESHOLD = 0.55
# A scan with this many rejected candidates belongs to a dense series, and is not compared further.
_MAX_REJECTED_CANDIDATES = 8


def find_duplicate_groups(table: pd.DataFrame, store: ImageStore) -> list[list[int]]:
    """Return the row indices of each scan that occurs more than once.

    Args:
        table: Rows from `store.add_scans`.
        store: A store with `COMPARISON_CONFIG`.
    """
    # Blank frames all match each other, and are a separate finding.
    non_blank = np.flatnonzero(table.contrast >= BLANK_CONTRAST)
    groups = DisjointSet(non_blank.tolist())
    first_by_digest: dict[str, int] = {}
    for row, digest in zip(non_blank.tolist(), table.digest.iloc[non_blank], strict=True):
        groups.merge(row, first_by_digest.setdefault(digest, row))

    rows = list(first_by_digest.values())
    distinct = table.iloc[rows]
    scans = list(distinct.itertuples())
    read_pixels = lru_cache(32)(
        lambda index: extract_bscan(*read_frames(scans[index].path, [scans[index].frame])).pixels
    )
    rejected_counts = np.zeros(len(rows), int)
    for first, second, alignment, is_mirrored in _iter_candidate_pairs(distinct, store):
        is_same_volume = scans[first].volume and scans[first].volume == scans[second].volume
        is_dense_series = min(rejected_counts[[first, second]]) >= _MAX_REJECTED_CANDIDATES
        if is_same_volume or is_dense_series or groups.connected(rows[first], rows[second]):
            continue
        other = np.fliplr(read_pixels(second)).copy() if is_mirrored else read_pixels(second)
        if compute_speckle_correlation(read_pixels(first), other, scans[first].region, alignment) > SPECKLE_THRESHOLD:
            groups.merge(rows[first], rows[second])
        else:
            rejected_counts[[first, second]] += 1
    return sorted(sorted(group) for group in groups.subsets() if len(group) > 1)


def _iter_candidate_pairs(table: pd.DataFrame, store: ImageStore) -> Iterator[tuple[int, int, Alignment, bool]]:
    if len(table) < 2:
        return
    fingerprints = np.array(list(table.fingerprint))
    for others, is_mirrored in ((fingerprints, False), (flip_fingerprints(fingerprints), True)):
        for first, second in match_fingerprints(fingerprints, others, _CANDIDATE_THRESHOLD, symmetric=True).tolist():
            if first < second:
                yield first, second, IDENTITY_ALIGNMENT, is_mirrored
    keypoints = []
    with track_progress("Comparing", len(table)) as advance:
        for image, region in zip(table.image, table.region, strict=True):
            keypoints.append(detect_keypoints(store.get_images([image])[0], region))
            advance(1)
    yield from ((*pair, False) for pair in iter_aligned_pairs(keypoints))
