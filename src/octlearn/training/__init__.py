"""The trainer: stages, sampling, augmentation, pseudo-labels and checkpoints."""
