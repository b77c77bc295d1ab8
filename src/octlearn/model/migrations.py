"""Upgrades of model cards from earlier formats. No other module knows what those formats lacked."""

from typing import Any


def upgrade_card(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model.json with the fields of the current format. `format` keeps its stored value."""
    card = dict(stored)
    if stored["format"] < 2:
        # Not calibrated, and without thresholds: only blank scans and those with no retina are flagged.
        card["trust"] = {
            "temperature": 1,
            "unsure_below": 0,
            "quality": {},
            "unknown": "this model is from an early release, which neither estimated accuracy nor calibrated",
        }
    if stored["format"] < 3 and "settings" in stored["recipe"]:
        card["recipe"] = stored["recipe"] | {"settings": {"blocks": 0, "prune": 0} | stored["recipe"]["settings"]}
    if stored["format"] < 4:
        card["preprocessing"] = stored["preprocessing"] | {"locate": False}
    return card
