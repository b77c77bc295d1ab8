"""Duplicate detection, shortcut detection and the findings of `audit`."""
