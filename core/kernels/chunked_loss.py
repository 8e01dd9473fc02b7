"""Cross-entropy over the vocabulary, a chunk of rows at a time, with two derivatives.

Logits are by far the largest activation. Here a chunk's logits turn into gradients while they are
still in the processor's cache, and are then dropped. With P = softmax(x Wᵀ) and E = P - onehot:

    ∂/∂x = share · E W        ∂/∂W = Eᵀ (share · x)

`stack` and `leaf` are as in `grouped`, except that here both may be one shared matrix.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from core.kernels.packing import Spans

_LOGITS = 2**21  # in a chunk


def chunked_loss(
    x: Tensor, stack: Tensor, leaf: Tensor, labels: Tensor, share: Tensor, spans: Spans
) -> Tensor:
    """The cross-entropy of the logits x Wᵀ, where W is `stack`, in a sum weighted by `share`."""
    share = share.to(torch.promote_types(x.dtype, torch.float32))
    spans = spans if stack.ndim == 3 else (slice(0, len(x)),)
    return _Loss.apply(x, stack, leaf, labels[:, None], share[:, None], spans)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        stack: Tensor,
        leaf: Tensor,
        labels: Tensor,
        share: Tensor,
        spans: Spans,
    ) -> Tensor:
        for_x, likelihood = torch.empty_like(x), x.new_empty(len(x), 1)
        for_leaf = x.new_zeros(leaf.shape) if ctx.needs_input_grad[2] else None
        shared_x = _scaled(x, share)
        for speaker, rows, matrix, p in _chunks(x, stack, spans):
            likelihood[rows], error = _error(p, labels[rows])
            torch.mm(error, matrix, out=for_x[rows])
            if for_leaf is not None:
                _of(for_leaf, speaker).addmm_(error.T, shared_x[rows])
        ctx.save_for_backward(x, leaf, labels, share, _scaled(for_x, share), for_leaf)
        ctx.spans = spans
        # A probability can underflow to 0 while its gradient is right, and that is no divergence.
        return -(share * likelihood.to(share.dtype).clamp(min=1e-37).log()).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, for_x, for_leaf = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative will follow
            for_x, for_leaf = _Gradient.apply(*inputs, ctx.spans, for_x, for_leaf)
        if grad.requires_grad or not grad.is_cpu or grad != 1:  # × 1 would copy a large stack
            for_x, for_leaf = for_x * grad, None if for_leaf is None else for_leaf * grad
        return for_x, None, for_leaf, None, None, None


class _Gradient(torch.autograd.Function):
    """The loss's gradients as a function of x and W, so that autograd can differentiate them."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        stack: Tensor,
        labels: Tensor,
        share: Tensor,
        spans: Spans,
        *gradients: Any,
    ) -> tuple[Tensor | None, ...]:
        ctx.save_for_backward(x, stack, labels, share)
        ctx.spans = spans
        ctx.set_materialize_grads(False)
        return tuple(None if gradient is None else gradient.detach() for gradient in gradients)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dx: Tensor | None, dw: Tensor | None) -> tuple[Tensor | None, ...]:
        """The Hessian times (dx, dw): how the gradients change as x and W move that way."""
        x, stack, labels, share = ctx.saved_tensors
        dx = torch.zeros_like(x) if dx is None else dx
        for_x, for_stack = torch.empty_like(x), x.new_zeros(stack.shape)
        shared_x, shared_dx = _scaled(x, share), _scaled(dx, share)
        for speaker, rows, matrix, p in _chunks(x, stack, ctx.spans):
            dp = dx[rows] @ matrix.T  # the logits' change, and then the softmax's
            if dw is not None:
                dp.addmm_(x[rows], _of(dw, speaker).T)
            dp.mul_(p).addcmul_(p, dp.sum(-1, keepdim=True), value=-1)
            _, error = _error(p, labels[rows])
            torch.mm(dp, matrix, out=for_x[rows])
            if dw is not None:
                for_x[rows].addmm_(error, _of(dw, speaker))
            _of(for_stack, speaker).addmm_(dp.T, shared_x[rows]).addmm_(error.T, shared_dx[rows])
        return _scaled(for_x, share), for_stack, None, None, None, None, None


def _chunks(x: Tensor, stack: Tensor, spans: Spans) -> Iterator[tuple[int, slice, Tensor, Tensor]]:
    """Yield each chunk's speaker, its rows, the speaker's matrix, and the rows' softmax P."""
    size = max(1, _LOGITS // stack.shape[-2] // 256) * 256
    for speaker, span in enumerate(spans):
        matrix = _of(stack, speaker)
        for start in range(span.start, span.stop, size):
            rows = slice(start, min(start + size, span.stop))
            yield speaker, rows, matrix, (x[rows] @ matrix.T).softmax(-1)


def _error(p: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each label's probability, and E = P - onehot, which is written over the softmax P.

    Indexing is quicker, as `scatter_` copies the whole of a bf16 tensor to fp32 and back.
    """
    cells = torch.arange(len(p), device=p.device)[:, None], labels
    likelihood = p[cells]
    return likelihood, p.index_put_(cells, likelihood - 1)


def _of(stack: Tensor, speaker: int) -> Tensor:
    return stack if stack.ndim == 2 else stack[speaker]


def _scaled(x: Tensor, share: Tensor) -> Tensor:
    return (x * share).to(x.dtype)
