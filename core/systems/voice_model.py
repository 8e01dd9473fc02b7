"""What all personas of `voice` share: the language model, the corpus's n-grams, and the weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from core import download
from core.data.corpus import Corpus
from core.data.pretrained_tokenizer import PretrainedTokenizer, open_tokenizer
from core.data.split import Ints
from core.data.tokens import TrainingTokens
from core.models import prompted_lm
from core.models.line_ends import LineEnds
from core.models.memory import Positions
from core.models.ngrams import NgramModel
from core.models.prompted_lm import Prompt, PromptedLm
from core.models.word_counts import WordCounts, counted
from core.systems.transcript import Transcript


@dataclass(frozen=True)
class Weights:
    """They were chosen on validation newcomers, with `benchmarks/voice.py`."""

    # In the likelihood
    ngrams: float = 0.12  # the strength of the corpus's n-grams
    own: float = 0.1  # of the push from the speaker's counts, whose words the prompt has too
    friends: float = 0.25  # of the push from their friends'
    # In sampling
    sampled_ngrams: float = 0.06
    push: float = 1.0  # of both, at a persona strength of 1
    plausible: float = 0.03  # of the likeliest token's probability: no other token is pushed
    min_p: float = 0.5  # the same after the push and the temperature: no other token is sampled


@dataclass(frozen=True, eq=False)
class VoiceModel:
    """Each part is loaded or worked out on first use."""

    corpus: Corpus
    lm_name: str
    device: torch.device
    weights: Weights = Weights()
    friends_weight: float = 0.2  # in the word counts, unless validation newcomers choose another

    @property
    def lm(self) -> PromptedLm:
        return prompted_lm.load(self.lm_name, self.device)

    @property
    def tokenizer(self) -> PretrainedTokenizer:
        return open_tokenizer(self.lm_name)

    @cached_property
    def transcript(self) -> Transcript:
        config = download.configuration(self.lm_name, download.folder(self.lm_name))
        context = getattr(config.get_text_config(), "max_position_embeddings", 2**31)
        return Transcript(self.tokenizer, context)

    @cached_property
    def line_ends(self) -> LineEnds:
        return LineEnds(self.tokenizer)

    @property
    def ngrams(self) -> NgramModel:
        return _ngrams(self.corpus, self.tokenizer)

    def word_counts(self, own: Sequence[Ints], friends: Sequence[Ints]) -> WordCounts:
        counts = counted(own, self.tokenizer), counted(friends, self.tokenizer)
        return WordCounts(self.ngrams.usual, *counts, self.friends_weight)

    def blended(self, logits: Tensor, positions: Positions, strength: float) -> Tensor:
        """The language model's logits as log-probabilities, with the corpus's n-grams."""
        merged = self.line_ends.merged(logits.cpu())
        return self.ngrams.blend(merged, positions, strength)

    def prompt(self, tokens: Ints) -> Prompt:
        return _prompt(self.lm, tuple(tokens.tolist()))


@lru_cache(2)
def _ngrams(corpus: Corpus, tokenizer: PretrainedTokenizer) -> NgramModel:
    replies = corpus.pairs.response[: corpus.training_pairs]
    return NgramModel(*TrainingTokens(corpus, tokenizer, 2**31).joined(replies), tokenizer.size)


@lru_cache(6)  # each holds up to 65 MB of keys and values, and what it has read since
def _prompt(lm: PromptedLm, tokens: tuple[int, ...]) -> Prompt:
    """Personas that differ only in their friends share the prompt's cache."""
    return Prompt(lm, np.array(tokens))
