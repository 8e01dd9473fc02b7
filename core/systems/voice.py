"""The system `voice`: a frozen language model that has a speaker's messages in its prompt.

Its probabilities are blended with the corpus's n-grams, and pushed towards the words that the
speaker and their friends say more than others do. Nothing is trained.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from core import download
from core.data.corpus import Corpus, Friends, Newcomer, Pair
from core.data.handles import stable_hash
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
from core.systems import guards
from core.systems.persona import Attribution, Persona, Score, Share, require_short
from core.systems.recipe import SCORED_TOKENS
from core.systems.recipes import recipe
from core.systems.system import System
from core.workspace.runs import Card

_VERSION = 1  # stands in for the weights' digest: raise it when its replies or its losses change
_FRIENDS_WEIGHTS = (0.0, 0.1, 0.2, 0.35, 0.5)  # that are tried on validation newcomers
_VALIDATION_NEWCOMERS = 50
_RETRIEVED, _LEAST_COSINE = 3, 0.15  # older pairs that are read for a message, and how near to it
_AT_ONCE = 10  # replies in one batch, each of which attends over all their texts


@dataclass(frozen=True)
class Weights:
    """The weights of `voice`'s terms, chosen on validation newcomers by `benchmarks/voice.py`.

    Their `repr`, with this class's name, is part of the digest that stored scores are known by.
    """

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
    """What all personas of `voice` share. Each part is loaded or worked out on first use."""

    corpus: Corpus
    lm_name: str
    device: torch.device
    weights: Weights = Weights()
    friends_weight: float = 0.2  # in the word counts, unless validation newcomers choose another

    @property
    def lm(self) -> LanguageModel:
        return open_model(self.lm_name, quickest_dtype(self.lm_name, self.device), self.device)

    @property
    def tokenizer(self) -> PretrainedTokenizer:
        return open_tokenizer(self.lm_name)

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.tokenizer)

    @property
    def ngrams(self) -> NgramModel:
        return corpus_ngrams(self.corpus, self.tokenizer)

    def word_counts(self, own: Sequence[Ints], friends: Sequence[Ints]) -> WordCounts:
        counts = counted(own, self.tokenizer), counted(friends, self.tokenizer)
        return WordCounts(self.ngrams.usual, *counts, self.friends_weight)

    def replies_of(self, friend: str, until: int | None) -> list[Ints]:
        """The tokens of a friend's latest replies before that row of the corpus."""
        return _replies_of(self.corpus, self.tokenizer, friend, until)

    def prompt(self, tokens: Ints) -> Prompt:
        return _prompt(self.lm, tuple(tokens.tolist()))


@made_once(6)  # each holds up to 65 MB of keys and values, and what it has read since
def _prompt(lm: LanguageModel, tokens: tuple[int, ...]) -> Prompt:
    """Personas that differ only in their friends share the prompt's cache."""
    return Prompt(lm, np.array(tokens))


@lru_cache(1000)  # newcomers share their friends
def _replies_of(
    corpus: Corpus, tokenizer: PretrainedTokenizer, friend: str, until: int | None
) -> list[Ints]:
    return tokenizer.encode([pair.response for pair in History(corpus, until).latest([friend])])


