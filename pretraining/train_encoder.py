"""Pretrain the encoder, on a CPU or a GPU. Run it again after a kill, and it resumes.

    python pretraining/train_encoder.py first.safetensors kermany.npz
    python pretraining/train_encoder.py twin.safetensors kermany.npz --start first.safetensors --rate 4e-4
    python pretraining/train_encoder.py encoder.safetensors kermany.npz octdl.npz --start twin.safetensors \\
        --steps 1600 --rate 3e-4

The inputs are from pack_scans.py. A pruned ConvNeXt-T sees each scan through a random scanner model. It learns the
scan's class, the synthetic lesions, and the features that the unpruned ImageNet network gives for the clean scan.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from lesions import LESIONS, draw_lesion
from pack_scans import TEACHER
from safetensors.torch import load_file, save_file
from scanner_model import simulate_scanner
from torch import Tensor, nn
from torch.nn import functional as F

from octlearn.model.settings import Settings
from octlearn.networks.classifier import Classifier
from octlearn.networks.factory import build_network
from octlearn.networks.precision import supports_bfloat16
from octlearn.networks.pruning import prune_hidden_units, truncate_hidden_units
from octlearn.networks.weights import find_backbone
from octlearn.training.augmentation import augment_geometry
from octlearn.training.optimizer import set_learning_rate
from octlearn.utils.atomic import write_atomically

# Each data set, and the lesions, have a softmax of their own over these many outputs.
_OUTPUTS_PER_TASK, _TASK_COUNT = 8, 3
_LESION_FRACTION, _SECOND_DATASET_FRACTION = 3 / 16, 5 / 16
_DISTILLATION_WEIGHT, _CHECKPOINT_SECONDS = 2, 120


class PackedScans:
    def __init__(self, path: Path) -> None:
        with np.load(path) as arrays:
            self.images, self.features = arrays["images"], arrays["features"].astype(np.float32)
            classes, self.labels = np.unique(arrays["label"], return_inverse=True)
            patients = np.unique(np.char.add(arrays["label"], arrays["patient"]), return_inverse=True)[1]
        self.healthy_rows = np.flatnonzero(classes[self.labels] == "NORMAL")
        # A patient is sampled by the square root of their scans, and a class by that of its size.
        weights = np.bincount(patients)[patients] ** -0.5
        weights /= np.sqrt(np.bincount(self.labels, weights))[self.labels]
        self.weights = weights / weights.sum()
        self.features = (self.features - self.features.mean(axis=0)) / self.features.std(axis=0)


def build_student(images: np.ndarray | None = None) -> Classifier:
    """Prune the ImageNet network to `images`. Without them, return the same shape, to load weights into."""
    settings = Settings()
    network = build_network(find_backbone(TEACHER, images is not None), settings, _OUTPUTS_PER_TASK * _TASK_COUNT)
    if images is None:
        truncate_hidden_units(network, settings.prune)
    else:
        prune_hidden_units(network.eval(), torch.from_numpy(images)[:, None] / 255, settings.prune)
    for name, parameter in network.encoder.named_parameters():
        parameter.requires_grad_(("stages_1" in name or "stages_2" in name) and "conv_dw" not in name)
    return network


def sample_batch(datasets: list[PackedScans], batch_size: int, rng: np.random.Generator) -> list[Tensor]:
    """Return images, labels and task indices, and the teacher's features of the real scans, which come first."""
    lesion_count = round(_LESION_FRACTION * batch_size)
    second_count = round(_SECOND_DATASET_FRACTION * batch_size) if len(datasets) > 1 else 0
    images, labels, tasks, targets = [], [], [], []
    for task, (dataset, count) in enumerate(
        zip(datasets, (batch_size - lesion_count - second_count, second_count), strict=False)
    ):
        rows = rng.choice(len(dataset.labels), count, p=dataset.weights)
        images += list(dataset.images[rows] / np.float32(255))
        labels += list(dataset.labels[rows])
        tasks += [task] * count
        targets += list(dataset.features[rows])
    for row in rng.choice(datasets[0].healthy_rows, lesion_count):
        lesion_index = max(0, rng.integers(-1, len(LESIONS)))
        images.append(draw_lesion(datasets[0].images[row] / np.float32(255), lesion_index, rng))
        # A slice far from the fovea is a healthy scan of the first data set.
        labels.append(lesion_index or datasets[0].labels[row])
        tasks.append(_TASK_COUNT - 1 if lesion_index else 0)
    return [torch.from_numpy(np.array(values)) for values in (images, labels, tasks, targets)]


