"""Directory traversal, and metadata from paths and `--pattern`."""
