"""Resolution of `--backbone` into an architecture and a safetensors file of its weights."""

import json
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from safetensors import SafetensorError, safe_open

from octlearn.errors import MissingInput, OctlearnError
from octlearn.utils.logging import log_info

SMALL_CNN, ALEXNET = "small-cnn", "alexnet"
_COMMON_ARCHITECTURES = (
    "convnext_tiny",
    "resnet18",
    "resnet34",
    "resnet50",
    "vgg16",
    "vgg16_bn",
    "vit_small_patch14_dinov2",
)


@dataclass(frozen=True)
class Backbone:
    architecture: str
    # None for random weights.
    file: Path | None = None
    license: str = "none: trained from random weights"
    # Whether a saved model's weights will be loaded into it.
    is_inherited: bool = False

    @property
    def is_pretrained(self) -> bool:
        return bool(self.file) or self.is_inherited


def find_backbone(name: str, pretrained: bool = True) -> Backbone:
    """Resolve a timm name, `small-cnn`, `alexnet` or a path, downloading timm's weights if needed."""
    path = Path(name).expanduser()
    if name not in (SMALL_CNN, ALEXNET) and not timm.is_model(name.removeprefix("timm/")):
        file = path / "model.safetensors" if path.is_dir() else path
        architecture = _detect_architecture(file, name)
        return Backbone(architecture, file, "that of the user's weights file") if pretrained else Backbone(architecture)
    name = name.removeprefix("timm/")
    if name == SMALL_CNN or not pretrained:
        return Backbone(name)
    if name == ALEXNET:
        raise MissingInput(
            "alexnet: torchvision publishes its weights only as a pickle, which octlearn never loads. Convert them "
            "as docs/methods.md shows and pass --backbone alexnet.safetensors, or use --method scratch."
        )
    return _download_backbone(name)


def _download_backbone(name: str) -> Backbone:
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        config = None
    if not config or not config.hf_hub_id:
        raise OctlearnError(f"--backbone {name}: timm has no such weights. Choose one of timm.list_pretrained().")
    # The cache is checked first, so that no request is made after the first run.
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    if not isinstance(file, str):
        log_info(f"Downloading the weights {config.hf_hub_id}, once.")
        try:
            # Offline, this fails at once, whereas the download would retry for half a minute.
            get_hf_file_metadata(hf_hub_url(config.hf_hub_id, "model.safetensors"))
            file = hf_hub_download(config.hf_hub_id, "model.safetensors")
        except Exception as error:
            raise OctlearnError(
                f"The weights {config.hf_hub_id} can't be downloaded ({type(error).__name__}). Check the network and "
                f"the free disk space, or fetch model.safetensors from https://huggingface.co/{config.hf_hub_id} "
                "elsewhere and pass it as --backbone FILE."
            ) from None
    return Backbone(f"{config.architecture}.{config.tag}", Path(file), config.license or "not stated")


def _detect_architecture(file: Path, name: str) -> str:
    if not file.is_file():
        raise MissingInput(f"--backbone {name}: neither a timm model nor a file. Check the name or the path.")
    try:
        with safe_open(file, "pt") as tensors:
            shapes = {key: tensors.get_slice(key).get_shape() for key in tensors.keys()}  # noqa: SIM118
    except SafetensorError:
        raise OctlearnError(
            f"{file}: not a whole safetensors file, and pickled weights are never loaded. "
            "Use the model's model.safetensors."
        ) from None
    if file.stem.startswith(ALEXNET):
        return ALEXNET
    for candidate in (_read_configured_architecture(file), file.stem, file.parent.name, *_COMMON_ARCHITECTURES):
        if timm.is_model(candidate) and _matches_architecture(candidate, shapes):
            return candidate
    raise OctlearnError(
        f"{file}: its architecture is not recognized. Name the file after it, as in resnet18.safetensors."
    )


def _read_configured_architecture(file: Path) -> str:
    try:
        return str(json.loads(file.with_name("config.json").read_bytes())["architecture"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""


def _matches_architecture(architecture: str, shapes: dict[str, list[int]]) -> bool:
    with torch.device("meta"):
        expected = timm.create_model(architecture, num_classes=0).state_dict()
    # Beyond the network's own tensors, a file holds only those of a classifier.
    return len(shapes) - len(expected) <= 4 and all(
        shapes.get(key) == list(value.shape) for key, value in expected.items()
    )
