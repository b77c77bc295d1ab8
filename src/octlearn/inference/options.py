"""Validation of the options that `predict` and `evaluate` share."""

from octlearn.errors import OctlearnError
from octlearn.inference.aggregation import UNITS
from octlearn.metrics.screening import Threshold
from octlearn.model.saved import SavedModel


def validate_unit(model: SavedModel, per: str | None) -> None:
    if per not in (None, *UNITS):
        raise OctlearnError(f"--per must be one of {', '.join(UNITS)}, got {per}.")
    if per not in (None, "scan"):
        _require_healthy_class(model, f"--per {per}")


def validate_screening_option(model: SavedModel, option: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise OctlearnError(f"{option} must be a number from 0 to 1, such as 0.95, got {value}.")
    _require_healthy_class(model, option)


def parse_threshold(
    model: SavedModel, threshold: float | str | None, per: str | None
) -> tuple[float | None, str | None]:
    """Return the threshold's value, and the unit: `per`, or else the one that the threshold carries."""
    validate_unit(model, per)
    if threshold is None:
        return None, per
    text, _, unit = str(threshold).partition("/")
    unit = threshold.per if isinstance(threshold, Threshold) else unit
    try:
        value = float(text)
    except ValueError:
        raise OctlearnError(f"--threshold must be a number such as 0.31 or 0.31/eye, got {threshold}.") from None
    validate_screening_option(model, "--threshold", value)
    if unit and unit not in UNITS:
        raise OctlearnError(f"--threshold {threshold}: the unit must be one of {', '.join(UNITS)}.")
    if unit and per not in (None, unit):
        raise OctlearnError(
            f"--threshold {value:g} was selected per {unit}, and does not hold per {per}. "
            f"Use --per {unit}, or select another with `evaluate --per {per} --sensitivity`."
        )
    return value, unit or per


def _require_healthy_class(model: SavedModel, option: str) -> None:
    if model.card.healthy is None:
        raise OctlearnError(
            f"{option} needs to know which of {', '.join(model.classes)} is healthy. Train with --healthy NAME."
        )
