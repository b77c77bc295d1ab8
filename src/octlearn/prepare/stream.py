"""Parallel reading and preprocessing of a table's scans, in order and in bounded memory."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from octlearn.errors import NotAScan, UnreadableScan
from octlearn.prepare.cache import PreprocessingCache
from octlearn.prepare.preprocessing import PreprocessedScan, PreprocessingConfig, preprocess_scan
from octlearn.scans.formats import hash_content, read_frames
from octlearn.scans.formats.grayscale import validate_pixels
from octlearn.scans.table import Scans
from octlearn.utils.allocator import retain_freed_memory
from octlearn.utils.logging import log_info, track_progress
from octlearn.utils.parallel import map_in_parallel
from octlearn.utils.text import format_count, format_counts, format_truncated_list

_Outcome = PreprocessedScan | UnreadableScan | NotAScan
_Job = Callable[[], _Outcome]


def iter_preprocessed_scans(
    scans: Scans, preprocessing: PreprocessingConfig, title: str = "Reading"
) -> Iterator[tuple[int, PreprocessedScan | UnreadableScan]]:
    """Yield each row's index with its preprocessed scan, or with the error that reading gave.

    Images that are not B-scans are omitted, and their counts are logged.
    """
    retain_freed_memory()
    skipped_counts: Counter[str] = Counter()
    other_images: list[str] = []
    # Slices, arrays and labeled files are known to be scans. They are kept, and flagged as having no retina.
    table = scans.table
    is_standalone = ((table.slice == 0) & (table.label == "") & (scans.arrays is None)).tolist()
    with track_progress(title, len(scans)) as advance:
        for index, outcome in enumerate(map_in_parallel(_run_job, _iter_jobs(scans, preprocessing))):
            advance(1)
            if isinstance(outcome, NotAScan):
                skipped_counts[str(outcome)] += 1
            elif isinstance(outcome, PreprocessedScan) and outcome.panel.is_other_image and is_standalone[index]:
                other_images.append(scans.table.path.iloc[index])
            else:
                yield index, outcome
    if skipped_counts:
        log_info(f"  skipped: {format_counts(skipped_counts)}")
    if other_images:
        names = format_truncated_list(other_images, 5)
        log_info(f"  skipped {format_count(len(other_images), 'image')} with no B-scan: {names}")


def _run_job(job: _Job) -> _Outcome:
    try:
        return job()
    except (UnreadableScan, NotAScan) as error:
        return error.with_traceback(None)


def _iter_jobs(scans: Scans, preprocessing: PreprocessingConfig) -> Iterator[_Job]:
    if (arrays := scans.arrays) is not None:
        for frame in scans.table.frame:
            yield partial(lambda array: preprocess_scan(validate_pixels(array), preprocessing), arrays[frame])
        return
    reader = _CachedReader(preprocessing)
    for path, rows in itertools.groupby(zip(scans.table.path, scans.table.frame, strict=True), lambda row: row[0]):
        frames = [frame for _, frame in rows]
        if len(frames) == 1:
            yield partial(reader.read_single, path, frames[0])
        else:
            yield from reader.iter_stack_jobs(path, frames)


class _CachedReader:
    def __init__(self, preprocessing: PreprocessingConfig) -> None:
        self._preprocessing = preprocessing
        self._cache = PreprocessingCache(preprocessing)

    def read_single(self, path: str, frame: int) -> PreprocessedScan:
        (key,) = self._get_keys(path, [frame])
        return self._cache.get(key) or self._preprocess_and_cache(key, *read_frames(path, [frame]))

    def iter_stack_jobs(self, path: str, frames: list[int]) -> Iterator[_Job]:
        """Decode a volume once, in this thread, and yield a preprocessing job for each slice."""
        num_yielded = 0
        try:
            keys = self._get_keys(path, frames)
            for key in keys:
                if not (cached := self._cache.get(key)):
                    break
                yield partial(lambda outcome: outcome, cached)
                num_yielded += 1
            if num_yielded < len(frames):
                for pixels, key in zip(read_frames(path, frames[num_yielded:]), keys[num_yielded:], strict=True):
                    yield partial(self._preprocess_and_cache, key, pixels)
                    num_yielded += 1
        except (UnreadableScan, NotAScan) as error:
            yield from [partial(lambda outcome: outcome, error)] * (len(frames) - num_yielded)

    def _get_keys(self, path: str, frames: list[int]) -> list[str]:
        content = hash_content(path)
        return [self._cache.get_key(content, frame) for frame in frames]

    def _preprocess_and_cache(self, key: str, pixels: np.ndarray) -> PreprocessedScan:
        preprocessed = preprocess_scan(pixels, self._preprocessing)
        self._cache.put(key, preprocessed)
        return preprocessed
