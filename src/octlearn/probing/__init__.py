"""A ridge classifier on frozen features, and its cross-validation."""
