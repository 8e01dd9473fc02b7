"""The system `voice`: a frozen language model that has a speaker's messages in its prompt.

Its probabilities are blended with the corpus's n-grams. Then a bias on the logits, the "push",
favours words that the speaker and their friends say more than others do. Nothing is trained.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from core import download
from core.data.corpus import Corpus, Friends, Newcomer, Pair
from core.data.history import History, Search
from core.data.split import Ints
from core.data.tokenizer import Example
from core.errors import UserError
from core.kernels.device import pick_device, precision_name
from core.kernels.threads import made_once
from core.lm.decoding import Branches, Prompt
from core.lm.model import LanguageModel, open_model, quickest_dtype
from core.lm.text import PretrainedTokenizer, open_tokenizer
from core.lm.transcript import REPLY_TOKENS, SHORTEST_CONTEXT, Transcript
from core.models import sampling
from core.models.counts import NgramModel, WordCounts, corpus_ngrams, counted
from core.models.memory import Positions
from core.settings import Sampling
from core.systems import attribution, guards
from core.systems.persona import Attribution, Persona, ReplyRequest, Score, require_short
from core.systems.recipe import SCORED_TOKENS
from core.systems.system import System, untrained_card

_VERSION = 1  # stands in for the weights' digest: raise it when its replies or its losses change
# The friends' weight in the word counts: those tried on validation newcomers, and without any.
_FRIENDS_WEIGHTS, _USUAL_FRIENDS_WEIGHT = (0.0, 0.1, 0.2, 0.35, 0.5), 0.2
_VALIDATION_NEWCOMERS = 50
_RETRIEVED, _LEAST_COSINE = 3, 0.15  # older pairs that are read for a message, and how near to it
_AT_ONCE = 10  # replies in one batch, each of which attends over all their texts


@dataclass(frozen=True)
class Weights:
    """`voice`'s coefficients, chosen on validation newcomers by `benchmarks/voice.py`.

    Their `repr`, with this class's name, is part of the digest that stored scores are known by.
    """

    # In the likelihood
    ngrams: float = 0.12  # the strength of the corpus's n-grams
    own: float = 0.1  # of the push from the speaker's counts, whose words the prompt has too
    friends: float = 0.25  # of the push from their friends'
    # In sampling
    sampled_ngrams: float = 0.06
    push: float = 1.0  # the weight of the whole push, at a persona strength of 1
    plausible: float = 0.03  # min-p before the push, so that no unlikely token is pushed up
    min_p: float = 0.5  # min-p after the push and the temperature


@dataclass(frozen=True, eq=False)
class Voice(System):
    """`voice` on one language model, which is loaded on first use."""

    lm_name: str
    device: torch.device
    weights: Weights = Weights()

    has_likelihood = True
    most_shots = math.inf

    @classmethod
    def on(cls, corpus: Corpus, system: str, lm: str | None, device: str) -> "Voice":
        lm = lm or download.VOICE_MODEL
        download.require_usable(lm, lora=True)
        if (context := open_tokenizer(lm).context) < SHORTEST_CONTEXT:
            raise UserError(f"{lm} reads only {context} tokens. Choose another.")
        version = f"{system} {_VERSION} {Weights()} {download.version(lm)}"
        card = untrained_card(corpus, system, version.encode())
        voice = cls(card, corpus, None, lm, pick_device(device))
        tuned = {"friends": _best_friends_weight(voice)}
        return voice.with_card(processors=tuned, revision=download.revision(lm))

    @property
    def language_model(self) -> str:
        return self.lm_name

    @property
    def lm(self) -> LanguageModel:
        return open_model(self.lm_name, quickest_dtype(self.lm_name, self.device), self.device)

    @property
    def tokenizer(self) -> PretrainedTokenizer:
        return open_tokenizer(self.lm_name)

    @property
    def ngrams(self) -> NgramModel:
        return corpus_ngrams(self.corpus, self.tokenizer)

    @property
    def parameters(self) -> int:
        return int(self.lm.module.num_parameters())

    @property
    def precision(self) -> str:
        return precision_name(self.lm.dtype)

    @property
    def sampling(self) -> str:
        return f"{Sampling()},min-p={self.weights.min_p:g},push={self.weights.push:g}"

    def speaker(self, speaker: str, friends: Friends = "real") -> Newcomer:
        everything = History(self.corpus, whole=True).pairs(speaker)
        return replace(super().speaker(speaker, friends), support=tuple(everything))

    def as_read(self, newcomer: Newcomer, pair: Pair) -> Pair:
        """The end of a query that fits the context. The n-grams count a response whole."""
        tokenizer, transcript = self.tokenizer, Transcript(self.tokenizer)
        prompt, _ = transcript.prompt(newcomer.support)
        line = transcript.question(Pair(pair.query, ""), (), len(prompt))
        return Pair(tokenizer.decode(line[len(tokenizer.them) : -len(tokenizer.me)]), pair.response)

    def reading(self, newcomer: Newcomer) -> "VoicePersona":
        return VoicePersona(self.corpus, self, newcomer, self.friends(newcomer))


@dataclass(frozen=True, eq=False, repr=False)
class VoicePersona(Persona):
    corpus: Corpus
    voice: Voice
    newcomer: Newcomer
    friends: Sequence[str]  # the newcomer's friends in the sampled neighbourhood

    @property
    def friend_weights(self) -> dict[str, float]:
        sizes = {friend: sum(map(len, self._messages[friend])) for friend in self.friends}
        total = max(1, sum(sizes.values()))
        return {friend: self.counts.trust * size / total for friend, size in sizes.items()}

    def prepare(self) -> None:
        _ = self._prefilled, self.counts.push, self._remembered

    def generate(self, request: ReplyRequest, others: Sequence[Self]) -> Iterator[list[str]]:
        tokenizer, prompt, options = self.voice.tokenizer, self._prefilled, request.sampling
        limits = tokenizer.end, REPLY_TOKENS, options.top_k, options.temperature
        texts = [""] * len(request.pairs)
        for first in range(0, len(texts), _AT_ONCE):
            batch = slice(first, first + _AT_ONCE)
            questions = [prompt.prefill(self._question(pair)) for pair in request.pairs[batch]]
            conversations = [guards.searchable([each.tokens], tokenizer) for each in questions]
            predictor = partial(self.next_logits, conversations, options)
            lm = Branches(prompt.lm, prompt.cache, questions, REPLY_TOKENS)
            steps = sampling.generate([predictor], lm, request.seeds[batch], *limits)
            for written in request.wanted(steps):
                texts[batch] = [guards.text(tokens, tokenizer) for tokens in written.tolist()]
                yield texts

    def next_logits(
        self, conversations: Sequence[str], options: Sampling, replies: sampling.Unfinished
    ) -> Tensor:
        """The next token's logits for each reply: blended with n-grams, guarded, pushed and cut.

        The push favours the speaker's words, and min-p cuts the tail before and after it.
        `conversations` has the text that each reply follows, as `guards.ban` searches it.
        """
        assert replies.lm_output
        tokenizer, weights, written = self.voice.tokenizer, self.voice.weights, replies.written
        positions = Positions.after(written.numpy(), replies.numbers.numpy(), ())
        lm_logits = replies.lm_output.logits.cpu()
        log_p = self.voice.ngrams.blend(lm_logits, positions, weights.sampled_ngrams)

        log_p[:, tokenizer.banned] = -torch.inf
        guards.ban(log_p, written.numpy(), tokenizer, self._remembered, options.copy_limit)
        for row, reply, tokens in zip(log_p, replies.numbers, written.numpy(), strict=True):
            guards.ban(row[None], tokens[None], tokenizer, conversations[reply], options.copy_limit)
            guards.ban_unsayable(row, tokens.tolist(), tokenizer, weights.plausible)
        log_p = sampling.min_p(log_p, weights.plausible)

        push = torch.from_numpy(self.counts.push).repeat(len(written), 1)
        # A favourite word that was pushed at every step would fill the reply.
        push.scatter_(1, written, push.gather(1, written).clamp(max=0))
        # The end is pushed as far as its strongest rival, so that the push makes no reply longer.
        push[:, tokenizer.end] = 0
        push[:, tokenizer.end] = push.gather(1, log_p.argmax(1, keepdim=True))[:, 0]
        pushed = log_p.add_(push, alpha=weights.push * options.strength)
        return sampling.min_p(pushed, max(weights.min_p**options.temperature, 1e-30))

    def score(self, pairs: Sequence[Pair]) -> list[Score]:
        tokenizer, weights, scores = self.voice.tokenizer, self.voice.weights, []
        for pair in pairs:
            target = self.target(pair.response)
            log_p, own, friends = self.terms(pair)
            logits = log_p + weights.own * own + weights.friends * friends
            losses = -logits.log_softmax(1)[range(len(target)), target]
            pieces = tuple(tokenizer.pieces(target.tolist()))
            scores.append(Score(pieces, tuple(losses.tolist()), tokenizer.byte_count(target)))
        return scores

    def terms(self, pair: Pair) -> tuple[Tensor, Tensor, Tensor]:
        """The terms of a response's logits: log-probabilities, own word bias, and friends' bias.

        The first is [tokens, vocabulary]. The biases are [vocabulary], the same at every position.
        """
        require_short([pair.query, pair.response])
        texts = tuple(self._question(pair).tolist()), tuple(self.target(pair.response).tolist())
        log_p = _log_probabilities(self.voice, self._prefilled, *texts)
        friends = self.counts.friends_push
        return log_p, torch.from_numpy(self.counts.push - friends), torch.from_numpy(friends)

    def target(self, response: str) -> Ints:
        """The tokens of a response that are scored."""
        (tokens,) = self.voice.tokenizer.encode([response])
        return Example.cut(tokens[:0], tokens, SCORED_TOKENS, end=self.voice.tokenizer.end).target

    def explain(self, query: str, reply: str, *, strength: float = 1.0) -> list[Attribution]:
        tokenizer, strength = self.voice.tokenizer, strength * self.voice.weights.push
        (tokens,) = tokenizer.encode([reply])
        shares = attribution.by_counts(self.counts, self._messages, tokenizer, tokens, strength)
        return list(map(Attribution, tokenizer.pieces(tokens.tolist()), shares))

    @cached_property
    def counts(self) -> WordCounts:
        voice, own = self.voice, self._messages[None]
        of_friends = [message for friend in self.friends for message in self._messages[friend]]
        counts = counted(own, voice.tokenizer), counted(of_friends, voice.tokenizer)
        weight = voice.card.processors.get("friends", _USUAL_FRIENDS_WEIGHT)
        return WordCounts(voice.ngrams.usual, *counts, weight)

    @cached_property
    def _remembered(self) -> str:
        """The support set and friends' replies as one text, which `guards.ban` stops copies of."""
        heard = self.voice.tokenizer.encode([pair.query for pair in self.newcomer.support])
        said = (message for messages in self._messages.values() for message in messages)
        return guards.searchable([*heard, *said], self.voice.tokenizer)

    @cached_property
    def _messages(self) -> attribution.Messages:
        corpus, tokenizer, until = self.corpus, self.voice.tokenizer, self.newcomer.until
        own = tokenizer.encode([pair.response for pair in self.newcomer.support])
        return {None: own} | {f: _replies_of(corpus, tokenizer, f, until) for f in self.friends}

    @cached_property
    def _prompt(self) -> tuple[Ints, int]:
        """The tokens of the speaker's latest pairs that fit, and how many pairs those are."""
        return Transcript(self.voice.tokenizer).prompt(self.newcomer.support)

    @property
    def _prefilled(self) -> Prompt:
        return _prefill(self.voice.lm, tuple(self._prompt[0].tolist()))

    def _question(self, pair: Pair) -> Ints:
        """The tokens that follow the prompt: the conversation, and older pairs that bear on it."""
        (prompt, shown), support, retrieved = self._prompt, self.newcomer.support, []
        if shown < len(support):
            nearest = self._older.nearest(pair.query, _RETRIEVED, _LEAST_COSINE)
            retrieved = [support[number] for number in reversed(nearest)]
        return Transcript(self.voice.tokenizer).question(pair, retrieved, len(prompt))

    @cached_property
    def _older(self) -> Search:
        """A search among the pairs that the prompt has no room for, by query and response."""
        older = self.newcomer.support[: len(self.newcomer.support) - self._prompt[1]]
        return Search([f"{pair.query} {pair.response}" for pair in older])


