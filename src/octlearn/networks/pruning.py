"""Structured pruning of a ConvNeXt's MLPs to the hidden units that OCT scans need."""

from collections.abc import Callable
from typing import Any

import torch
from timm.models.convnext import ConvNeXtBlock
from torch import Tensor, nn

from octlearn.networks.classifier import Classifier

_MAX_POSITIONS = 16_000
_RIDGE_PENALTY = 3e-3
_BATCH_SIZE = 8
# Unit counts are rounded to a multiple of this, for vectorized matrix products.
_SIMD_WIDTH = 16


def find_prunable_blocks(network: Classifier) -> list[Any]:
    blocks = (module for module in network.modules() if isinstance(module, ConvNeXtBlock))
    return [block for block in blocks if not block.use_conv_mlp and block.gamma is not None]


def truncate_hidden_units(network: Classifier, fraction: float) -> None:
    """Give the network the shape that `prune_hidden_units` leaves, by keeping the first units."""
    for block in find_prunable_blocks(network):
        _keep_units(block.mlp, torch.arange(_count_kept_units(block, fraction)))


@torch.no_grad()
def prune_hidden_units(network: Classifier, images: Tensor, fraction: float) -> None:
    """Drop a `fraction` of each block's hidden units, and refit the rest on `images`.

    Each block is fitted to the unpruned network's feature maps, and so also corrects the error of the blocks before it.
    """
    blocks = find_prunable_blocks(network)

    def apply_layer(layer: Callable[[Tensor], Tensor], feature_maps: Tensor) -> Tensor:
        with network.autocast():
            return torch.cat([layer(batch) for batch in feature_maps.split(_BATCH_SIZE)]).float()

    reference = pruned = network.normalize_images(images)
    for layer in _flatten_layers(network.get_submodule("encoder.body")):
        reference = apply_layer(layer, reference)
        if layer in blocks:
            inputs = _flatten_spatial(apply_layer(layer.conv_dw, pruned))
            rows = torch.randperm(len(inputs))[:_MAX_POSITIONS]
            with network.autocast():
                hidden = layer.mlp.act(layer.mlp.fc1(layer.norm(inputs[rows]))).float()
            targets = _flatten_spatial(reference)[rows]
            _refit_block(
                layer,
                hidden,
                targets - _flatten_spatial(pruned)[rows],
                targets.std(0),
                _count_kept_units(layer, fraction),
            )
        if layer is blocks[-1]:
            break
        pruned = apply_layer(layer, pruned)


def _count_kept_units(block: Any, fraction: float) -> int:
    units = block.mlp.fc1.out_features
    return min(units, _SIMD_WIDTH * max(1, round((1 - fraction) * units / _SIMD_WIDTH)))


def _flatten_layers(module: nn.Module) -> list[Any]:
    if isinstance(module, ConvNeXtBlock) or not list(module.children()):
        return [module]
    return [layer for child in module.children() for layer in _flatten_layers(child)]


def _flatten_spatial(feature_maps: Tensor) -> Tensor:
    return feature_maps.permute(0, 2, 3, 1).flatten(0, 2)


def _refit_block(block: Any, hidden: Tensor, targets: Tensor, std: Tensor, count: int) -> None:
    """Fit the output layer by ridge regression, regularized toward the pretrained weights."""
    mean = hidden.mean(0)
    hidden = hidden - mean
    covariance, cross = ((hidden.T @ other / len(hidden)).cpu() for other in (hidden, targets))
    units = _select_units_greedily(covariance, cross / std.cpu().clamp(min=1e-12), count)
    _keep_units(block.mlp, units)
    covariance, output, gamma = covariance[units][:, units], block.mlp.fc2, block.gamma
    penalty = _RIDGE_PENALTY * covariance.diagonal().mean() + 1e-12
    pretrained = (output.weight.T * gamma).cpu()
    weights = torch.linalg.solve(covariance + penalty * torch.eye(count), cross[units] + penalty * pretrained).to(gamma)
    # The block scales its output by gamma, which must be large enough to divide by.
    min_magnitude = 0.05 * gamma.abs().mean()
    gamma.copy_(torch.where(gamma.abs() < min_magnitude, min_magnitude, gamma))
    output.weight.copy_((weights / gamma).T)
    output.bias.copy_((targets.mean(0) - mean[units] @ weights) / gamma)


def _select_units_greedily(covariance: Tensor, cross: Tensor, count: int) -> Tensor:
    """Forward selection: repeatedly add the unit that explains the most residual variance."""
    variance, cross = covariance.diagonal().clone(), cross.clone()
    floor = 1e-4 * variance.mean() + 1e-12
    factors = covariance.new_zeros(count, len(covariance))
    selected: list[int] = []
    for row in range(count):
        residual_variance = variance.clamp(min=0) + floor
        gains = cross.square().sum(1) / residual_variance
        gains[selected] = -1
        selected.append(unit := int(gains.argmax()))
        factors[row] = (covariance[unit] - factors[:row, unit] @ factors[:row]) / residual_variance[unit].sqrt()
        cross.addr_(factors[row], cross[unit] / residual_variance[unit].sqrt(), alpha=-1)
        variance -= factors[row] ** 2
    return torch.tensor(selected)


def _keep_units(mlp: Any, units: Tensor) -> None:
    for layer, name, axis in ((mlp.fc1, "weight", 0), (mlp.fc1, "bias", 0), (mlp.fc2, "weight", 1)):
        old = getattr(layer, name)
        setattr(layer, name, nn.Parameter(old.detach().index_select(axis, units.to(old.device)), old.requires_grad))
    mlp.fc1.out_features = mlp.fc2.in_features = len(units)
