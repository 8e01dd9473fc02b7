"""A persona that has a model, and so can score replies as well as generate them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from core.data.corpus import Corpus, Newcomer, Pair
from core.data.memories import FRIEND, QUERY
from core.data.split import Ints
from core.data.tokenizer import Example
from core.kernels.packing import Batch, pack
from core.models import sampling
from core.models.memory import Memory, Positions, agreement
from core.models.pcm import Model
from core.models.weights import Inputs, cross_entropy
from core.settings import Sampling
from core.systems import guards
from core.systems.adaptation import Adapted
from core.systems.persona import Attribution, Diverged, Persona, Score, Share

Process = Callable[[Tensor, Positions], Tensor]  # from [positions, vocabulary] logits to the same

_AT_ONCE = 32  # pairs that are scored in one batch
SOURCES = ("own", "heard", "friend", "friend of a friend", "query")  # by kind of author
_LONGER = 4.0  # times the credit goes to a message whose match is one token longer
Cite = Callable[[int], tuple[str | None, str]]  # from a remembered message to its author and text


@dataclass(frozen=True, eq=False, repr=False)
class ModelPersona(Persona):
    corpus: Corpus
    model: Model
    state: Adapted
    newcomer: Newcomer
    encode: Callable[[Sequence[Pair]], list[Example]]
    base: Callable[[], "ModelPersona"]  # the same system with no support set and no friends
    step: int = 0
    processors: tuple[Process, ...] = ()
    memory: Memory | None = None
    cite: Cite | None = None  # finds the author and the text of a message in the memory
    guarded: bool = False  # the paper's systems sample as the paper's do, without guards

    @property
    def embedding(self) -> NDArray[np.float32] | None:
        h = self.state.h
        return None if h is None else h[0].float().cpu().numpy().copy()

    @property
    def friend_weights(self) -> dict[str, float]:
        if not (self.memory and self.cite):
            return {}
        memories = self.memory.memories
        authors, firsts = np.unique(memories.author, return_index=True)
        return {
            str(self.cite(first)[0]): float(self.memory.trust[author])
            for author, first in zip(authors, firsts, strict=True)
            if memories.kinds[author] == FRIEND
        }

    def generate(
        self, pairs: Sequence[Pair], seeds: Sequence[int], options: Sampling, streamed: bool
    ) -> Iterator[list[str]]:
        return generate_together([self], pairs, seeds, options, streamed)

    def predictor(
        self,
        pairs: Sequence[Pair],
        seeds: Sequence[int],
        options: Sampling,
        query_states: Sequence[Tensor],
    ) -> sampling.Predictor:
        """Prefill the queries, and give what predicts their replies at the options' strength."""
        own = self.decoder(pairs, seeds, query_states, options)
        if options.strength == 1:
            return own
        base = self.base().decoder(pairs, seeds, query_states, None)
        return partial(sampling.contrast, own, base, options.strength)

    @torch.no_grad()
    def decoder(
        self,
        pairs: Sequence[Pair],
        seeds: Sequence[int],
        query_states: Sequence[Tensor],
        options: Sampling | None,
    ) -> sampling.Predictor:
        """Prefill the queries, and give a decoder. Without `options`, it rules out no token."""
        examples, weights = self.encode(pairs), self.state.weights
        inputs = Inputs(weights, self._pack(examples), self.state.prefix)
        predict = self.model.prefill(replace(inputs, seeds=seeds, query_states=query_states))
        query_tokens = [example.source[1:] for example in examples]

        def next_logits(replies: sampling.Unfinished) -> Tensor:
            written = replies.written.numpy()
            positions = Positions.after(written, replies.numbers.numpy(), query_tokens)
            logits = self._processed(predict(replies), positions, scoring=False)
            logits = self.memory(logits, positions) if self.memory else logits
            return self._banned(logits, written, options.copy_limit) if options else logits

        return next_logits

    def score(self, pairs: Sequence[Pair]) -> list[Score]:
        examples, tokenizer = self.encode(pairs), self.model.backbone.tokenizer
        batches = (examples[at : at + _AT_ONCE] for at in range(0, len(examples), _AT_ONCE))
        losses = [each for batch in batches for each in self._losses(batch)]
        return [
            Score(tuple(tokenizer.pieces(e.target.tolist())), nats, tokenizer.byte_count(e.target))
            for e, nats in zip(examples, losses, strict=True)
        ]

    def explain(self, query: str, reply: str, *, strength: float = 1.0) -> list[Attribution]:
        if not (self.memory and self.cite):
            return super().explain(query, reply)
        (example,) = examples = self.encode([Pair(query, reply)])
        tokens = self.model.backbone.tokenizer.pieces(example.target.tolist())
        logits, positions, _ = self.logits(examples)
        with torch.no_grad():
            sources = _shares(self.memory, logits, positions, example.target, self.cite)
            return list(map(Attribution, tokens, sources))

    @torch.no_grad()
    def logits(self, examples: list[Example]) -> tuple[Tensor, Positions, Tensor | float]:
        """The logits along the responses before the memory, their positions, and any KL term."""
        logits, kl = self.model.logits(self.state.weights, self._pack(examples), self.state.prefix)
        positions = Positions.along(examples)
        return self._processed(logits, positions, scoring=True), positions, kl

    @torch.no_grad()
    def _losses(self, examples: list[Example]) -> list[tuple[float, ...]]:
        logits, positions, kl = self.logits(examples)
        labels = torch.tensor(np.concatenate([e.target for e in examples]), device=logits.device)
        if self.memory:
            losses = self.memory.losses(logits, positions, labels) + kl
        else:
            losses = cross_entropy(logits, self.model.backbone.classes(labels)) + kl
        if not losses.isfinite().all():
            raise Diverged
        return [tuple(part.tolist()) for part in losses.split([len(e.target) for e in examples])]

    def _banned(self, logits: Tensor, written: Ints, copy_limit: int | None) -> Tensor:
        backbone, logits = self.model.backbone, logits.clone()
        logits[:, backbone.banned] = -torch.inf
        if not written.shape[1]:  # a reply is never empty
            logits[:, backbone.tokenizer.end] = -torch.inf
        if self.guarded:
            guards.ban(logits, written, backbone.tokenizer, self._remembered, copy_limit)
        return logits

    @cached_property
    def _remembered(self) -> str:
        if not self.memory:
            return ""
        memories = self.memory.memories
        messages = np.split(memories.tokens, memories.lengths.cumsum()[:-1])
        return guards.searchable(messages, self.model.backbone.tokenizer)

    def _processed(self, logits: Tensor, positions: Positions, scoring: bool) -> Tensor:
        """The logits after each processor. When a head scores, its logits are those of classes."""

        def process(logits: Tensor) -> Tensor:
            for each in self.processors:
                logits = each(logits, positions)
            return logits

        if not (self.processors and (reader := self.model.backbone.reader)):
            return process(logits)
        columns = torch.arange(len(reader.common)) if scoring else reader.common
        return reader.reweighted(logits, columns, process)

    def text(self, tokens: list[int]) -> str:
        tokenizer = self.model.backbone.tokenizer
        return guards.text(tokens, tokenizer) if self.guarded else tokenizer.decode(tokens).strip()

    def _pack(self, examples: list[Example]) -> Batch:
        weight = next(iter(self.state.weights.values.values()))
        return pack([examples], weight.device, weight.dtype)


