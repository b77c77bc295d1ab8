"""The image files that `explain` writes."""

import io
import itertools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from octlearn.errors import OctlearnError
from octlearn.report.rendering import encode_image, render_overlay, render_overview, render_thumbnail
from octlearn.scans.discovery.listing import MAPS_MARKER
from octlearn.scans.formats import remove_suffix
from octlearn.scans.formats.grayscale import convert_to_grayscale
from octlearn.scans.table import Scans
from octlearn.utils.atomic import write_bytes
from octlearn.utils.paths import get_common_directory, to_absolute_path
from octlearn.utils.text import format_truncated_list

if TYPE_CHECKING:
    from octlearn.saliency.explainer import Explanation


class HeatmapWriter:
    """Writes an image per scan and an overview per volume, in directories that mirror the input's.

    Args:
        output_directory: Refused if writing to it would replace a file that `explain` did not write.
        scans: The scans that will be written, by row index.
        titles: A caption prefix for each model.
        saves_arrays: Whether to also save the first model's heatmap as a `.npy` file.
    """

    def __init__(self, output_directory: Path, scans: Scans, titles: Sequence[str], saves_arrays: bool) -> None:
        self._directory, self._titles, self._saves_arrays = output_directory, titles, saves_arrays
        self._stems, self._overview_stems = _assign_stems(scans)
        _validate_output_directory(output_directory, scans, [*self._stems, *self._overview_stems.values()])
        self._volumes, self._slices = scans.table.volume.tolist(), scans.table.slice.tolist()
        self._remaining_counts = Counter(self._volumes)
        self._thumbnails: dict[str, dict[int, np.ndarray]] = {volume: {} for volume in self._overview_stems}

    def write_marker(self) -> None:
        """Mark a new directory, so that other commands do not take its images for scans."""
        if not self._directory.exists() or not any(self._directory.iterdir()):
            write_bytes(self._directory / MAPS_MARKER, b"This directory holds the images of octlearn explain.\n")

    def write_scan(self, index: int, scan: np.ndarray, explanations: Sequence["Explanation"]) -> Path:
        """Write one scan's files, and return its image's path. It may be called from several threads."""
        scan = convert_to_grayscale(scan)
        pairs = zip(explanations, self._titles, strict=True)
        panels = [
            render_overlay(scan, explanation.heatmap, title + explanation.caption) for explanation, title in pairs
        ]
        path, first = self._directory / f"{self._stems[index]}.png", explanations[0]
        write_bytes(path, encode_image(np.hstack(panels)))
        if self._saves_arrays:
            content = io.BytesIO()
            np.save(content, first.heatmap)
            write_bytes(path.with_suffix(".npy"), content.getvalue())
        if self._volumes[index] in self._thumbnails:
            caption = f"{self._slices[index]}: {first.caption}"
            self._thumbnails[self._volumes[index]][index] = render_thumbnail(scan, first.heatmap, caption)
        return path

    def finish_scan(self, index: int) -> None:
        """Write the overview of the scan's volume if this was its last slice."""
        volume = self._volumes[index]
        self._remaining_counts[volume] -= 1
        if not self._remaining_counts[volume]:
            self._write_overview(volume)

    def _write_overview(self, volume: str) -> None:
        if thumbnails := self._thumbnails.pop(volume, None):
            ordered = [thumbnails[index] for index in sorted(thumbnails, key=self._slices.__getitem__)]
            write_bytes(self._directory / f"{self._overview_stems[volume]}.png", encode_image(render_overview(ordered)))


def _assign_stems(scans: Scans) -> tuple[list[str], dict[str, str]]:
    """Return a distinct relative path without suffix for each scan, and for each volume's overview."""
    table, given = scans.table, to_absolute_path(scans.name)
    root = get_common_directory(table.path)
    if given.is_dir() and Path(root).is_relative_to(given):
        root = str(given)
    used: set[str] = set()

    def reserve_stem(stem: str) -> str:
        # Some file systems ignore case.
        candidates = itertools.chain([stem], (f"{stem} ({number})" for number in itertools.count(2)))
        name = next(name for name in candidates if name.casefold() not in used)
        used.add(name.casefold())
        return name

    files = [remove_suffix(path.removeprefix(root)).lstrip(os.sep).replace(":", "") for path in table.path]
    is_multiframe = (table.path.duplicated(keep=False) | (table.frame > 0)) & (table.slice > 0)
    stems = [
        reserve_stem(f"{file}_{number:03}" if is_numbered else file)
        for file, number, is_numbered in zip(files, table.slice, is_multiframe, strict=True)
    ]
    volumes = {
        name: rows for name, rows in table.groupby("volume", sort=False).indices.items() if name and len(rows) > 1
    }
    return stems, {name: reserve_stem(f"{files[rows[0]]}_overview") for name, rows in volumes.items()}


def _validate_output_directory(directory: Path, scans: Scans, stems: list[str]) -> None:
    if directory.is_file():
        raise OctlearnError(f"--out {directory}: this is a file. Give a directory.")
    resolved = directory.resolve()
    if scans.arrays is None and any(Path(path).resolve().is_relative_to(resolved) for path in set(scans.table.path)):
        raise OctlearnError(
            f"--out {directory}: the scans lie in it, and the images would be taken for scans. Give a new directory."
        )
    if directory.exists() and not (directory / MAPS_MARKER).exists():
        paths = (directory / (stem + suffix) for stem in stems for suffix in (".png", ".npy"))
        if existing := [path for path in paths if path.exists()]:
            names = format_truncated_list(existing, 2)
            raise OctlearnError(f"--out {directory}: it would replace {names}. Give a new directory.")