def compute_losses(modules: nn.ModuleDict, batch: list[Tensor], healthy_label: int) -> tuple[Tensor, Tensor]:
    images, labels, tasks, targets = batch
    logits, features = modules["network"](simulate_scanner(augment_geometry(images[:, None])))
    logits = logits.view(len(images), _TASK_COUNT, _OUTPUTS_PER_TASK)
    class_loss = F.cross_entropy(logits[torch.arange(len(images)), tasks], labels, label_smoothing=0.05)
    # Only healthy scans are known to lack the lesions.
    lesion_logits = logits[(tasks == 0) & (labels == healthy_label), -1]
    class_loss += -0.5 * lesion_logits.log_softmax(1)[:, 0].sum() / len(images)
    return class_loss, F.smooth_l1_loss(modules["projector"](features[: len(targets)]), targets, beta=2) * 4


def train_encoder(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    datasets = [PackedScans(path) for path in options.datasets]
    start_path = options.out if options.out.exists() else options.start
    network = build_student(None if start_path else np.random.default_rng(0).permutation(datasets[0].images)[:96])
    projector = nn.Linear(network.head.in_features, network.head.in_features)
    with torch.no_grad():
        projector.weight.copy_(0.5 * torch.eye(len(projector.weight)))
    modules, first_step = nn.ModuleDict({"network": network, "projector": projector}), 0
    if start_path:
        weights = load_file(start_path)
        first_step = int(weights.pop("step")) if start_path == options.out else 0
        modules.load_state_dict({name: tensor for name, tensor in weights.items() if name != "step"})
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    modules.to(device, memory_format=torch.channels_last).train()
    network.use_bfloat16 = supports_bfloat16(device)
    groups = [
        {"params": [p for p in network.encoder.parameters() if p.requires_grad], "rate": 1},
        {"params": [*network.neck.parameters(), *network.head.parameters()], "rate": 2},
        {"params": projector.parameters(), "rate": 0.3},
    ]
    optimizer, saved_time, losses = torch.optim.AdamW(groups, weight_decay=0.02, fused=True), time.monotonic(), []
    healthy_label = int(datasets[0].labels[datasets[0].healthy_rows[0]])
    # A run with --start must not repeat the augmentations of the run that it continues.
    seed_offset = 10**6 * len(datasets) if options.start else 0
    for step in range(first_step, options.steps):
        torch.manual_seed(step + seed_offset)
        batch = sample_batch(datasets, options.batch, np.random.default_rng([len(datasets), bool(options.start), step]))
        class_loss, distillation_loss = compute_losses(modules, [part.to(device) for part in batch], healthy_label)
        # Adam's moments are not saved, so a resumed run warms up again.
        set_learning_rate(
            optimizer, options.rate * min(1, (step - first_step + 1) / 30), "one-cycle", step, options.steps
        )
        (class_loss + _DISTILLATION_WEIGHT * distillation_loss).backward()
        nn.utils.clip_grad_norm_(modules.parameters(), 2)
        optimizer.step()
        optimizer.zero_grad()
        losses.append((class_loss.item(), distillation_loss.item()))
        if time.monotonic() - saved_time > _CHECKPOINT_SECONDS or step + 1 == options.steps:
            weights = {name: tensor.cpu().contiguous() for name, tensor in modules.state_dict().items()}
            with write_atomically(options.out) as temporary_path:
                save_file(weights | {"step": torch.tensor(step + 1)}, temporary_path)
            print(f"Step {step + 1}: class and distillation losses {np.mean(losses, axis=0).round(3)}", flush=True)
            saved_time, losses = time.monotonic(), []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--start", type=Path, help="the weights of an earlier run")
    parser.add_argument("--steps", type=int, default=4400)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--rate", type=float, default=5e-4)
    train_encoder(parser.parse_args())
