"""Top-k sampling."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from core.data.tokenizer import START
from core.models.backbone import Backbone
from core.models.packing import Batch
from core.models.weights import Weights

# From the logits of the unfinished replies, their numbers and their tokens so far, to new logits.
Adjust = Callable[[Tensor, Tensor, Tensor], Tensor]


def sample(logits: Tensor, noise: Tensor, top_k: int, temperature: float) -> Tensor:
    """The Gumbel-max trick, with uniform `noise` for every token of the vocabulary.

    Under one seed, two similar models then pick the same word unless its odds really changed.
    """
    best, tokens = logits.topk(min(top_k, logits.shape[-1]))
    gumbel = -(-noise.gather(1, tokens).clamp(min=1e-10).log()).log()
    return tokens.gather(1, (best + temperature * gumbel).argmax(1, keepdim=True))[:, 0]


@torch.no_grad()
def generate(
    model: Backbone,
    weights: Weights,
    batch: Batch,
    prefix: Tensor | None,
    seeds: Sequence[int],
    top_k: int,
    temperature: float,
    adjust: Adjust | None = None,
) -> Iterator[Tensor]:
    """A reply for each query, as far as it is written after each step, filled up with `model.end`.

    Each has its own seed, so none depends on the rest of the batch.
    """
    decoding, device = model.prefill(weights, batch, prefix, seeds), batch.labels.device
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    written = torch.full((len(seeds), model.max_tokens), model.end)
    unfinished, tokens = torch.arange(len(seeds)), torch.full((len(seeds),), START)
    for step in range(model.max_tokens):
        logits = model.logits(weights, model.decode(weights, decoding, tokens.to(device))).float()
        if not logits.sum().isfinite():
            raise FloatingPointError
        if adjust:
            logits = adjust(logits, unfinished, written[unfinished, :step])
        logits = logits.cpu()
        logits[:, [*model.unsaid, *([] if step else [model.end])]] = -torch.inf  # never empty
        noise = [torch.rand(logits.shape[1], generator=generators[n]) for n in unfinished.tolist()]
        tokens = written[unfinished, step] = sample(logits, torch.stack(noise), top_k, temperature)
        yield written
        going_on = tokens != model.end
        if not going_on.any():
            break
        if not going_on.all():
            unfinished, tokens = unfinished[going_on], tokens[going_on]
            decoding.keep(going_on.to(device))
