"""The network that every method trains: an encoder, a neck and a linear layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from octlearn.networks.encoders import Encoder


class Standardize(nn.BatchNorm1d):
    """Batch norm whose running statistics start as a cumulative mean, and so are accurate after a short run."""

    def forward(self, features: Tensor) -> Tensor:
        if self.training and self.num_batches_tracked is not None:
            self.momentum = max(0.1, 1 / (int(self.num_batches_tracked) + 1))
        return super().forward(features)


class Classifier(nn.Module):
    """Maps images in [0, 1] of shape (num_scans, 1 or 3, height, width) to float32 logits and features.

    The names of its submodules and buffers are keys in stored models.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        encoder: Encoder,
        size: tuple[int, int],
        num_classes: int,
        *,
        normalize: bool = True,
        standardize: bool = False,
        dropout: float = 0,
        bottleneck: int = 0,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.use_bfloat16 = False
        self.register_buffer("mean", torch.tensor(encoder.mean if normalize else [0.0] * 3).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(encoder.deviation if normalize else [1.0] * 3).view(1, 3, 1, 1))
        with torch.no_grad():
            width = encoder.eval().pool(encoder.forward_features(torch.zeros(1, 3, *size))).shape[1]
        self.neck = nn.Sequential(Standardize(width)) if standardize else nn.Sequential()
        if bottleneck:
            self.neck.extend([nn.Linear(width, bottleneck), nn.ReLU()])
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(bottleneck or width, num_classes)
        if standardize:
            # A random head on standardized features would send large noisy gradients into the pretrained weights.
            nn.init.zeros_(self.head.weight)
        self.train()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with self.autocast():
            pooled = self.encoder.pool(self.forward_features(images))
        features = self.neck(pooled.float())
        return self.head(self.dropout(features)), features

    def forward_features(self, images: Tensor) -> Tensor:
        with self.autocast():
            return self.encoder.forward_features(self.normalize_images(images))

    def forward_with_activations(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoder's feature maps, and logits that are differentiable by them."""
        with self.autocast():
            feature_maps, pooled = self.encoder.forward_with_activations(self.normalize_images(images))
        return feature_maps, self.head(self.neck(pooled.float()))

    def train(self, mode: bool = True) -> Self:
        """Set the mode. A frozen batch norm also keeps its running statistics."""
        super().train(mode)
        for norm in self._list_batch_norms():
            if norm.affine and not norm.weight.requires_grad:
                norm.eval()
        return self

    @contextmanager
    def use_eval_mode(self) -> Iterator[None]:
        was_training = self.training
        self.eval()
        try:
            yield
        finally:
            self.train(was_training)

    @contextmanager
    def freeze_batch_norm_stats(self) -> Iterator[None]:
        """For extra passes in training: disable dropout and the updates of running statistics."""
        training_norms = [norm for norm in self._list_batch_norms() if norm.training]
        with self.use_eval_mode():
            for norm in training_norms:
                norm.training, norm.track_running_stats = True, False
            try:
                yield
            finally:
                for norm in training_norms:
                    norm.track_running_stats = True

    @torch.no_grad()
    def recombine_classes(self, outputs: Sequence[Sequence[int]]) -> None:
        """Make each new output the mean of some old ones, or of all if its list in `outputs` is empty."""
        mixing = self.head.weight.new_zeros(len(outputs), self.head.out_features)
        for row, old_indices in zip(mixing, outputs, strict=True):
            row[list(old_indices) or slice(None)] = 1 / (len(old_indices) or len(row))
        self.head.weight, self.head.bias = (
            nn.Parameter(mixing @ self.head.weight),
            nn.Parameter(mixing @ self.head.bias),
        )
        self.head.out_features = len(outputs)

    def reset_head(self, num_classes: int) -> None:
        self.head = nn.Linear(self.head.in_features, num_classes)
        nn.init.zeros_(self.head.weight)

    def normalize_images(self, images: Tensor) -> Tensor:
        normalized = (images - self.mean) / self.deviation
        return normalized if images.is_mps else normalized.contiguous(memory_format=torch.channels_last)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.mean.device.type, torch.bfloat16, enabled=self.use_bfloat16)

    def _list_batch_norms(self) -> list[_BatchNorm]:
        return [module for module in self.modules() if isinstance(module, _BatchNorm)]
