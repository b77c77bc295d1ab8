"""Encoders: `forward_features` returns the last feature maps, and `pool` reduces them to one vector per scan."""

from typing import Any

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from octlearn.errors import OctlearnError
from octlearn.networks.weights import ALEXNET, SMALL_CNN, Backbone

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Encoder(nn.Module):
    mean: tuple[float, ...] = IMAGENET_MEAN
    deviation: tuple[float, ...] = IMAGENET_STD
    # Whether its inner layers give (N, rows, columns, channels).
    channels_last = False

    def forward_features(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def pool(self, feature_maps: Tensor) -> Tensor:
        raise NotImplementedError

    def forward_with_activations(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last spatial feature maps, and the pooled vector, differentiable by them."""
        feature_maps = self.forward_features(images).detach().requires_grad_()
        return feature_maps, self.pool(feature_maps)

    def reshape_to_grid(self, feature_maps: Tensor, size: tuple[int, int]) -> Tensor:
        """Reshape those feature maps, or their gradient, to (num_scans, channels, rows, columns)."""
        return feature_maps


def pool_mean_and_max(feature_maps: Tensor) -> Tensor:
    """Concatenate global average and max pooling. The maximum preserves small lesions."""
    values = feature_maps.flatten(2).float()
    return torch.cat([values.mean(2), values.amax(2)], dim=1)


class _TimmBase(Encoder):
    def __init__(self, backbone: Backbone, size: tuple[int, int], **options: Any) -> None:
        super().__init__()
        config = timm.models.get_pretrained_cfg(backbone.architecture)
        if config and config.fixed_input_size:
            options["img_size"] = size
        if backbone.file:
            options.update(pretrained=True, pretrained_cfg_overlay={"file": str(backbone.file), "custom_load": False})
        self.body: Any = timm.create_model(backbone.architecture, **options)
        if any(getattr(module, "dynamic_img_size", False) for module in self.body.modules()):
            # The size is fixed, and before timm 1.1 the resampling of position embeddings can't be exported.
            self.body = timm.create_model(backbone.architecture, **options, dynamic_img_size=False)
        self.channels_last = getattr(self.body, "output_fmt", "") == "NHWC"
        if config:
            self.mean, self.deviation = config.mean, config.std


class TimmEncoder(_TimmBase):
    """A timm network as published, without its classification layer."""

    def __init__(self, backbone: Backbone, size: tuple[int, int], dropout: float) -> None:
        super().__init__(backbone, size, num_classes=0, drop_rate=dropout)

    def forward_features(self, images: Tensor) -> Tensor:
        feature_maps = self.body.forward_features(images)
        if feature_maps.requires_grad and feature_maps.ndim == 4 and not feature_maps.is_mps:
            # Pooling returns a gradient in the other memory format, which slows the whole backward pass.
            feature_maps.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return feature_maps

    def pool(self, feature_maps: Tensor) -> Tensor:
        return self.body.forward_head(feature_maps)

    def forward_with_activations(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if not hasattr(self.body, "cls_token") or not hasattr(self.body, "blocks"):
            return super().forward_with_activations(images)
        # The head reads only the class token, so the patch tokens last matter at the last block's input.
        block_inputs = []

        def capture_input(block: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            block_inputs.append(inputs[0].detach().requires_grad_())
            return block_inputs[0], *inputs[1:]

        with self.body.blocks[-1].register_forward_pre_hook(capture_input):
            pooled = self.pool(self.forward_features(images))
        return block_inputs[0], pooled

    def reshape_to_grid(self, feature_maps: Tensor, size: tuple[int, int]) -> Tensor:
        if feature_maps.ndim == 3:
            patches = feature_maps[:, getattr(self.body, "num_prefix_tokens", 0) :]
            count = patches.shape[1]
            rows = min(
                (rows for rows in range(1, count + 1) if count % rows == 0),
                key=lambda rows: abs(rows * rows / count - size[0] / size[1]),
            )
            return patches.unflatten(1, (rows, -1)).permute(0, 3, 1, 2)
        return feature_maps.permute(0, 3, 1, 2) if self.channels_last else feature_maps


class VGG(TimmEncoder):
    """timm runs VGG's dense layers as convolutions, which on a CPU cost as much as all the other layers."""

    def __init__(self, backbone: Backbone, size: tuple[int, int], dropout: float) -> None:
        super().__init__(backbone, size, dropout)
        self.dense = nn.Sequential()
        for convolution in (self.body.pre_logits.fc1, self.body.pre_logits.fc2):
            linear = nn.Linear(convolution.weight[0].numel(), convolution.out_channels, device="meta")
            linear.weight, linear.bias = nn.Parameter(convolution.weight.detach().flatten(1)), convolution.bias
            self.dense.extend([linear, nn.ReLU(), nn.Dropout(dropout)])
        self.body = self.body.features
        self._is_per_scan = not any(isinstance(layer, nn.BatchNorm2d) for layer in self.body)

    def forward_features(self, images: Tensor) -> Tensor:
        if self._is_per_scan and images.is_cpu and not torch.jit.is_tracing():
            # Small chunks stay in the CPU cache.
            return torch.cat([self.body(chunk) for chunk in images.split(4)])
        return self.body(images)

    def pool(self, feature_maps: Tensor) -> Tensor:
        return self.dense(_resize_features(feature_maps, 7).flatten(1))


def _resize_features(feature_maps: Tensor, side: int) -> Tensor:
    # An adaptive pooling to a size that doesn't divide the input's can't be exported.
    return (
        feature_maps
        if feature_maps.shape[2:] == (side, side)
        else nn.functional.interpolate(feature_maps, (side, side), mode="bilinear")
    )


class TruncatedEncoder(_TimmBase):
    """A timm network up to stride 16, with its early stages frozen."""

    def __init__(self, backbone: Backbone, size: tuple[int, int], blocks: int = 0) -> None:
        """If `blocks` is not 0, the last stage keeps only that many blocks."""
        super().__init__(backbone, size, features_only=True, out_indices=_find_stage_indices(backbone))
        if blocks:
            stages = [
                stage for stage in self.body.children() if isinstance(getattr(stage, "blocks", None), nn.Sequential)
            ]
            if not stages:
                raise OctlearnError(
                    f"--set blocks={blocks}: the stages of {backbone.architecture} can't be shortened. Leave it out."
                )
            del stages[-1].blocks[blocks:]
        early, last = self.body.eval()(torch.zeros(1, 3, *size))
        self._is_last_channels_last = last.shape[1] != self.body.feature_info.channels()[-1]
        # Autograd finds the parameters upstream of each feature map, whatever the architecture names them.
        trainable = self._find_upstream_parameters(last) - (
            self._find_upstream_parameters(early) if backbone.is_pretrained else set()
        )
        for name, parameter in self.body.named_parameters():
            parameter.requires_grad_(name in trainable)
        for layer in self.body.modules():
            # The gradients of a depthwise convolution are slow to compute, even that of its bias alone.
            if backbone.is_pretrained and isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels:
                layer.requires_grad_(False)

    def forward_features(self, images: Tensor) -> Tensor:
        last = self.body(images)[-1]
        return last.permute(0, 3, 1, 2) if self._is_last_channels_last else last

    def pool(self, feature_maps: Tensor) -> Tensor:
        return pool_mean_and_max(feature_maps)

    def _find_upstream_parameters(self, output: Tensor) -> set[str]:
        names, parameters = zip(*self.body.named_parameters(), strict=True)
        gradients = torch.autograd.grad(output.sum(), parameters, allow_unused=True, retain_graph=True)
        return {name for name, gradient in zip(names, gradients, strict=True) if gradient is not None}


def _find_stage_indices(backbone: Backbone) -> tuple[int, int]:
    try:
        with torch.device("meta"):
            stages: Any = timm.create_model(backbone.architecture, features_only=True).feature_info
    except (RuntimeError, AssertionError):
        raise OctlearnError(f"{backbone.architecture} has no stages to cut. Add --set cut=false.") from None
    strides = [stage["reduction"] for stage in stages.info]
    if len(set(strides)) == 1:
        # A plain transformer has one stride throughout.
        return len(strides) // 4 - 1, len(strides) * 3 // 4 - 1
    last = max(index for index, stride in enumerate(strides) if stride <= 16 or index < 2)
    return last - 1, last


class SmallCNN(Encoder):
    """Four convolutions, with no pretrained weights."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for inputs, outputs, size, stride in ((3, 16, 5, 2), (16, 32, 3, 2), (32, 64, 3, 2), (64, 96, 3, 2)):
            convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
            self.body.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])

    def forward_features(self, images: Tensor) -> Tensor:
        return self.body(images)

    def pool(self, feature_maps: Tensor) -> Tensor:
        return pool_mean_and_max(feature_maps)


class AlexNet(Encoder):
    def __init__(self, backbone: Backbone) -> None:
        from torchvision.models import alexnet

        super().__init__()
        self.body = alexnet()
        if backbone.file:
            try:
                self.body.load_state_dict(load_file(backbone.file))
            except RuntimeError:
                raise OctlearnError(f"{backbone.file}: not torchvision's AlexNet. Convert its weights again.") from None
        del self.body.classifier[-1]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.body.features(images)

    def pool(self, feature_maps: Tensor) -> Tensor:
        return self.body.classifier(_resize_features(feature_maps, 6).flatten(1))


def build_encoder(
    backbone: Backbone, size: tuple[int, int], truncate: bool, dropout: float, blocks: int = 0
) -> Encoder:
    if backbone.architecture == SMALL_CNN:
        return SmallCNN()
    if backbone.architecture == ALEXNET:
        return AlexNet(backbone)
    if truncate:
        return TruncatedEncoder(backbone, size, blocks)
    return (VGG if backbone.architecture.startswith("vgg") else TimmEncoder)(backbone, size, dropout)
