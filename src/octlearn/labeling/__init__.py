"""Active learning and the labeling page."""
