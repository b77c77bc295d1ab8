"""int8 linear layers, which ONNX Runtime runs twice as fast as float32 ones, in a quarter of the space."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from octlearn.networks.classifier import Classifier
from octlearn.networks.pruning import find_prunable_blocks

# Seven bits, since processors without VNNI overflow on the products of eight.
_MAX_LEVEL = 63


class _QuantizedMatMul(torch.autograd.Function):
    """Only for export: the graph quantizes its inputs dynamically."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, levels: Tensor, step: Tensor) -> Tensor:
        return inputs @ (levels * step)

    @staticmethod
    def symbolic(graph: Any, inputs: Any, levels: Any, step: Any) -> Any:
        quantized_inputs, input_step, zero = graph.op("DynamicQuantizeLinear", inputs, outputs=3)
        product = graph.op("Cast", graph.op("MatMulInteger", quantized_inputs, levels, zero), to_i=1)
        return graph.op("Mul", product, graph.op("Mul", input_step, step))


class QuantizedLinear(nn.Module):
    """Unlike ONNX Runtime's own quantizer, it keeps the weights' names, so that training can resume from them."""

    levels: Tensor
    step: Tensor

    def __init__(self, layer: nn.Linear | nn.Conv2d, gamma: Tensor | None = None) -> None:
        """`gamma` scales the outputs. The runtime folds it into the weights, which saves a pass over the maps."""
        super().__init__()
        weight = _move_outputs_last(layer.weight.detach())
        self.register_buffer("step", weight.flatten(0, -2).abs().amax(0).clamp(min=1e-12) / _MAX_LEVEL)
        self.register_buffer("levels", (weight / self.step).round().to(torch.int8).contiguous())
        self.bias, self.gamma = layer.bias, gamma
        self._num_outputs = len(self.step)

    def forward(self, inputs: Tensor) -> Tensor:
        product = _QuantizedMatMul.apply(inputs, self.levels.view(-1, self._num_outputs), self._apply_gamma(self.step))
        return product if self.bias is None else product + self._apply_gamma(self.bias)

    def _apply_gamma(self, outputs: Tensor) -> Tensor:
        return outputs if self.gamma is None else outputs * self.gamma


class QuantizedPatchMerging(QuantizedLinear):
    """A downsampling convolution, as a linear layer on 2 x 2 patches."""

    def forward(self, inputs: Tensor) -> Tensor:
        channels, rows, columns = (int(length) for length in inputs.shape[1:])
        positions = inputs.permute(0, 2, 3, 1)
        if rows % 2 or columns % 2:
            positions = positions[:, : rows // 2 * 2, : columns // 2 * 2]
        patches = positions.reshape(-1, 2, columns // 2, 2 * channels).transpose(1, 2)
        return super().forward(patches.reshape(-1, rows // 2, columns // 2, 4 * channels)).permute(0, 3, 1, 2)


def _move_outputs_last(weight: Tensor) -> Tensor:
    return weight.permute(2, 3, 1, 0) if weight.ndim == 4 else weight.T


def _move_outputs_first(weight: Tensor) -> Tensor:
    return weight.permute(3, 2, 0, 1) if weight.ndim == 4 else weight.T


def supports_quantization(architecture: str) -> bool:
    """Transformers have outlier activations, which leave too few quantization levels for the rest."""
    return architecture.startswith("convnext_")


def quantize_network(network: Classifier) -> Classifier:
    """Return a copy for export, with the encoder's linear layers in int8."""
    network = copy.deepcopy(network)
    for block in find_prunable_blocks(network):
        block.mlp.fc2, block.gamma = QuantizedLinear(block.mlp.fc2, block.gamma), None
    for name, layer in list(network.encoder.named_modules()):
        if isinstance(layer, nn.Linear):
            network.encoder.set_submodule(name, QuantizedLinear(layer))
        elif isinstance(layer, nn.Conv2d) and layer.kernel_size == layer.stride == (2, 2):
            network.encoder.set_submodule(name, QuantizedPatchMerging(layer))
    return network


def dequantize_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors of a quantized network, with the names and shapes of the float32 network."""
    restored = {name.replace(".mlp.fc2.gamma", ".gamma"): tensor for name, tensor in tensors.items()}
    for layer in (name.removesuffix("levels") for name in tensors if name.endswith(".levels")):
        restored[layer + "weight"] = _move_outputs_first(restored.pop(layer + "levels") * restored.pop(layer + "step"))
    return restored
