"""Chooses where to compute, and in what precision."""

import os

import torch

from core.errors import UserError


def pick_device(name: str = "auto") -> torch.device:
    """CUDA, else MPS, else the CPU. Under torchrun, each process takes its own GPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    choices = [kind for kind, there in present.items() if there]
    kind = choices[0] if name == "auto" else name
    if kind not in choices:
        raise UserError(f"This machine has no device {name!r}. Choose from: {', '.join(choices)}.")
    if kind == "cuda":
        return torch.device(kind, int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device(kind)


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bf16 only where the hardware multiplies it; emulated, it is slower than fp32."""
    if precision != "auto":
        fast = precision == "bf16"
    elif device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        fast = device.type == "cpu" and any(map(features.get, ("avx512_bf16", "amx_bf16")))
    return torch.bfloat16 if fast else torch.float32
