"""Chooses where to compute, and in what precision."""

import ctypes
import os
import platform

import torch

from core.errors import UserError


def pick_device(name: str = "auto") -> torch.device:
    """The named device, or the first of CUDA, MPS and CPU. torchrun's processes get a GPU each."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    choices = [kind for kind, there in present.items() if there]
    kind = choices[0] if name == "auto" else name
    if kind not in choices:
        raise UserError(f"This machine has no device {name!r}. Choose from: {', '.join(choices)}.")
    if kind != "cuda":
        return torch.device(kind)
    gpus, processes = torch.cuda.device_count(), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if processes > max(gpus, 1):
        raise UserError(
            f"Each of the {processes} processes needs a GPU, and this machine has {gpus}. "
            f"Use --nproc-per-node {gpus}, or add --device cpu."
        )
    return torch.device(kind, int(os.environ.get("LOCAL_RANK", "0")))


def device_for_threads() -> str:
    """A device that threads can share: CUDA or the CPU, as MPS would crash (pytorch#197805)."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def pick_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The dtype for a `precision`. "auto" is bf16 where hardware makes it faster, else fp32."""
    if precision != "auto":
        fast = precision == "bf16"
    elif device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        # Intel's AVX-512 bf16 is slower than its fp32. Only its AMX is faster.
        unit = "amx_bf16" if "Intel" in str(features.get("cpu_name")) else "avx512_bf16"
        fast = device.type == "cpu" and bool(features.get(unit))
    return torch.bfloat16 if fast else torch.float32


def precision_name(dtype: torch.dtype) -> str:
    """A dtype's name in settings and score signatures: "bf16", "fp16" or "fp32"."""
    return {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(dtype, "fp32")


def tune_process() -> None:
    """Tune oneDNN's kernel cache and glibc's allocator for a process that only trains.

    Call it before the first matrix product.
    """
    # Room for a compiled bf16 kernel for every shape that `packing` can make.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    # glibc hands large freed blocks back to the kernel, which zeroes them page by page when the
    # next step asks for the same again. These settings make it keep them.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        ctypes.CDLL(None).mallopt(arena_max, 1)  # a thread's own arena would not keep them
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
