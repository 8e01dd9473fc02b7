"""Matrix products and embedding lookups that use a different matrix for each speaker's rows.

A `stack` is [S, out, in], a matrix for each speaker. The functions are one another's derivatives,
so autograd can differentiate through them twice.

Where a function takes both `stack` and `leaf`, it computes with `stack` and sends the gradient to
`leaf`. That is the stack itself, or, for first-order MAML, the one shared matrix, whose gradient is
then a single product over all rows.
"""

from typing import Any

import torch
from torch import Tensor

from core.kernels.packing import Spans


class Linear(torch.autograd.Function):
    """Each speaker's rows of `x`, times the transpose of their matrix."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, stack: Tensor, leaf: Tensor, spans: Spans) -> Tensor:
        ctx.save_for_backward(x, stack, leaf)
        ctx.spans = spans
        if stack.stride(0) == 0:  # before the first inner step, all speakers share one matrix
            return x @ stack[0].T
        y = x.new_empty(len(x), stack.shape[1])
        for rows, matrix in zip(spans, stack.mT, strict=True):
            torch.mm(x[rows], matrix, out=y[rows])
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, stack, leaf), spans = ctx.saved_tensors, ctx.spans
        for_x = Linear.apply(grad, stack.mT, leaf.mT, spans) if ctx.needs_input_grad[0] else None
        # The product runs in the leaf's own layout, so that adding gradients up needs no transpose.
        flipped = leaf.stride(-1) != 1
        a, b = (x, grad) if flipped else (grad, x)
        for_leaf = a.T @ b if leaf.ndim == 2 else _Outer.apply(a, b, spans)
        return for_x, None, for_leaf.mT if flipped else for_leaf, None


class _Outer(torch.autograd.Function):
    """For each speaker, their rows of `a`, transposed, times their rows of `b`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, spans: Spans) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.spans = spans
        stack = a.new_empty(len(spans), a.shape[1], b.shape[1])
        for rows, matrix in zip(spans, stack, strict=True):
            torch.mm(a[rows].T, b[rows], out=matrix)
        return stack

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        for_a = Linear.apply(b, grad, grad, ctx.spans)
        return for_a, Linear.apply(a, grad.mT, grad.mT, ctx.spans), None


class Lookup(torch.autograd.Function):
    """Each token's row in the embedding table of its `owner`, the speaker."""

    @staticmethod
    def forward(ctx: Any, stack: Tensor, leaf: Tensor, ids: Tensor, owner: Tensor) -> Tensor:
        ctx.shape = leaf.shape
        ctx.rows = ids if leaf.ndim == 2 else owner * leaf.shape[1] + ids
        return stack[owner, ids]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Plain indexing would sum these with atomic adds, whose order varies from run to run.
        table = grad.new_zeros(ctx.shape[:-1].numel(), ctx.shape[-1])
        return None, table.index_add_(0, ctx.rows, grad).view(ctx.shape), None, None
