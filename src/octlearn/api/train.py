"""`train`: from DATA to a saved model."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from octlearn.api.model import Model
from octlearn.methods.registry import DEFAULT, HOG_SVM, MethodConfig, resolve_method
from octlearn.model.saved import REPORT_SUFFIX, SavedModel, validate_model_directory
from octlearn.pipeline.cross_validation import cross_validate_probe
from octlearn.pipeline.diagnostics import compute_diagnostics
from octlearn.pipeline.estimators import get_estimator_class
from octlearn.pipeline.inputs import ListedInputs, list_inputs, read_inputs
from octlearn.pipeline.packaging import list_suspects, package_model
from octlearn.pipeline.plan import RunPlan, plan_run
from octlearn.pipeline.pool_limits import limit_listed_pools
from octlearn.prepare.store import ImageStore
from octlearn.report.output_path import validate_report_path
from octlearn.scans.classes import resolve_classes
from octlearn.scans.loading import Columns, ScanSource
from octlearn.utils.logging import log_info
from octlearn.utils.paths import StrPath, get_sidecar_path, to_absolute_path
from octlearn.utils.seeds import validate_seed
from octlearn.utils.text import format_duration


def train(
    data: ScanSource,
    out: StrPath | None = None,
    *,
    unlabeled: ScanSource | None = None,
    source: ScanSource | SavedModel | None = None,
    validation: ScanSource | None = None,
    map: Mapping[str, str] | None = None,
    keep_classes: bool = False,
    healthy: str | None = None,
    pattern: str | None = None,
    columns: Columns = None,
    method: str = DEFAULT,
    preset: str | None = None,
    set: Mapping[str, Any] | None = None,
    backbone: StrPath | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> Model:
    """Train a classifier.

    Args:
        data: The user's scans, with or without labels.
        out: The model directory to write. With it, a killed run resumes when it is started again.
        unlabeled: More scans from the same scanner.
        source: Labeled scans from another scanner, or a model to start from.
        validation: Further labels, for early stopping.
        map: New names of classes. An empty name leaves the class out.
        keep_classes: Also predict the classes that only the source has.
        healthy: The healthy class, if its name does not say so.
        pattern: A naming scheme for the paths, which replaces all inference from them.
        columns: The sheet's header for a role, such as `{"patient": "Hospital No"}`.
        method: A name in the method registry. "default" is "linear-probe", or "self-training" if an option asks for
            the training of a network.
        preset: Whose network, optimizer and length to use: "default", "tlsda" or "vat".
        set: Overrides of single settings.
        backbone: A timm name, a safetensors file, or a model whose encoder is used.
        steps: The number of optimizer steps of the whole run.
        seed: On one machine, one seed gives one model.
        device: "auto", "cpu", "cuda" or "mps".
        overwrite: Whether the model at `out` may be replaced.

    Returns:
        The model, with its `suspects`.
    """
    start_time = time.monotonic()
    model_directory = None if out is None else to_absolute_path(out)
    if model_directory:
        validate_model_directory(model_directory, overwrite)
        validate_report_path(get_sidecar_path(model_directory, REPORT_SUFFIX))
    validate_seed(seed)
    options = {"backbone": backbone and str(backbone), "steps": steps}
    overrides = {**(set or {}), **{name: value for name, value in options.items() if value is not None}}

    listed = list_inputs(data, unlabeled, source, validation, map or {}, pattern, columns)
    if listed.source_model and method in (HOG_SVM, "scratch"):
        log_info(f"{method} has no use for a source model, and goes on without.")
        listed = replace(listed, source_model=None)
    plan = _create_plan(listed, _resolve_config(listed, method, preset, overrides, device), healthy, keep_classes)
    estimator = get_estimator_class(plan.config)(plan, seed, device)
    log_info(estimator.describe_run())
    run_hash = plan.compute_hash(seed, estimator.describe_run(), plan.config.settings.backbone)
    checkpoint_path = model_directory and get_sidecar_path(model_directory, f".{run_hash}.checkpoint")

    probe = cross_validate_probe(plan, estimator)
    fitted = estimator.fit(checkpoint_path)
    serialized = fitted.serialize()
    diagnostics = compute_diagnostics(plan, probe, serialized)
    card, files, record = package_model(plan, serialized, diagnostics, fitted.history, map or {}, seed)
    model = Model(card, None, files, record)
    model.suspects = list_suspects(diagnostics)

    if model_directory and checkpoint_path and estimator.is_main_process:
        from octlearn.pipeline.training_report import write_sidecar_files

        model.save(model_directory, overwrite)
        checkpoint_path.unlink(missing_ok=True)
        write_sidecar_files(model_directory, model, plan, diagnostics, listed.target)
    estimator.wait_for_processes()
    log_info(f"Trained in {format_duration(time.monotonic() - start_time)}.")
    return model


def _resolve_config(
    listed: ListedInputs, method: str, preset: str | None, overrides: Mapping[str, Any], device: str
) -> MethodConfig:
    is_distributed = int(os.environ.get("WORLD_SIZE", "1")) > 1
    needs_network = device not in ("auto", "cpu") or is_distributed or bool(len(listed.validation))
    config = resolve_method(method, preset, overrides, needs_network)
    return listed.source_model.adapt_config(config, overrides) if listed.source_model else config


def _create_plan(listed: ListedInputs, config: MethodConfig, healthy: str | None, keep_classes: bool) -> RunPlan:
    listed = limit_listed_pools(listed, get_estimator_class(config).get_max_pool_size(config))
    inputs = read_inputs(listed, ImageStore(config.settings.preprocessing))
    if listed.source_model:
        classes = listed.source_model.resolve_classes(listed.target.name, inputs.target.label, healthy, keep_classes)
    else:
        classes = resolve_classes(listed.target.name, inputs.target.label, inputs.source.label, healthy, keep_classes)
    return plan_run(config, inputs, classes, listed.source_model)
