"""The optimizer, and its learning rate at each step."""

import math

import torch
from torch import nn

from octlearn.model.settings import Settings

_WARMUP_FRACTION = 0.15
# The TLSDA authors' 0.0003 per step over their 50,000 steps, so that a shorter run decays as far.
_INVERSE_DECAY = 15


def build_optimizer(objective: nn.Module, encoder: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    encoder_parameters = set(encoder.parameters())
    trainable = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trainable if p not in encoder_parameters], "rate": 1.0},
        {"params": [p for p in trainable if p in encoder_parameters], "rate": settings.backbone_rate},
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, weight_decay=settings.weight_decay, fused=True)
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)


def set_learning_rate(
    optimizer: torch.optim.Optimizer, peak_rate: float, schedule: str, step: int, num_steps: int
) -> None:
    factor = 1.0
    if schedule == "inverse":
        factor = (1 + _INVERSE_DECAY * step / num_steps) ** -0.75
    elif schedule == "one-cycle":
        progress = (step + 0.5) / num_steps
        distance_from_peak = (
            1 - progress / _WARMUP_FRACTION
            if progress < _WARMUP_FRACTION
            else (progress - _WARMUP_FRACTION) / (1 - _WARMUP_FRACTION)
        )
        factor = (1 + math.cos(math.pi * distance_from_peak)) / 2
    for group in optimizer.param_groups:
        group["lr"] = peak_rate * factor * group["rate"]
