"""Hardware support for reduced precision."""

import torch


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has native bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
