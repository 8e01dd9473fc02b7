"""What every conversation model offers. Each is given its weights at each call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.data.split import Ints
from core.data.tokenizer import END, START, Example
from core.models.attention import Cache
from core.models.dropout import Dropout
from core.models.packing import Batch
from core.models.weights import Weights


def matrix(rng: torch.Generator, outputs: int, inputs: int, gain: float = 1.0) -> nn.Parameter:
    return nn.Parameter(torch.randn(outputs, inputs, generator=rng) * gain * inputs**-0.5)


def norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


class Added(nn.Module):
    """Matrices that a system adds to the pooled model. They start anew, so they learn faster."""

    def __init__(self, **matrices: nn.Parameter) -> None:
        super().__init__()
        for name, weight in matrices.items():
            self.register_parameter(name, weight)

    def __getitem__(self, name: str) -> Tensor:
        return self.get_parameter(name)


@dataclass
class Decoding:
    """What a model remembers while it writes a batch of replies."""

    caches: list[Cache] = field(default_factory=list)
    steer: Tensor | None = None  # a row for each reply, added at every step
    state: Tensor | None = None  # of a recurrent decoder

    def keep(self, replies: Tensor) -> None:
        """Forget the replies whose flag is not set."""
        for cache in self.caches:
            cache.keep(replies)
        self.steer, self.state = (x if x is None else x[replies] for x in (self.steer, self.state))


class Backbone(nn.Module):
    """A `prefix` is what the model is told of each speaker, a row for each."""

    reads_context = False  # the turns before the query
    reads_retrieved = False  # replies that friends gave to similar queries
    bound = False  # its loss is an upper bound on the negative log-likelihood
    pretrained = False
    frozen = 0  # how many weights it uses beyond its own
    end = END
    unsaid: Sequence[int] = (START,)  # tokens that no reply has

    def __init__(
        self,
        vocabulary: int,
        width: int,
        layers: int,
        heads: int,
        max_tokens: int,
        rng: torch.Generator,
    ) -> None:
        super().__init__()
        self.width, self.heads, self.max_tokens = width, heads, max_tokens
        self.embedding = matrix(rng, vocabulary, width)  # also the output layer
        self._build(layers, rng)

    def _build(self, layers: int, rng: torch.Generator) -> None:
        raise NotImplementedError

    def forward(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> Tensor:
        """For each row of the responses, the state that the output layer reads."""
        raise NotImplementedError

    def prefill(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, seeds: Sequence[int]
    ) -> Decoding:
        """Read the queries, ready for `decode`."""
        raise NotImplementedError

    def decode(self, weights: Weights, decoding: Decoding, tokens: Tensor) -> Tensor:
        """Take one more token of each reply, and give the state that the output layer reads."""
        raise NotImplementedError

    def logits(self, weights: Weights, states: Tensor) -> Tensor:
        return weights.logits(self.embedding, states)

    def read(
        self, weights: Weights, support: Sequence[Example], retrieved: Sequence[Ints]
    ) -> Weights:
        """The weights once they have read these as a prompt, if the model can read one."""
        return weights

    def loss(
        self,
        weights: Weights,
        batch: Batch,
        prefix: Tensor | None = None,
        dropout: Dropout | None = None,
    ) -> Tensor:
        """The sum, over the batch's speakers, of their mean loss for a token."""
        states = self(weights, batch, prefix, dropout or Dropout())
        return weights.loss(self.embedding, states, batch.labels, batch.share, batch.target.spans)

    def token_losses(self, weights: Weights, batch: Batch, prefix: Tensor | None) -> Tensor:
        states = self(weights, batch, prefix, Dropout())
        return weights.token_losses(self.embedding, states, batch.labels)

    def added_weights(self) -> list[Tensor]:
        return [w for part in self.modules() if isinstance(part, Added) for w in part.parameters()]
