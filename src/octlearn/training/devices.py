"""The device and the precision of training."""

import os
from contextlib import AbstractContextManager

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from octlearn.errors import OctlearnError
from octlearn.networks.classifier import Classifier
from octlearn.networks.precision import supports_bfloat16
from octlearn.utils.allocator import retain_freed_memory


class DeviceContext:
    def __init__(self, device: str = "auto", precision: str = "auto") -> None:
        retain_freed_memory()
        is_distributed = int(os.environ.get("WORLD_SIZE", 1)) > 1
        # Accelerate's choices hold for the whole process, so those that may differ between runs are made here.
        self.accelerator = Accelerator(
            cpu=is_distributed and device == "cpu",
            device_placement=False,
            mixed_precision="no",
            kwargs_handlers=[DistributedDataParallelKwargs(broadcast_buffers=False)],
        )
        self.device = self.accelerator.device if device == "auto" or is_distributed else _resolve_device(device)
        self.bfloat16 = supports_bfloat16(self.device) if precision == "auto" else precision == "bfloat16"

    def move_to_device(self, network: Classifier) -> Classifier:
        network.use_bfloat16 = self.bfloat16
        # On MPS, the backward pass of batch normalization fails on channels-last tensors in some torch releases.
        memory_format = torch.contiguous_format if self.device.type == "mps" else torch.channels_last
        return network.to(self.device, memory_format=memory_format)  # type: ignore[call-overload]

    def fork_rng(self) -> AbstractContextManager[None]:
        """Restore the caller's random state on exit, whatever seeds are set inside."""
        return torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else [])

    def __str__(self) -> str:
        processes = self.accelerator.num_processes
        location = f"{processes} x {self.device.type}" if processes > 1 else self.device.type
        return f"{location}, {'bfloat16' if self.bfloat16 else 'float32'}"


def _resolve_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):
        raise OctlearnError(f"--device {name}: no such device here. Use auto, cpu, cuda or mps.") from None
    return device