@dataclass(frozen=True, eq=False, repr=False)
class VoicePersona(Persona):
    corpus: Corpus
    voice: VoiceModel
    newcomer: Newcomer
    friends: Sequence[str]  # those of the newcomer's that take part

    @property
    def friend_weights(self) -> dict[str, float]:
        sizes = {friend: sum(map(len, said)) for friend, said in self._friends_tokens.items()}
        total = max(1, sum(sizes.values()))
        return {friend: self.counts.trust * size / total for friend, size in sizes.items()}

    def prepare(self) -> None:
        self.voice.prompt(self._prompt[0])
        _ = self.counts.push, self.remembered

    def generate(
        self, pairs: Sequence[Pair], seeds: Sequence[int], options: Sampling, streamed: bool
    ) -> Iterator[list[str]]:
        tokenizer, prompt = self.voice.tokenizer, self.voice.prompt(self._prompt[0])
        texts: list[str] = []
        for first in range(0, len(pairs), _AT_ONCE):
            batch, done = slice(first, first + _AT_ONCE), texts
            questions = [prompt.prefill(self._question(pair)) for pair in pairs[batch]]
            read = [guards.searchable([question.tokens], tokenizer) for question in questions]
            replies = Branches(prompt.lm, prompt.cache, questions, REPLY_TOKENS)
            limits = tokenizer.end, REPLY_TOKENS, options.top_k, options.temperature
            predictor = Sampler(self, read, options).next_logits
            steps = sampling.generate([predictor], replies, seeds[batch], *limits)
            for written in steps if streamed else deque(steps, maxlen=1):
                texts = done + [guards.text(tokens, tokenizer) for tokens in written.tolist()]
                if streamed:
                    yield texts + [""] * (len(pairs) - len(texts))
        yield texts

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
        """The terms that the likelihood weighs: the blended model's, the speaker's, the friends'.

        The first has a row for each token of the response, and the others hold for all of them.
        """
        require_short([pair.query, pair.response])
        texts = tuple(self._question(pair).tolist()), tuple(self.target(pair.response).tolist())
        log_p = _log_probabilities(self.voice, self.voice.prompt(self._prompt[0]), *texts)
        friends = self.counts.friends_push
        return log_p, torch.from_numpy(self.counts.push - friends), torch.from_numpy(friends)

    def explain(self, query: str, reply: str, *, strength: float = 1.0) -> list[Attribution]:
        """Credit the model with a token's probability before the push, and counts with the rest."""
        (tokens,) = self.voice.tokenizer.encode([reply])
        pieces, attributions = self.voice.tokenizer.pieces(tokens.tolist()), []
        for place, token in enumerate(tokens.tolist()):
            push = strength * self.voice.weights.push * float(self.counts.push[token])
            sources = self._sources(token) if push > 0 and token not in tokens[:place] else []
            model = math.exp(-push) if sources else 1.0
            scale = (1 - model) / (sum(share.share for share in sources) or 1)
            shares = [Share(s.source, s.share * scale, s.speaker, s.message) for s in sources]
            shares = sorted([Share("model", model), *shares], key=lambda share: -share.share)
            attributions.append(Attribution(pieces[place], tuple(shares)))
        return attributions

    @cached_property
    def counts(self) -> WordCounts:
        friends = [tokens for said in self._friends_tokens.values() for tokens in said]
        return self.voice.word_counts(self._own_tokens, friends)

    @cached_property
    def remembered(self) -> str:
        """All that a reply must not copy at length, as `guards.ban` searches it."""
        heard = self.voice.tokenizer.encode([pair.query for pair in self.newcomer.support])
        friends = (tokens for said in self._friends_tokens.values() for tokens in said)
        return guards.searchable([*self._own_tokens, *heard, *friends], self.voice.tokenizer)

    def _sources(self, token: int) -> list[Share]:
        """Who says a token more than usual, by how many uses, and in which message last."""
        own, friends = self.counts.excess(token)
        per_use = friends / max(1.0, float(self.counts.friends[token]))
        sources = []
        for friend, (tokens, ends) in self._end_to_end.items():
            uses = np.flatnonzero(tokens == token)
            if len(uses) and (share := per_use * len(uses) if friend else own):
                last = ends.searchsorted(uses[-1], "right")
                message = self.voice.tokenizer.decode(tokens[ends[last - 1] : ends[last]])
                sources.append(Share("friend" if friend else "own", share, friend, message))
        return sources

    @cached_property
    def _end_to_end(self) -> dict[str | None, tuple[Ints, Ints]]:
        """Each friend's tokens, and the speaker's under None, with the bounds of their messages."""
        authors = [(None, self._own_tokens), *self._friends_tokens.items()]
        return {
            author: (np.concatenate(said), np.cumsum([0, *map(len, said)]))
            for author, said in authors
            if said
        }

    def _question(self, pair: Pair) -> Ints:
        (prompt, shown), support, retrieved = self._prompt, self.newcomer.support, []
        if shown < len(support):
            nearest = self._older.nearest(pair.query, _RETRIEVED, _LEAST_COSINE)
            retrieved = [support[number] for number in reversed(nearest)]
        return self.voice.transcript.question(pair, retrieved, len(prompt))

    def target(self, response: str) -> Ints:
        """The tokens of a response that are scored."""
        (tokens,) = self.voice.tokenizer.encode([response])
        return Example.cut(tokens[:0], tokens, SCORED_TOKENS, end=self.voice.tokenizer.end).target

    @cached_property
    def _prompt(self) -> tuple[Ints, int]:
        return self.voice.transcript.prompt(self.newcomer.support)

    @cached_property
    def _older(self) -> Search:
        """The pairs that the prompt has no room for. A fact is in a response, its cue in either."""
        support = self.newcomer.support
        return Search(
            [f"{p.query} {p.response}" for p in support[: len(support) - self._prompt[1]]]
        )

    @cached_property
    def _own_tokens(self) -> list[Ints]:
        return self.voice.tokenizer.encode([pair.response for pair in self.newcomer.support])

    @cached_property
    def _friends_tokens(self) -> dict[str, list[Ints]]:
        until = self.newcomer.until
        return {friend: self.voice.replies_of(friend, until) for friend in self.friends}


