"""Prediction, review rules, volume aggregation and the leakage check."""
