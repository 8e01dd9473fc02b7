"""The backbone of the `lm-*` systems: a Hugging Face language model, with its own tokenizer."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from core.config import Config
from core.data.corpus import Corpus
from core.data.pretrained_tokenizer import PretrainedTokenizer, open_tokenizer
from core.data.tokenizer import Tokenizer
from core.models.backbone import Backbone
from core.models.line_ends import LineEnds
from core.models.weights import Weights

if TYPE_CHECKING:  # transformers is an extra, and takes seconds to import
    from core.models.frozen_lm import FrozenLm


class WholeLm(Backbone):
    """A network on it gives the language model's own logits as its states."""

    def __init__(self, config: Config, tokenizer: Tokenizer, rng: torch.Generator) -> None:
        from core.models.frozen_lm import shapes

        assert isinstance(tokenizer, PretrainedTokenizer)
        super().__init__(config, tokenizer, rng)
        self.frozen_parameters = shapes(config.lm.name, config.lm.lora_rank).size
        self.banned, self._line_ends, self._config = tokenizer.banned, LineEnds(tokenizer), config

    @classmethod
    def open(cls, corpus: Corpus, config: Config, saved: str, rng: torch.Generator) -> Backbone:
        return cls(config, open_tokenizer(config.lm.name), rng)

    def embed(self, weights: Weights, ids: Tensor, owner: Tensor | None = None) -> Tensor:
        like = next(iter(weights.values.values()))
        embedded: Tensor = language_model(self._config, like).embed(ids.to(like.device))
        return embedded

    def logits(self, weights: Weights, states: Tensor) -> Tensor:
        return self._line_ends.merged(states)


def language_model(config: Config, like: Tensor) -> "FrozenLm":
    """The shared copy that has this tensor's precision and device."""
    from core.models.frozen_lm import load

    return load(config.lm.name, config.lm.lora_rank, like.dtype, like.device)
