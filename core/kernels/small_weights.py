"""Products of a few rows with a frozen matrix, which are as quick as its weights are small."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

Linear = Callable[[Tensor], Tensor]  # fp32 rows to fp32 rows


def in_int8(weight: Tensor) -> Linear:
    """A byte for each weight, and a scale for each row. Torch is right only on whole vectors."""
    if weight.shape[1] % 32:
        return in_fp16(weight)
    scales = (weight.float().abs().amax(1).clamp(min=1e-12) / 127).bfloat16()
    packed = (weight.float() / scales[:, None]).round().clamp(-127, 127).to(torch.int8)
    product = torch._weight_int8pack_mm
    return lambda x: product(x.bfloat16(), packed, scales).float()


def in_fp16(weight: Tensor) -> Linear:
    """FBGEMM multiplies them, which only x86 processors have. Elsewhere they stay in fp32."""
    if not (weight.is_cpu and "fbgemm" in torch.backends.quantized.supported_engines):
        return partial(F.linear, weight=weight.float())
    ops = torch.ops.quantized
    packed, product = ops.linear_prepack_fp16(weight.float(), None), ops.linear_dynamic_fp16.op
    return lambda x: product(x, packed)


def quickest(read_in: torch.dtype) -> Callable[[Tensor], Linear]:
    """For a model that reads in that precision. Torch's int8 product needs AVX-512 to beat fp16."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return in_int8 if wide and read_in == torch.bfloat16 else in_fp16
