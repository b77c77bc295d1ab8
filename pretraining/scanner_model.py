"""What another scanner would make of a preprocessed scan. Tensors have the shape (num_scans, 1, height, width)."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def simulate_scanner(images: Tensor) -> Tensor:
    """Vary vessel shadows, resolution, depth falloff, the display curve and speckle. Values stay in [0, 1]."""
    return torch.cat([_simulate_one_scanner(part) for part in images.split(2)])


def _sample_value(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(1).item()


def _sample_field(images: Tensor, row_grain: float, column_grain: float) -> Tensor:
    count, _, height, width = images.shape
    size = math.ceil(height / row_grain) + 1, math.ceil(width / column_grain) + 1
    return F.interpolate(torch.randn(count, 1, *size, device=images.device), (height, width), mode="bilinear")


def _simulate_one_scanner(images: Tensor) -> Tensor:
    _, _, height, width = images.shape
    depth = torch.linspace(0, 1, height, device=images.device)[:, None]
    if _sample_value(0, 1) < 0.4:
        shadows = (_sample_field(images, 1e9, _sample_value(3, 7))[:, :, :1] - 1.1).clamp(0, 0.6)
        images = images * (1 - shadows * (4 * depth - 1.2).clamp(-0.3, 1))
    if _sample_value(0, 1) < 0.6:
        size = round(height / _sample_value(1, 1.8)), round(width / _sample_value(1, 2.6))
        images = F.interpolate(F.interpolate(images, size, mode="bilinear"), (height, width), mode="bilinear")
    gain = (_sample_value(-0.6, 0.6) * (depth - 0.6) + 0.1 * _sample_field(images, 1e9, 80)).exp()
    images = (images.clamp(1e-4) ** math.exp(_sample_value(-0.55, 0.45))) * gain
    if _sample_value(0, 1) < 0.7:
        # Speckle falls with the root of the number of averaged frames. On a log display it is partly additive.
        strength, floor = 0.45 * _sample_value(0, 1) ** 1.3, _sample_value(0.05, 0.4)
        speckle = _sample_field(images, _sample_value(1, 3.2), _sample_value(1, 3.2))
        images = images + strength * (images + floor) * speckle / (1 + floor) * 1.3
    # Preprocessing stretches the contrast after the scanner has added its noise.
    sample = images[..., ::3, ::5].flatten(1)
    low, high = (sample.kthvalue(round(q * sample.shape[1]))[0].view(-1, 1, 1, 1) for q in (0.1, 0.997))
    return ((images - low) / (high - low).clamp(min=0.05)).clamp(0, 1)
