"""Synthetic scans, and a demonstration on them. They support no claim of accuracy."""
