"""The inputs of a forward pass, among them its weights and dropout, which no module keeps.

Adapted weights are therefore plain values, and any number of threads can share one model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.kernels import grouped
from core.kernels.chunked_loss import chunked_loss
from core.kernels.packing import Batch, Side, Spans

Tensors = Mapping[Tensor, Tensor]  # from a module's parameter to the value that stands in for it
_MASKS = 509  # rows in a table of dropout masks; a prime, so that checksums spread over it


def matrix(rng: torch.Generator, outputs: int, inputs: int, gain: float = 1.0) -> nn.Parameter:
    """A new parameter, [outputs, inputs], drawn from a normal with a std of gain / √inputs.

    Every weight of a built-in model is such a matrix.
    """
    return nn.Parameter(torch.randn(outputs, inputs, generator=rng) * gain * inputs**-0.5)


def norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's loss, in at least single precision."""
    precise = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return F.cross_entropy(precise, labels, reduction="none")


class Extension(nn.ParameterDict):
    """Named weights that a system adds to the pretrained network. They learn at `added_lr`."""

    def __init__(self, **weights: nn.Parameter | nn.Module) -> None:
        super().__init__(weights.items())  # a mapping would be sorted, and stored states are not


class Weights:
    """The values to use for a network's parameters, the same for every speaker of a batch.

    `values` is keyed by the module's own parameter, which a network passes to `linear` or `embed`.
    Gradients go to `leaves`, which are the values themselves except in first-order MAML: see
    `core.kernels.grouped`.
    """

    def __init__(self, values: Tensors, leaves: Tensors | None = None) -> None:
        self.values, self.leaves = values, leaves or values

    def of(self, speaker: int) -> "Weights":
        """The weights of one of a batch's speakers. `SpeakerWeights` also detaches them."""
        return self

    def trainable(self, speaker: int) -> "Weights":
        """The weights of one of a batch's speakers, through which gradients flow."""
        return self

    def embed(self, table: Tensor, ids: Tensor, owner: Tensor | None) -> Tensor:
        """Look up tokens in an embedding table. `owner` has each token's speaker."""
        return F.embedding(ids, self.values[table])

    def linear(self, matrix: Tensor, x: Tensor, spans: Spans = ()) -> Tensor:
        """Multiply rows by a matrix's transpose. `spans` has each speaker's rows."""
        return F.linear(x, self.values[matrix])

    def output_loss(self, table: Tensor, x: Tensor, batch: Batch) -> Tensor:
        """The batch's loss, where the logits are the states `x` times the embedding table."""
        value, leaf = self.values[table], self.leaves[table]
        return chunked_loss(x, value, leaf, batch.labels, batch.share, batch.target.spans)


class SpeakerWeights(Weights):
    """A set of weights for each of a batch's speakers: every value is a stack of matrices."""

    def of(self, speaker: int) -> Weights:
        return Weights({key: stack.detach()[speaker] for key, stack in self.values.items()})

    def trainable(self, speaker: int) -> Weights:
        def own(key: Tensor) -> Tensor:
            value, leaf = self.values[key][speaker], self.leaves[key]
            return value if leaf is self.values[key] else value.detach() + (leaf - leaf.detach())

        return Weights({key: own(key) for key in self.values})

    def embed(self, table: Tensor, ids: Tensor, owner: Tensor | None) -> Tensor:
        return grouped.Lookup.apply(self.values[table], self.leaves[table], ids, owner)

    def linear(self, matrix: Tensor, x: Tensor, spans: Spans = ()) -> Tensor:
        return grouped.Linear.apply(x, self.values[matrix], self.leaves[matrix], spans)


class Dropout:
    """The dropout of one forward pass, which does not depend on how a batch is split up.

    Each call draws a small table of masks, and a token's mask is chosen by its text's checksum and
    its position. That also takes a tenth of the random numbers that `F.dropout` would.
    """

    def __init__(self, rate: float = 0.0, seed: int = 0) -> None:
        self._rate = rate
        self._rng = torch.Generator().manual_seed(seed)

    def __call__(self, side: Side, x: Tensor) -> Tensor:
        if not self._rate:
            return x
        kept = torch.rand(_MASKS, x.shape[1], generator=self._rng) >= self._rate
        masks = (kept / (1 - self._rate)).to(x)
        return x * masks.index_select(0, (side.checksums + side.positions) % _MASKS)

    def normal(self, side: Side, width: int) -> Tensor:
        """Standard normal noise, [pairs, width]. A pair's checksum chooses its noise."""
        table = torch.randn(_MASKS, width, generator=self._rng).to(side.ids.device)
        return table[side.checksums[side.firsts] % _MASKS]


@dataclass(frozen=True)
class Inputs:
    """All that a network is given for one batch, in training, scoring or generation."""

    weights: Weights
    batch: Batch
    prefix: Tensor | None = None  # [speakers, width]: each one's h_s, projected for the network
    dropout: Dropout = field(default_factory=Dropout)
    seeds: Sequence[int] = ()  # in generation: of each reply, for a network that draws a latent
    query_states: Sequence[Tensor] = ()  # in a head's generation: the language model's, by query
