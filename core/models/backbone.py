"""A backbone says how text becomes vectors, and how a network's states become logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from core.config import Config
from core.data.corpus import Corpus
from core.data.tokenizer import START, Tokenizer
from core.data.tokens import corpus_tokenizer
from core.kernels.packing import Batch
from core.models.weights import Weights, cross_entropy, matrix


class Backbone(nn.Module):
    frozen_parameters = 0  # how many weights it uses that are not its own to train or store
    banned: Sequence[int] = (START,)  # tokens that no reply has

    def __init__(self, config: Config, tokenizer: Tokenizer, rng: torch.Generator) -> None:
        super().__init__()
        self.tokenizer, self.max_tokens = tokenizer, config.model.max_tokens

    @staticmethod
    def open_tokenizer(corpus: Corpus, config: Config, saved: str) -> Tokenizer:
        """`saved` is the spec that a checkpoint holds, or is empty for a new model."""
        raise NotImplementedError

    def embed(self, weights: Weights, ids: Tensor, owner: Tensor | None = None) -> Tensor:
        """`owner` has each token's speaker, where each speaker has weights of their own."""
        raise NotImplementedError

    def logits(self, weights: Weights, states: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, weights: Weights, states: Tensor, batch: Batch) -> Tensor:
        """The sum, over the batch's speakers, of their mean loss for a token."""
        losses = cross_entropy(self.logits(weights, states), batch.labels)
        return losses @ batch.share.to(losses.dtype)


class TiedTable(Backbone):
    """The backbone `small`: one learnt table is both the embedding and the output layer."""

    def __init__(self, config: Config, tokenizer: Tokenizer, rng: torch.Generator) -> None:
        super().__init__(config, tokenizer, rng)
        self.embedding = matrix(rng, tokenizer.size, config.model.width)

    @staticmethod
    def open_tokenizer(corpus: Corpus, config: Config, saved: str) -> Tokenizer:
        return Tokenizer(saved) if saved else corpus_tokenizer(corpus, config.model.vocabulary)

    def embed(self, weights: Weights, ids: Tensor, owner: Tensor | None = None) -> Tensor:
        return weights.embed(self.embedding, ids, owner)

    def logits(self, weights: Weights, states: Tensor) -> Tensor:
        return weights.linear(self.embedding, states)

    def loss(self, weights: Weights, states: Tensor, batch: Batch) -> Tensor:
        return weights.output_loss(self.embedding, states, batch)