@dataclass(frozen=True)
class Sampler:
    """Narrows the language model's next tokens to those that the speaker might choose."""

    persona: VoicePersona
    conversations: Sequence[str]  # that each reply follows, as `guards.ban` searches them
    options: Sampling

    def next_logits(self, replies: sampling.Unfinished) -> Tensor:
        assert replies.lm
        voice, written = self.persona.voice, replies.written
        positions = Positions.after(written.numpy(), replies.numbers.numpy(), ())
        log_p = voice.ngrams.blend(replies.lm.logits.cpu(), positions, voice.weights.sampled_ngrams)
        log_p = self._guarded(log_p, replies.numbers.tolist(), written.numpy())

        push = torch.from_numpy(self.persona.counts.push).repeat(len(written), 1)
        # A favourite word that was pushed at every step would fill the reply.
        push.scatter_(1, written, push.gather(1, written).clamp(max=0))
        # The end is pushed as far as its strongest rival, so that the push makes no reply longer.
        end = voice.tokenizer.end
        push[:, end] = 0
        push[:, end] = push.gather(1, log_p.argmax(1, keepdim=True))[:, 0]
        pushed = log_p.add_(push, alpha=voice.weights.push * self.options.strength)
        return sampling.min_p(pushed, max(voice.weights.min_p**self.options.temperature, 1e-30))

    def _guarded(self, log_p: Tensor, replies: list[int], written: Ints) -> Tensor:
        """Rule out the tokens that are implausible, or that a guard forbids."""
        voice, limit = self.persona.voice, self.options.copy_limit
        tokenizer = voice.tokenizer
        log_p[:, tokenizer.banned] = -torch.inf
        guards.ban(log_p, written, tokenizer, self.persona.remembered, limit)
        for row, reply, tokens in zip(log_p, replies, written, strict=True):
            guards.ban(row[None], tokens[None], tokenizer, self.conversations[reply], limit)
            guards.ban_unsayable(row, tokens.tolist(), tokenizer, voice.weights.plausible)
        return sampling.min_p(log_p, voice.weights.plausible)


@lru_cache(12)  # a newcomer's controls on friends score the same ten replies, of 5 MB each
def _log_probabilities(
    voice: VoiceModel, prompt: Prompt, question: tuple[int, ...], response: tuple[int, ...]
) -> Tensor:
    target = np.array(response)
    logits = prompt.logits_along(prompt.prefill(np.array(question)), target).cpu()
    positions = Positions.along([Example(target[:1], target)])
    return voice.ngrams.blend(logits, positions, voice.weights.ngrams)


@dataclass(frozen=True, eq=False)
class Voice(System):
    model: VoiceModel = field(repr=False)

    has_likelihood = True
    most_shots = math.inf

    @classmethod
    def on(cls, corpus: Corpus, system: str, lm: str | None, device: str) -> "Voice":
        lm = lm or download.VOICE_MODEL
        recipe(system).require_usable(lm)
        model = VoiceModel(corpus, lm, pick_device(device))
        if model.tokenizer.context < SHORTEST_CONTEXT:
            raise UserError(f"{lm} reads only {model.tokenizer.context} tokens. Choose another.")
        digest = stable_hash(f"{system} {_VERSION} {model.weights} {download.version(lm)}")
        card = Card(system, corpus.name, corpus.fingerprint, {}, finished=True)
        card = replace(card, digest=f"{digest:016x}", revision=download.revision(lm))
        weight = _best_friends_weight(cls(card, corpus, None, model))
        card = replace(card, processors={"friends": weight})
        return cls(card, corpus, None, replace(model, friends_weight=weight))

    @property
    def language_model(self) -> str:
        return self.model.lm_name

    @property
    def parameters(self) -> int:
        return int(self.model.lm.module.num_parameters())

    @property
    def precision(self) -> str:
        return precision_name(self.model.lm.dtype)

    @property
    def sampling(self) -> str:
        weights = self.model.weights
        return f"{Sampling()},min-p={weights.min_p:g},push={weights.push:g}"

    def speaker(self, speaker: str, friends: Friends = "real") -> Newcomer:
        everything = History(self.corpus, whole=True).pairs(speaker)
        return replace(super().speaker(speaker, friends), support=tuple(everything))

    def steps(
        self, newcomers: Sequence[Newcomer], steps: int, alpha: float
    ) -> Iterator[list[VoicePersona]]:
        yield list(map(self.reading, newcomers))

    def reading(self, newcomer: Newcomer) -> VoicePersona:
        """The persona that has read this newcomer, which takes no steps."""
        return VoicePersona(self.corpus, self.model, newcomer, self.friends(newcomer))


def _best_friends_weight(voice: Voice) -> float:
    """The friends' weight in the word counts that best foretell validation newcomers' words.

    It needs no pass of the language model, and so is found anew for any corpus in a moment.
    """
    corpus, tokenizer, nats = voice.corpus, voice.model.tokenizer, np.zeros(len(_FRIENDS_WEIGHTS))
    for speaker in corpus.validation_newcomers[:_VALIDATION_NEWCOMERS]:
        counts = voice.reading(corpus.newcomer(speaker)).counts
        later = tokenizer.encode([pair.response for pair in corpus.held_out(speaker)])
        tried = (replace(counts, friends_weight=weight) for weight in _FRIENDS_WEIGHTS)
        nats -= [np.log(each.shares) @ counted(later, tokenizer) for each in tried]
    return _FRIENDS_WEIGHTS[int(nats.argmin())] if nats.any() else voice.model.friends_weight
