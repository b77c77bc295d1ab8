"""Validation, timing and execution of a study's trials, and the writing of its results."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from octlearn.errors import MissingInput, OctlearnError
from octlearn.pipeline.estimators.base import Estimator
from octlearn.scans.sheets.io import write_sheet
from octlearn.studies.datasets import DatasetCache
from octlearn.studies.execution import compute_trial_hash, create_trial_estimator, execute_trial
from octlearn.studies.graders import compare_graders
from octlearn.studies.page import format_comparison_table, render_study_page
from octlearn.studies.protocol import TrialSplit, split_trial_data
from octlearn.studies.results import (
    COMPARISON_COLUMNS,
    Results,
    compute_run_metrics,
    iter_prediction_tables,
    summarize_runs,
)
from octlearn.studies.spec import Study
from octlearn.studies.trials import BY_PATIENT, Trial
from octlearn.utils.atomic import write_text
from octlearn.utils.logging import log_info, suppress_info_logs
from octlearn.utils.text import format_count, format_truncated_list

RUNS_DIRECTORY = "runs"
_PREDICTION_COLUMNS = [*COMPARISON_COLUMNS, "method", "seed", "fold", "path", "slice", "patient", "label", "prediction"]


@dataclass(frozen=True, repr=False)
class StudyOutcome:
    """What `study` returns. `results` is None if no trial has finished."""

    message: str
    results: Results | None = None

    def __repr__(self) -> str:
        if not self.results:
            return self.message
        table = format_comparison_table(self.results.summary, ["accuracy", "balanced_accuracy"]).to_string(index=False)
        return "\n".join([table, "", *self.results.notes, self.message])


class StudyRunner:
    def __init__(self, study: Study, datasets: DatasetCache, output_directory: Path, device: str) -> None:
        self._study, self._datasets, self._output_directory, self._device = study, datasets, output_directory, device
        self._notes: dict[str, None] = {}
        self._cached_splits: tuple[object, dict[object, TrialSplit]] = None, {}

    def validate_trials(self, trials: list[Trial]) -> list[tuple[Trial, Path]]:
        """Return the trials that can run, with their result files. Any mistake is raised here, before training."""
        runnable = []
        for trial in trials:
            split = self._split_data(trial)
            try:
                with suppress_info_logs():
                    name = compute_trial_hash(self._create_estimator(trial), trial, split, self._study)
            except MissingInput as error:
                self._notes[f"Not run: {trial.method} on {trial.task.name}. {error}"] = None
                continue
            runnable.append((trial, self._output_directory / RUNS_DIRECTORY / f"{name}.json"))
        for sheet in (sheet for task in self._study.tasks for sheet in task.graders.values()):
            self._datasets.get_scans(sheet, self._study.seeds[0])
        if not runnable:
            raise OctlearnError(f"No method of the study can run. {format_truncated_list(self._notes, 3, ' ')}")
        for note in self._notes:
            log_info(note)
        return runnable

    def estimate_seconds(self, trials: Iterable[Trial]) -> float:
        step_seconds: dict[object, float] = {}
        total = 0.0
        for trial in trials:
            num_predictions = sum(map(len, self._split_data(trial).tests.values()))
            with suppress_info_logs():
                total += self._create_estimator(trial).estimate_seconds(num_predictions, step_seconds)
        return total

    def run_trial(self, trial: Trial, result_path: Path) -> None:
        execute_trial(self._create_estimator(trial), trial, self._split_data(trial), self._study, result_path)

    def write_results(self, runnable: list[tuple[Trial, Path]]) -> StudyOutcome:
        """Write the tables and the page from all finished trials."""
        tables: list[pd.DataFrame] = []
        embeddings: dict[str, dict[str, pd.DataFrame]] = {}
        finished = [(trial, json.loads(path.read_bytes())) for trial, path in runnable if path.exists()]
        if missing_count := len(runnable) - len(finished):
            count = format_count(missing_count, "run")
            self._notes[f"Incomplete: {count} of other shards still missing from {RUNS_DIRECTORY}/."] = None
        for trial, result in finished:
            if "failed" in result:
                self._notes[f"Failed, and left out of the means: {trial}. {result['failed']}"] = None
                continue
            tables.extend(iter_prediction_tables(trial, self._split_data(trial), result))
            if "tsne" in result and trial.split == BY_PATIENT:
                embeddings.setdefault(trial.task.name, {})[trial.method] = pd.DataFrame(result["tsne"])
        if not tables:
            return StudyOutcome("\n".join(["No run has a result yet.", *self._notes]))

        predictions = pd.concat(tables, ignore_index=True)
        runs = compute_run_metrics(predictions, self._study)
        summary = summarize_runs(runs, predictions, self._study)
        graders = compare_graders(self._study, self._datasets, predictions)
        results = Results(predictions, runs, summary, graders, embeddings, list(self._notes))
        sheets = {"summary": summary, "runs": runs, "graders": graders}
        sheets["predictions"] = predictions[[*_PREDICTION_COLUMNS, *predictions.filter(regex="^p_")]]
        for name, table in sheets.items():
            if len(table):
                write_sheet(table, self._output_directory / f"{name}.csv")
        write_text(self._output_directory / "report.html", render_study_page(self._study, results))
        return StudyOutcome(f"The tables and report.html are in {self._output_directory}.", results)

    def _create_estimator(self, trial: Trial) -> Estimator:
        return create_trial_estimator(trial, self._split_data(trial), self._study, self._device)

    def _split_data(self, trial: Trial) -> TrialSplit:
        """Consecutive trials differ only in their method, so the latest split is cached."""
        key = trial.task.name, trial.split, trial.labels, trial.seed, trial.fold
        if key != self._cached_splits[0]:
            self._cached_splits = key, {}
        splits, preprocessing = self._cached_splits[1], trial.config.settings.preprocessing
        if preprocessing not in splits:
            splits[preprocessing] = split_trial_data(trial, self._datasets)
        return splits[preprocessing]
