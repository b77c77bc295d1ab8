"""A report section that shows scans with their heatmaps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from octlearn.model.saved import SavedModel
from octlearn.prepare.extraction import extract_bscan
from octlearn.report.page import ScanFigure, Section, compute_scan_key
from octlearn.report.rendering import encode_image, render_overlay, resize_to_fit
from octlearn.report.sections import MAP_LEGEND
from octlearn.saliency.explainer import Explainer
from octlearn.scans.pixels import iter_original_scans
from octlearn.scans.table import Scans

MAX_CASES = 9
_MAX_IMAGE_SIDE = 720


def build_case_section(title: str, about: str, model: SavedModel, scans: Scans, captions: Sequence[str]) -> Section:
    """Show each of `scans` with its caption. Only the B-scan's panel is shown, as the rest can hold a name."""
    explainer = Explainer(model) if model.card.kind == "network" and len(scans) else None
    section = Section(title, [about, MAP_LEGEND] if explainer else [about])
    for index, (row, caption) in enumerate(zip(scans.table.itertuples(), captions, strict=True)):
        ((_, pixels),) = iter_original_scans(scans.select_rows([index]))
        if not isinstance(pixels, np.ndarray):
            continue
        image, _, region, panel = extract_bscan(pixels)
        if not region:
            section.paragraphs.append(f"{Path(row.path).name} is not shown, as no B-scan was found in it: {caption}")
            continue
        parts = [row.patient and f"Patient {row.patient}", row.eye, row.visit, Path(row.path).name]
        details = ", ".join(filter(None, [*parts, row.slice and f"slice {row.slice}"]))
        if explainer:
            (explanation,) = explainer([pixels])
            heatmap = explanation.heatmap[panel.slices][:: -1 if panel.is_flipped else 1]
            image = render_overlay(image, heatmap, "")
            details += f". Colored: signs of {explanation.shows}."
        content = encode_image(resize_to_fit(image, _MAX_IMAGE_SIDE), ".jpg")
        section.scans.append(ScanFigure(caption, details, content, compute_scan_key(row.path, row.frame)))
    return section
