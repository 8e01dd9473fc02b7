"""The system `voice`: a frozen language model that has a speaker's messages in its prompt.

Its probabilities are blended with the corpus's n-grams, and pushed towards the words that the
speaker and their friends say more than others do. Nothing is trained.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from core import download
from core.data.corpus import Corpus, Friends, Newcomer
from core.data.handles import stable_hash
from core.data.history import History
from core.data.pretrained_tokenizer import PretrainedTokenizer, open_tokenizer
from core.data.split import Ints
from core.data.tokens import TrainingTokens
from core.errors import UserError
from core.kernels.device import pick_device
from core.models.line_ends import LineEnds
from core.models.memory import Positions
from core.models.ngrams import NgramModel
from core.models.word_counts import WordCounts, counted
from core.systems.persona import SCORING, Persona
from core.systems.system import System
from core.systems.transcript import SHORTEST_CONTEXT, Transcript
from core.workspace.runs import Card

if TYPE_CHECKING:  # transformers is an extra, and takes seconds to import
    from core.models.prompted_lm import Prompt, PromptedLm

_VERSION = 1  # stands in for the weights' digest: raise it when its replies or its losses change
_FRIENDS_WEIGHTS = (0.0, 0.1, 0.2, 0.35, 0.5)  # that are tried on validation newcomers
_USUAL_FRIENDS_WEIGHT = 0.2  # for a corpus that has none
_VALIDATION_NEWCOMERS = 50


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
class Voice(System):
    lm_name: str
    device: torch.device = field(repr=False)
    weights: Weights = Weights()

    has_likelihood = True
    most_shots = math.inf

    @classmethod
    def on(cls, corpus: Corpus, system: str, lm: str | None, device: str) -> "Voice":
        lm = lm or download.VOICE_MODEL
        download.require_usable(lm, lora=True)  # it lays texts end to end, as those systems do
        digest = f"{stable_hash(f'{system} {_VERSION} {Weights()} {download.version(lm)}'):016x}"
        card = Card(system, corpus.name, corpus.fingerprint, {}, finished=True, digest=digest)
        card = replace(card, revision=download.revision(lm))
        voice = cls(card, corpus, None, lm, pick_device(device))
        if voice.transcript.context < SHORTEST_CONTEXT:
            raise UserError(f"{lm} reads only {voice.transcript.context} tokens. Choose another.")
        processors = {"friends": voice._tuned_friends_weight()}
        return replace(voice, card=replace(card, processors=processors))

    @property
    def language_model(self) -> str:
        return self.lm_name

    @property
    def parameters(self) -> int:
        return self.lm.parameters

    @property
    def precision(self) -> str:
        return self.lm.precision

    @property
    def sampling(self) -> str:
        return f"{SCORING},min-p={self.weights.min_p:g},push={self.weights.push:g}"

    def speaker(self, speaker: str, friends: Friends = "real") -> Newcomer:
        everything = History(self.corpus, whole=True).pairs(speaker)
        return replace(super().speaker(speaker, friends), support=tuple(everything))

    def steps(
        self, newcomers: Sequence[Newcomer], steps: int, alpha: float
    ) -> Iterator[Sequence[Persona]]:
        from core.systems.voice_persona import VoicePersona  # which imports transformers

        yield [VoicePersona(self, newcomer) for newcomer in newcomers]

    @property
    def lm(self) -> "PromptedLm":
        from core.models.prompted_lm import load

        return load(self.lm_name, self.device)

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
        tokenizer, weight = self.tokenizer, self.card.processors.get("friends", 0.0)
        usual = self.ngrams.usual
        return WordCounts(usual, counted(own, tokenizer), counted(friends, tokenizer), weight)

    def blended(self, logits: Tensor, positions: Positions, strength: float) -> Tensor:
        """The language model's logits as log-probabilities, with the corpus's n-grams."""
        merged = self.line_ends.merged(logits.cpu())
        return self.ngrams.blend(merged, positions, strength)

    def prompt(self, tokens: Ints) -> "Prompt":
        return _prompt(self.lm, tuple(tokens.tolist()))

    def _tuned_friends_weight(self) -> float:
        """The friends' weight in the word counts that best foretell validation newcomers' words.

        It needs no pass of the language model, and so is found anew for any corpus in a moment.
        """
        corpus, encode, nats = self.corpus, self.tokenizer.encode, np.zeros(len(_FRIENDS_WEIGHTS))
        for speaker in corpus.validation_newcomers[:_VALIDATION_NEWCOMERS]:
            newcomer = corpus.newcomer(speaker)
            sets = newcomer.support, self.friends_pairs(newcomer), corpus.held_out(speaker)
            own, friends, later = (encode([pair.response for pair in pairs]) for pairs in sets)
            counts, said = self.word_counts(own, friends), counted(later, self.tokenizer)
            tried = (replace(counts, friends_weight=weight) for weight in _FRIENDS_WEIGHTS)
            nats -= [np.log(each.shares) @ said for each in tried]
        return _FRIENDS_WEIGHTS[int(nats.argmin())] if nats.any() else _USUAL_FRIENDS_WEIGHT


@lru_cache(2)
def _ngrams(corpus: Corpus, tokenizer: PretrainedTokenizer) -> NgramModel:
    replies = corpus.pairs.response[: corpus.training_pairs]
    return NgramModel(*TrainingTokens(corpus, tokenizer, 2**31).joined(replies), tokenizer.size)


@lru_cache(6)  # each holds up to 65 MB of keys and values, and what it has read since
def _prompt(lm: "PromptedLm", tokens: tuple[int, ...]) -> "Prompt":
    """Personas that differ only in their friends share the prompt's cache."""
    from core.models.prompted_lm import Prompt

    return Prompt(lm, np.array(tokens))
