"""Augmentation of whole batches: (N, 1, H, W) tensors with values from 0 to 1."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F


def augment_scanner_style(images: Tensor) -> Tensor:
    """Vary what differs between eyes and scanners: field of view, shape, sharpness, contrast and noise."""
    return _augment_intensity(augment_geometry(images))


def augment_with_speckle(images: Tensor) -> Tensor:
    return _augment_intensity(_add_speckle_noise(augment_geometry(images)))


def crop_and_flip(images: Tensor) -> Tensor:
    """TLSDA's: enlarge by 256/224, take a random crop of the input's size, and flip half."""
    count, _, height, width = images.shape
    enlarged = F.interpolate(images, (height * 8 // 7, width * 8 // 7), mode="bilinear")
    crops = enlarged.unfold(2, height, 1).unfold(3, width, 1)
    rows, columns = (torch.randint(crops.shape[axis], (count,)) for axis in (2, 3))
    images = crops[torch.arange(count), :, rows, columns]
    return torch.where(_sample_uniform(images, 1) > 0, images.flip(3), images)


def add_noise(images: Tensor) -> Tensor:
    """Add the consistency methods' Gaussian noise: 0.15 of the standard deviation of ImageNet's pixels."""
    return images + 0.15 * 0.226 * torch.randn_like(images)


def _sample_uniform(images: Tensor, bound: float) -> Tensor:
    """Return one value in [-bound, bound) per scan."""
    return (torch.rand(len(images), 1, 1, 1, device=images.device) * 2 - 1) * bound


def augment_geometry(images: Tensor) -> Tensor:
    _, _, height, width = images.shape
    x = torch.linspace(-1, 1, width, device=images.device).view(1, 1, width, 1)
    y = torch.linspace(-1, 1, height, device=images.device).view(1, height, 1, 1)
    flip = torch.where(_sample_uniform(images, 1) > 0, 1.0, -1.0)
    grid_x = x * flip * _sample_uniform(images, 0.4).exp() + _sample_uniform(images, 0.12)
    bend = _sample_uniform(images, 0.15) * x + _sample_uniform(images, 0.25) * (x * x - 1 / 3)
    # Straightening leaves gentle waves, and a steep turn where a wide scan meets the optic disc.
    bend = bend + _sample_uniform(images, 0.1) * torch.sin(
        (4 + _sample_uniform(images, 2)) * x + _sample_uniform(images, torch.pi)
    )
    disc_bend = ((x * _sample_uniform(images, 1).sign() - 0.6) / 0.4).relu() ** 2
    bend = bend + _sample_uniform(images, 1) * disc_bend * (_sample_uniform(images, 1) > 0)
    grid_y = y * _sample_uniform(images, 0.25).exp() + _sample_uniform(images, 0.12) + bend
    grid = torch.cat(torch.broadcast_tensors(grid_x, grid_y), dim=3)
    return F.grid_sample(images, grid, align_corners=True)


def _add_speckle_noise(images: Tensor) -> Tensor:
    """Add the coarse speckle of a scanner that averages few frames, which is otherwise mistaken for edema."""
    count, _, height, width = images.shape
    coarse_size = [math.ceil(length / (1 + 1.5 * torch.rand(1).item())) for length in (height, width)]
    speckle = F.interpolate(torch.randn(count, 1, *coarse_size, device=images.device), (height, width), mode="bilinear")
    return (images + speckle * (images + 0.15) * _sample_uniform(images, 0.45).relu()).clamp(0, 1)


def _augment_intensity(images: Tensor) -> Tensor:
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    images = torch.lerp(images, blurred, _sample_uniform(images, 1)).clamp(1e-4, 1)
    images = images ** _sample_uniform(images, 0.45).exp() * _sample_uniform(images, 0.2).exp()
    speckle, noise = _sample_uniform(images, 0.25).relu(), _sample_uniform(images, 0.08).relu()
    return (images + torch.randn_like(images) * (images * speckle + noise)).clamp(0, 1)


_AUGMENTATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "scanner": augment_scanner_style,
    "grainy": augment_with_speckle,
    "crop-flip": crop_and_flip,
    "none": lambda images: images,
}


def apply_augmentation(images: Tensor, name: str, is_source: bool) -> Tensor:
    """Only a source gets extra speckle. The target's scans have their own, and more would hide lesions."""
    return _AUGMENTATIONS["grainy" if is_source and name == "scanner" else name](images)
