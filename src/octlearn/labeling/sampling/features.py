"""Features of the candidate scans: the bundled encoder's, or a trained model's."""

from collections.abc import Iterator

import numpy as np

from octlearn.model.embeddings import Embedder
from octlearn.model.saved import SavedModel
from octlearn.prepare.preprocessing import BLANK_CONTRAST, PreprocessedScan
from octlearn.prepare.stream import iter_preprocessed_scans
from octlearn.scans.table import Scans
from octlearn.utils.parallel import map_in_parallel


def iter_scan_features(model: SavedModel, scans: Scans, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each of `rows` with its features, except those that are unreadable or blank."""
    # In file order, so that each volume is opened once.
    rows, embed = np.sort(rows), Embedder(model)
    stream = iter_preprocessed_scans(scans.select_rows(rows), model.card.preprocessing, "Comparing the scans")
    images = (
        (int(rows[index]), scan.image)
        for index, scan in stream
        if isinstance(scan, PreprocessedScan) and scan.contrast >= BLANK_CONTRAST
    )
    return map_in_parallel(lambda item: (item[0], embed(item[1])), images)
