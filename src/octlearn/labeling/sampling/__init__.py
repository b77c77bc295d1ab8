"""Active-learning sampler and feature extraction."""
