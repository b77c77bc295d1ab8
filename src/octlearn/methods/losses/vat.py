"""Miyato et al., "Virtual Adversarial Training", as the VAT paper applies it to OCT."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from octlearn.prepare.dataset import DataRole
from octlearn.training.recipe import Loss, Step, Weight

# ε is stated for inputs of this many values.
_PAPER_INPUT_SIZE = 3 * 224 * 224
# The power iteration's step per input value: well above the rounding error of a pixel near 1.
_XI_FLOAT32, _XI_BFLOAT16 = 1e-4, 1e-2

LogitFunction = Callable[[Tensor], Tensor]


def compute_kl_divergence(clean_log_probabilities: Tensor, logits: Tensor) -> Tensor:
    """Return the batch mean of KL(p ‖ q), from log p and the logits of q."""
    return F.kl_div(logits.log_softmax(1), clean_log_probabilities, reduction="batchmean", log_target=True)


def find_adversarial_direction(
    compute_logits: LogitFunction, images: Tensor, clean_log_probabilities: Tensor, xi: float
) -> Tensor:
    """Run one power iteration with step `xi` from a random direction. Returns a unit vector per scan."""
    perturbation = (xi * _normalize_per_scan(torch.randn_like(images))).requires_grad_()
    (gradient,) = torch.autograd.grad(
        compute_kl_divergence(clean_log_probabilities, compute_logits(images + perturbation)), perturbation
    )
    return _normalize_per_scan(gradient)


def compute_vat_loss(compute_logits: LogitFunction, images: Tensor, epsilon: float, xi: float) -> Tensor:
    with torch.no_grad():
        clean_log_probabilities = compute_logits(images).log_softmax(1)
    return compute_kl_divergence(
        clean_log_probabilities,
        compute_logits(
            images + epsilon * find_adversarial_direction(compute_logits, images, clean_log_probabilities, xi)
        ),
    )


def _normalize_per_scan(vectors: Tensor) -> Tensor:
    # A confident prediction's gradient is so small that its squares would underflow.
    flat = F.normalize(vectors.flatten(1), p=math.inf, eps=1e-37)
    return F.normalize(flat).view_as(vectors)


class VATLoss(Loss):
    """The KL divergence between the predictions for a scan and for its adversarial perturbation of norm `epsilon`."""

    def __init__(self, epsilon: float, weight: Weight) -> None:
        super().__init__(weight)
        self.epsilon = epsilon

    def forward(self, step: Step) -> Tensor:
        images = step.batches[DataRole.UNLABELED].images.repeat(1, 3, 1, 1)
        input_size = images[0].numel()
        xi = (_XI_BFLOAT16 if step.network.use_bfloat16 else _XI_FLOAT32) * math.sqrt(input_size)
        with step.network.freeze_batch_norm_stats():
            return compute_vat_loss(
                lambda x: step.network(x)[0], images, self.epsilon * math.sqrt(input_size / _PAPER_INPUT_SIZE), xi
            )
