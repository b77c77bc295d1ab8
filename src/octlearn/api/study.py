"""`study`: run a comparison of methods from a TOML file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from octlearn.errors import OctlearnError
from octlearn.studies.datasets import DatasetCache
from octlearn.studies.runner import RUNS_DIRECTORY, StudyOutcome, StudyRunner
from octlearn.studies.spec import PAPERS_DIRECTORY, find_study, read_study
from octlearn.studies.trials import list_trials
from octlearn.utils.logging import log_info, suppress_info_logs
from octlearn.utils.paths import StrPath, to_absolute_path
from octlearn.utils.text import format_count, format_duration


def study(
    file: StrPath,
    out: StrPath,
    *,
    data: StrPath | None = None,
    steps: int | None = None,
    set: Mapping[str, Any] | None = None,
    shard: str = "1/1",
    estimate: bool = False,
    device: str = "auto",
) -> StudyOutcome:
    """Run a study. Finished runs that are already in `out` are reused.

    Args:
        file: A study file, or the name of a bundled one.
        out: The directory for the results.
        data: The directory that the study's paths are relative to. The default is that of the study file.
        steps: The number of optimizer steps of every run.
        set: Overrides of settings, for every run.
        shard: "I/N", to do only every N-th run, starting with the I-th.
        estimate: Only estimate the time.
        device: "auto", "cpu", "cuda" or "mps".

    Returns:
        An object whose `results` has the tables `summary`, `runs`, `predictions` and `graders`.
    """
    path, output_directory = find_study(Path(file)), to_absolute_path(out)
    spec, (shard_number, num_shards) = read_study(path), _parse_shard(shard)
    is_occupied = output_directory.is_file() or output_directory.exists() and any(output_directory.iterdir())
    if is_occupied and not (output_directory / RUNS_DIRECTORY).is_dir():
        raise OctlearnError(f"{output_directory}: it holds something other than a study. Choose another --out.")
    root = to_absolute_path(data or ("." if path.parent == PAPERS_DIRECTORY else path.parent))
    with suppress_info_logs():
        trials = list_trials(spec, root, {**(set or {}), **({} if steps is None else {"steps": steps})})
    runner = StudyRunner(spec, DatasetCache(spec, root), output_directory, device)
    runnable = runner.validate_trials(trials)
    pending = {result: trial for trial, result in runnable[shard_number - 1 :: num_shards] if not result.exists()}
    duration = format_duration(runner.estimate_seconds(pending.values()))
    forecast = f"{format_count(len(pending), 'run')} to do, of {len(runnable):,}: about {duration}."
    if estimate:
        return StudyOutcome(forecast)
    log_info(forecast)
    (output_directory / RUNS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    for number, (result_path, trial) in enumerate(pending.items(), 1):
        log_info(f"Run {number} of {len(pending)}: {trial}")
        runner.run_trial(trial, result_path)
    return runner.write_results(runnable)


def _parse_shard(shard: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise OctlearnError(f"--shard must be I/N with I from 1 to N, got {shard}.")
    return int(match[1]), int(match[2])
