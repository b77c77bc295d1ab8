"""`explain`: heatmaps of where a model looked."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from octlearn.errors import OctlearnError, UnreadableScan
from octlearn.inference.tables import raise_if_incomplete
from octlearn.model.saved import SavedModel, open_model
from octlearn.saliency.explainer import Explainer, Explanation
from octlearn.saliency.outputs import HeatmapWriter
from octlearn.scans.loading import Columns, ScanSource, load_scans
from octlearn.scans.names import normalize_class_name
from octlearn.scans.pixels import iter_original_scans
from octlearn.scans.table import Scans
from octlearn.utils.allocator import retain_freed_memory
from octlearn.utils.logging import track_progress
from octlearn.utils.parallel import map_in_parallel
from octlearn.utils.paths import StrPath, to_absolute_path

_BATCH_SIZE = 8
_RESULT_FIELDS = ("prediction", "confidence", "review", "shows")
# A row index, the scan or its read error, and each model's explanation.
_Case = tuple[int, np.ndarray | OctlearnError, Sequence[Explanation]]


def explain(
    model: SavedModel | StrPath,
    data: ScanSource,
    out: StrPath,
    *,
    class_name: str | None = None,
    raw: bool = False,
    compare: Sequence[SavedModel | StrPath] = (),
    kind: str = "evidence",
    pattern: str | None = None,
    columns: Columns = None,
) -> pd.DataFrame:
    """Draw each scan's class activation map.

    Args:
        model: A model, its directory, or "starter".
        data: Paths, PIL images or arrays.
        out: The directory for the images.
        class_name: The class to show. The default is each scan's most probable disease.
        raw: Also save each map as a float32 array of the scan's shape.
        compare: Further models, whose maps are drawn to the right.
        kind: "evidence" or "grad-cam".
        pattern: A naming scheme for the paths, which replaces all inference from them.
        columns: The sheet's header for a role, such as `{"patient": "Hospital No"}`.

    Returns:
        One row per scan, with the first model's prediction and the path of the `picture`.
    """
    models = [open_model(each) for each in (model, *compare)]
    class_names = [_find_class_name(each, class_name) for each in models]
    scans, output_directory = load_scans(data, pattern, columns, labels=False, patients=False), to_absolute_path(out)
    titles = [f"{each.path.name if each.path else 'model'}: " if compare else "" for each in models]
    writer = HeatmapWriter(output_directory, scans, titles, raw)
    explainers = [Explainer(each, kind, name) for each, name in zip(models, class_names, strict=True)]
    writer.write_marker()

    def write_case(case: _Case) -> tuple[int, dict[str, object] | OctlearnError]:
        index, scan, explanations = case
        if isinstance(scan, OctlearnError):
            return index, scan
        row = {name: getattr(explanations[0], name) for name in _RESULT_FIELDS}
        return index, row | {"picture": str(writer.write_scan(index, scan, explanations))}

    rows, unreadable = {}, dict(scans.report.unreadable)
    with track_progress("Explaining", len(scans)) as advance:
        for index, outcome in map_in_parallel(write_case, _iter_cases(scans, explainers), chunk_size=1):
            if isinstance(outcome, UnreadableScan):
                unreadable[scans.table.path[index]] = str(outcome)
            elif isinstance(outcome, dict):
                rows[index] = outcome
            writer.finish_scan(index)
            advance(1)
    table = scans.table.loc[list(rows), ["path", "slice"]].join(pd.DataFrame(rows.values(), list(rows)))
    raise_if_incomplete(scans.name, table, unreadable, output_directory)
    return table.reset_index(drop=True)


def _iter_cases(scans: Scans, explainers: Sequence[Explainer]) -> Iterator[_Case]:
    retain_freed_memory()
    stream = iter_original_scans(scans)
    while batch := dict(itertools.islice(stream, _BATCH_SIZE)):
        readable = {index: scan for index, scan in batch.items() if isinstance(scan, np.ndarray)}
        by_model = [explainer(list(readable.values())) if readable else [] for explainer in explainers]
        explanations = dict(zip(readable, zip(*by_model, strict=True), strict=True))
        yield from ((index, scan, explanations.get(index, ())) for index, scan in batch.items())


def _find_class_name(model: SavedModel, name: str | None) -> str | None:
    names = {normalize_class_name(each): each for each in model.classes}
    if name is not None and normalize_class_name(name) not in names:
        raise OctlearnError(f"--class {name}: the model has no such class. Choose from {', '.join(model.classes)}.")
    return None if name is None else names[normalize_class_name(name)]