def _best_friends_weight(voice: Voice) -> float:
    """The friends' weight in the word counts that best predicts validation newcomers' words.

    It needs no pass of the language model, and so is found anew for any corpus in a moment.
    """
    corpus, tokenizer, nats = voice.corpus, voice.tokenizer, np.zeros(len(_FRIENDS_WEIGHTS))
    for speaker in corpus.validation_newcomers[:_VALIDATION_NEWCOMERS]:
        counts = voice.reading(corpus.newcomer(speaker)).counts
        later = tokenizer.encode([pair.response for pair in corpus.held_out(speaker)])
        tried = (replace(counts, friends_weight=weight) for weight in _FRIENDS_WEIGHTS)
        nats -= [np.log(each.shares) @ counted(later, tokenizer) for each in tried]
    return _FRIENDS_WEIGHTS[int(nats.argmin())] if nats.any() else _USUAL_FRIENDS_WEIGHT


@made_once(6)  # each holds up to 65 MB of keys and values, and what it has read since
def _prefill(lm: LanguageModel, tokens: tuple[int, ...]) -> Prompt:
    """Prefill a prompt, once for all personas that differ only in their friends."""
    return Prompt(lm, np.array(tokens))


@lru_cache(1000)  # newcomers share their friends
def _replies_of(
    corpus: Corpus, tokenizer: PretrainedTokenizer, friend: str, until: int | None
) -> list[Ints]:
    """The tokens of a friend's latest replies before the corpus's row `until`."""
    return tokenizer.encode([pair.response for pair in History(corpus, until).latest([friend])])


@lru_cache(12)  # a newcomer's controls on friends score the same ten replies, of 5 MB each
def _log_probabilities(
    voice: Voice, prompt: Prompt, question: tuple[int, ...], response: tuple[int, ...]
) -> Tensor:
    """The language model's log-probabilities along a response, blended with the n-grams."""
    target = np.array(response)
    logits = prompt.logits_along(prompt.prefill(np.array(question)), target).cpu()
    positions = Positions.along([Example(target[:1], target)])
    return voice.ngrams.blend(logits, positions, voice.weights.ngrams)
