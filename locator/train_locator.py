"""Rebuild the retina locator. Run it again after a kill, and it resumes. It takes about 25 minutes on one core.

    python locator/train_locator.py KERMANY OCTDL

KERMANY is OCT2017's training directory. Of OCTDL only the patients with even ids are used, so that the others can
measure it. The labels are those of the brightness rule on bare scans, and the exports are synthetic.
"""

import argparse
import io
import warnings
from pathlib import Path

import cv2
import numpy as np
import torch
from compositions import Source, compose_export, trace_source
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from octlearn.prepare.locator import FLAGS, GRAPH_PATH, THUMBNAIL_SIZE
from octlearn.scans.synthetic import CLASSES, SCANNER_A, SCANNER_B, generate_scan
from octlearn.utils.atomic import write_atomically, write_bytes

_NUM_KERMANY_SCANS, _OCTDL_REPEATS, _NUM_SYNTHETIC_SCANS = 5000, 3, 200
# Each round replaces a part of a buffer of compositions, which cost more to make than to train on.
_BUFFER_SIZE, _NEW_PER_ROUND, _STEPS_PER_ROUND, _BATCH_SIZE = 24_000, 2000, 250, 32


def build_block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Locator(nn.Module):
    """A small U-Net from RGB thumbnails in [0, 255] to the logits of two masks and of `FLAGS`."""

    def __init__(self) -> None:
        super().__init__()
        self.stride4 = nn.Sequential(build_block(3, 16, 2), build_block(16, 24, 2), build_block(24, 24))
        self.stride8 = nn.Sequential(build_block(24, 48, 2), build_block(48, 48))
        self.stride16 = nn.Sequential(build_block(48, 64, 2), build_block(64, 64, dilation=2))
        self.context = nn.Sequential(nn.Linear(128, 64), nn.ReLU())
        self.reduce16, self.merge8 = nn.Conv2d(64, 48, 1), build_block(48, 24)
        self.merge4, self.masks = build_block(24, 24), nn.Conv2d(24, 2 * 4 * 4, 1)
        self.flags = nn.Linear(64, len(FLAGS))

    def forward(self, thumbnails: Tensor) -> tuple[Tensor, Tensor]:
        features4 = self.stride4(thumbnails / 128 - 1)
        features8 = self.stride8(features4)
        features16 = self.stride16(features8)
        context = self.context(torch.cat([features16.mean((2, 3)), features16.amax((2, 3))], 1))
        merged = self.merge8(
            features8 + F.interpolate(self.reduce16(features16 + context[..., None, None]), scale_factor=2)
        )
        merged = self.merge4(features4 + F.interpolate(merged, scale_factor=2))
        return F.pixel_shuffle(self.masks(merged), 4), self.flags(context)


def load_sources(kermany: Path, octdl: Path) -> list[Source]:
    rng = np.random.default_rng(0)
    kermany_paths = rng.permutation(sorted(kermany.rglob("*.jpeg")))[:_NUM_KERMANY_SCANS]
    octdl_paths = [path for path in sorted(octdl.rglob("*.jpg")) if int(path.stem.split("_")[1]) % 2 == 0]
    groups = [
        [trace_source(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)) for path in paths]
        for paths in (kermany_paths, octdl_paths)
    ]
    # The demo's and the tests' scans must be recognized too.
    synthetic = [generate_scan(CLASSES[i % 3], rng, (SCANNER_A, SCANNER_B)[i % 2]) for i in range(_NUM_SYNTHETIC_SCANS)]
    return list(filter(None, [*groups[0], *groups[1] * _OCTDL_REPEATS, *map(trace_source, synthetic)]))


def compute_loss(network: Locator, thumbnails: Tensor, masks: Tensor, flags: Tensor) -> Tensor:
    mask_logits, flag_logits = network(thumbnails.permute(0, 3, 1, 2).float())
    mask_loss = F.binary_cross_entropy_with_logits(mask_logits, masks.permute(0, 3, 1, 2) / 255)
    # Without a retina, only `other_image` is defined.
    is_defined = masks[..., 0].flatten(1).any(1, keepdim=True) | (
        torch.arange(len(FLAGS)) == FLAGS.index("other_image")
    )
    return 6 * mask_loss + F.binary_cross_entropy_with_logits(flag_logits, flags, is_defined.float())


def train_locator(sources: list[Source], num_rounds: int, checkpoint_path: Path) -> Locator:
    torch.manual_seed(0)
    network, first_round, buffer = Locator().to(memory_format=torch.channels_last), 0, []
    if checkpoint_path.exists():
        weights = load_file(checkpoint_path)
        first_round = int(weights.pop("round"))
        network.load_state_dict(weights)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    for round_index in range(first_round, num_rounds):
        rng, losses = np.random.default_rng(round_index), []
        buffer = buffer[_NEW_PER_ROUND - _BUFFER_SIZE :] + [compose_export(rng, sources) for _ in range(_NEW_PER_ROUND)]
        for step in range(_STEPS_PER_ROUND):
            progress = (round_index + step / _STEPS_PER_ROUND) / num_rounds
            optimizer.param_groups[0]["lr"] = 5e-3 * min(50 * progress + 0.05, 1, 1.5 * (1 - progress))
            samples = [buffer[index] for index in rng.integers(len(buffer), size=_BATCH_SIZE)]
            thumbnails, masks, flags = (torch.from_numpy(np.stack(arrays)) for arrays in zip(*samples, strict=True))
            if step % 2:
                thumbnails, masks = thumbnails.flip(2), masks.flip(2)
            loss = compute_loss(network, thumbnails, masks, flags)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"Round {round_index + 1} of {num_rounds}: loss {np.mean(losses):.4f}", flush=True)
        with write_atomically(checkpoint_path) as temporary_path:
            weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
            save_file(weights | {"round": torch.tensor(round_index + 1)}, temporary_path)
    return network.eval()


def export_locator(network: Locator, path: Path) -> None:
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["thumbnail"], "output_names": ["masks", "flags"]}
        torch.onnx.export(
            network, (torch.zeros(1, 3, *THUMBNAIL_SIZE),), graph, opset_version=17, dynamo=False, **names
        )
    write_bytes(path, graph.getvalue())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kermany", type=Path)
    parser.add_argument("octdl", type=Path)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--checkpoint", type=Path, default=Path("locator.checkpoint"))
    options = parser.parse_args()
    export_locator(
        train_locator(load_sources(options.kermany, options.octdl), options.rounds, options.checkpoint), GRAPH_PATH
    )