def generate_together(
    personas: Sequence[ModelPersona],
    pairs: Sequence[Pair],
    seeds: Sequence[int],
    options: Sampling,
    streamed: bool,
) -> Iterator[list[str]]:
    """Each persona's replies to all the pairs, in one list, and as each would write them alone.

    Several personas have to be heads on one language model, whose passes they then share.
    """
    backbone, lm, query_states = personas[0].model.backbone, None, list[Tensor]()
    if backbone.reader:
        lm, query_states = backbone.reader.prefill(personas[0].encode(pairs), len(personas))
    predictors = [persona.predictor(pairs, seeds, options, query_states) for persona in personas]
    limits = backbone.tokenizer.end, backbone.max_tokens, options.top_k, options.temperature
    steps = sampling.generate(predictors, lm, seeds, *limits)
    try:
        for written in steps if streamed else deque(steps, maxlen=1):
            yield list(map(personas[0].text, written.tolist()))
    except FloatingPointError:
        raise Diverged from None


def _shares(
    memory: Memory, logits: Tensor, positions: Positions, tokens: Ints, cite: Cite
) -> Iterator[tuple[Share, ...]]:
    """The sources of each token of one reply. `logits` are those that the memory is given."""
    masses, memories = memory.masses(logits, positions), memory.memories
    ngrams = dict(zip(masses.cells.tolist(), masses.ngrams.cpu().numpy(), strict=True))
    trust = memory.trust.cpu().numpy().astype(float).clip(1e-30)
    for position, token in enumerate(tokens.tolist()):
        ngram = ngrams.get(position * logits.shape[1] + token, np.zeros(QUERY + 1))
        unigram = (masses.fit[position, token] * memory.unigrams[token]).cpu().numpy()
        slots = np.flatnonzero(memories.tokens == token)
        messages = memories.message[slots]
        authors = memories.author[messages]
        kinds = memories.kinds[authors]
        order = agreement(memories.before[slots], positions.before[position])
        # A kind's mass goes to the uses that it counted, and an n-gram's mostly to the longest.
        given = _spread(unigram, kinds, trust[authors])
        given += _spread(ngram, kinds, trust[authors] * (_LONGER**order - 1))
        sources = [Share("model", float(masses.model[position, token]))]
        sources.append(Share(SOURCES[QUERY], float(ngram[QUERY])))
        for author in np.unique(authors):
            by_author = given * (authors == author)
            cited = cite(int(np.bincount(messages, by_author).argmax()))
            sources.append(Share(SOURCES[memories.kinds[author]], float(by_author.sum()), *cited))
        total = sum(each.share for each in sources)
        sources = [
            Share(s.source, s.share / total, s.speaker, s.message) for s in sources if s.share
        ]
        yield tuple(sorted(sources, key=lambda each: -each.share))


def _spread(masses: np.ndarray, kinds: Ints, weights: np.ndarray) -> np.ndarray:
    spread: np.ndarray = masses[kinds] * weights / np.bincount(kinds, weights)[kinds].clip(1e-300)
    return spread
