"""One trial of a study: fit, predict its test sets, and store the result in a file of its own."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from octlearn.errors import Diverged, MissingInput, OctlearnError
from octlearn.inference.leakage import PRETRAINED_REMEDY
from octlearn.metrics.calibration import softmax
from octlearn.model.backends import check_finite_outputs
from octlearn.pipeline.estimators import get_estimator_class
from octlearn.pipeline.estimators.base import Estimator, FitResult
from octlearn.pipeline.plan import plan_run
from octlearn.pipeline.pool_limits import limit_read_pools
from octlearn.prepare.dataset import DataRole
from octlearn.scans.classes import resolve_classes
from octlearn.studies.protocol import TrialSplit
from octlearn.studies.spec import Study
from octlearn.studies.trials import Trial
from octlearn.utils.atomic import write_text
from octlearn.utils.text import format_truncated_list

TrialResult = dict[str, Any]
_MAX_TSNE_POINTS = 300


def create_trial_estimator(trial: Trial, split: TrialSplit, study: Study, device: str) -> Estimator:
    inputs = split.inputs
    classes = resolve_classes(f"Task {trial.task.name}", inputs.target.label, inputs.source.label, study.healthy)
    if classes.is_multilabel:
        raise OctlearnError(f"Task {trial.task.name}: a study needs one class per scan, but some labels have several.")
    if unknown := sorted({label for test in split.tests.values() for label in test.label} - set(classes.predicted)):
        raise OctlearnError(
            f"Task {trial.task.name}: class {format_truncated_list(unknown)} is tested but has no training label. "
            "Give more labels, or rename it or leave it out with `map`."
        )
    encoder = trial.config.encoder
    if encoder and any(encoder.may_have_learned(table).any() for table in split.tests.values()):
        raise MissingInput(f"Its encoder has learned some of the test scans. {PRETRAINED_REMEDY}.")
    estimator_class = get_estimator_class(trial.config)
    inputs = limit_read_pools(inputs, estimator_class.get_max_pool_size(trial.config))
    return estimator_class(plan_run(trial.config, inputs, classes), trial.seed, device)


def compute_trial_hash(estimator: Estimator, trial: Trial, split: TrialSplit, study: Study) -> str:
    """Return a hash of everything that the result depends on, which excludes the machine and the data's location."""
    tests = {name: [*table.digest, *table.label] for name, table in split.tests.items()}
    return estimator.plan.compute_hash(trial.seed, tests, _needs_tsne(trial, study))


def execute_trial(estimator: Estimator, trial: Trial, split: TrialSplit, study: Study, result_path: Path) -> None:
    checkpoint_path = result_path.with_suffix(".checkpoint")
    try:
        fitted = estimator.fit(checkpoint_path)
        result = _score_trial(estimator, fitted, split)
        if _needs_tsne(trial, study):
            result["tsne"] = _compute_tsne(fitted, split)
    except Diverged as error:
        result = {"failed": str(error)}
    if estimator.is_main_process:
        write_text(result_path, json.dumps(result))
        checkpoint_path.unlink(missing_ok=True)
    estimator.wait_for_processes()


def _score_trial(estimator: Estimator, fitted: FitResult, split: TrialSplit) -> TrialResult:
    logits = {name: fitted.predict(table.image.to_numpy())[0] for name, table in split.tests.items()}
    check_finite_outputs(*logits.values())
    return {
        "classes": estimator.plan.classes.predicted,
        "labels_read": sum(
            len(estimator.plan.tables.get(role, ())) for role in (DataRole.LABELED, DataRole.VALIDATION)
        ),
        "backbone": estimator.architecture,
        "steps": len(fitted.history),
        "seconds": fitted.seconds,
        "tests": {name: softmax(values).round(6).tolist() for name, values in logits.items()},
    }


def _needs_tsne(trial: Trial, study: Study) -> bool:
    return study.tsne and bool(trial.task.source) and (trial.seed, trial.fold) == (study.seeds[0], 0)


def _compute_tsne(fitted: FitResult, split: TrialSplit) -> dict[str, list]:
    from sklearn.manifold import TSNE

    domains = {"source": split.inputs.source, "target": split.tests[""]}
    points = pd.concat(
        table.sample(min(len(table), _MAX_TSNE_POINTS), random_state=0).assign(domain=name)
        for name, table in domains.items()
    )
    features = fitted.predict(points.image.to_numpy())[1]
    x, y = TSNE(perplexity=min(30, len(points) / 4), init="random", random_state=0).fit_transform(features).T
    return {"x": x.tolist(), "y": y.tolist(), "label": list(points.label), "domain": list(points.domain)}
