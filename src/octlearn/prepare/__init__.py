"""Preprocessing, fingerprints and the cache."""
