"""A backbone says how text becomes vectors, and how a network's states become logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from core.data.corpus import Corpus
from core.data.tokenizer import START, Example, Tokenizer
from core.data.tokens import corpus_tokenizer
from core.kernels.packing import Batch
from core.lm.states import Reader
from core.models.weights import Weights, cross_entropy, matrix
from core.settings import Config


class Backbone(nn.Module):
    """The base of all backbones.

    Each is made from a corpus, a config, a checkpoint's tokenizer (or "") and a random generator.
    """

    frozen_parameters = 0  # how many weights it uses that are not its own to train or store
    always_batched = False  # True if one prompt is so long that it runs in training's precision
    banned: Sequence[int] = (START,)  # tokens that no reply has

    def __init__(self, config: Config, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.tokenizer, self.max_tokens = tokenizer, config.max_tokens

    @property
    def reader(self) -> Reader | None:
        """What computes a frozen language model's states for a head. None on other backbones."""
        return None

    def calibrate(self, examples: Sequence[Example]) -> None:
        """Fit a new backbone's statistics to some training pairs, if it keeps any."""

    def classes(self, labels: Tensor) -> Tensor:
        """Map token ids to columns of the scoring logits. Only a head's differ from the ids."""
        return labels

    def embed(self, weights: Weights, ids: Tensor, owner: Tensor | None = None) -> Tensor:
        """Embed token ids. `owner` has each token's speaker, for weights that differ by speaker."""
        raise NotImplementedError

    def logits(self, weights: Weights, states: Tensor) -> Tensor:
        """The logits of a network's states. On a language model, the states are logits already."""
        return states

    def loss(self, weights: Weights, states: Tensor, batch: Batch) -> Tensor:
        """Each speaker's mean cross-entropy per token, summed over the batch's speakers."""
        losses = cross_entropy(self.logits(weights, states), self.classes(batch.labels))
        return losses @ batch.share.to(losses.dtype)


class TiedTable(Backbone):
    """The backbone `small`: one learnt table is both the embedding and the output layer."""

    def __init__(self, corpus: Corpus, config: Config, saved: str, rng: torch.Generator) -> None:
        tokenizer = Tokenizer(saved) if saved else corpus_tokenizer(corpus, config.vocabulary)
        super().__init__(config, tokenizer)
        self.embedding = matrix(rng, tokenizer.size, config.width)

    def embed(self, weights: Weights, ids: Tensor, owner: Tensor | None = None) -> Tensor:
        return weights.embed(self.embedding, ids, owner)

    def logits(self, weights: Weights, states: Tensor) -> Tensor:
        return weights.linear(self.embedding, states)

    def loss(self, weights: Weights, states: Tensor, batch: Batch) -> Tensor:
        return weights.output_loss(self.embedding, states, batch)
