"""Top-k sampling."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from core.data.tokenizer import START
from core.kernels.packing import Batch
from core.models.pcm import Model
from core.models.weights import Weights

# From the logits of the unfinished replies, their numbers and their tokens so far, to new logits.
Process = Callable[[Tensor, Tensor, Tensor], Tensor]


def sample(logits: Tensor, noise: Tensor, top_k: int, temperature: float) -> Tensor:
    """The Gumbel-max trick, with uniform `noise` for every token of the vocabulary.

    Under one seed, two similar models then pick the same word unless its odds really changed.
    """
    best, tokens = logits.topk(min(top_k, logits.shape[-1]))
    gumbel = -(-noise.gather(1, tokens).clamp(min=1e-10).log()).log()
    return tokens.gather(1, (best + temperature * gumbel).argmax(1, keepdim=True))[:, 0]


@torch.no_grad()
def generate(
    model: Model,
    weights: Weights,
    batch: Batch,
    prefix: Tensor | None,
    seeds: Sequence[int],
    top_k: int,
    temperature: float,
    process: Process | None = None,
) -> Iterator[Tensor]:
    """A reply for each query, as far as it is written after each step, padded with the end token.

    Each has its own seed, so none depends on the rest of the batch.
    """
    network, backbone, end = model.network, model.backbone, model.backbone.tokenizer.end
    decoding, device = network.prefill(weights, batch, prefix, seeds), batch.labels.device
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    written = torch.full((len(seeds), backbone.max_tokens), end)
    unfinished, tokens = torch.arange(len(seeds)), torch.full((len(seeds),), START)
    for step in range(backbone.max_tokens):
        logits = backbone.logits(weights, network.decode(weights, decoding, tokens.to(device)))
        logits = logits.float()
        if not logits.sum().isfinite():
            raise FloatingPointError
        if process:
            logits = process(logits, unfinished, written[unfinished, :step])
        logits = logits.cpu()
        logits[:, [*backbone.banned, *([] if step else [end])]] = -torch.inf  # never empty
        noise = [torch.rand(logits.shape[1], generator=generators[n]) for n in unfinished.tolist()]
        tokens = written[unfinished, step] = sample(logits, torch.stack(noise), top_k, temperature)
        yield written
        going_on = tokens != end
        if not going_on.any():
            break
        if not going_on.all():
            unfinished, tokens = unfinished[going_on], tokens[going_on]
            decoding.keep(going_on.to(device))
