"""A system that has a trained model, and its personas, which generate replies and score them."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from core import parts
from core.data.corpus import Corpus, Newcomer, Pair
from core.data.graph import Neighbourhood
from core.data.memories import FRIEND, Archive
from core.data.split import CONTEXT_TURNS, Ints
from core.data.tokenizer import Example
from core.data.tokens import Retriever, TrainingTokens
from core.kernels.device import pick_dtype, precision_name
from core.kernels.packing import Batch, pack
from core.models import sampling
from core.models.head import Head
from core.models.memory import Memory, Positions
from core.models.pcm import Model
from core.models.weights import Inputs, cross_entropy
from core.settings import Config, Sampling
from core.systems import attribution, guards
from core.systems.adaptation import Adapted, Evidence, nothing
from core.systems.persona import Attribution, Diverged, Persona, ReplyRequest, Score, require_short
from core.systems.recipe import FIT_STEP, SPEAKER_BIAS
from core.systems.system import System

Process = Callable[[Tensor, Positions], Tensor]  # from [positions, vocabulary] logits to the same

_AT_ONCE = 32  # pairs that are scored in one batch
_AGGREGATED_AT_ONCE = 256  # speakers, as the cost grows with the square of that


@dataclass(frozen=True, eq=False)
class ModelSystem(System):
    model: Model = field(repr=False)
    dtype: torch.dtype | None = field(default=None, repr=False)

    has_likelihood = True
    sampling = str(Sampling())

    @cached_property
    def config(self) -> Config:
        config = self.recipe.config(self.card.config)
        config.fit_step *= self.card.processors.get(FIT_STEP, 1)
        return config

    @property
    def parameters(self) -> int:
        count = self.card.parameters + self.model.backbone.frozen_parameters
        if self.recipe.biases_logits:  # the map from h_s to a head's logits
            count += self.config.width * self.config.vocabulary
        if parts.LOGIT_BIAS.name in self.card.processors:
            count += self.config.width * self.model.backbone.tokenizer.size
        return count

    @property
    def precision(self) -> str:
        own, reader = precision_name(self.dtype or torch.float32), self.model.backbone.reader
        frozen = precision_name(reader.dtype) if reader else own
        return own if frozen == own else f"{own}-on-{frozen}"

    def for_batches(self) -> "ModelSystem":
        """The same system in the dtype of its `precision` setting. `auto` is bf16 where it is fast.

        bf16 compiles a kernel for each new shape, which pays only over many newcomers.
        """
        return replace(self, dtype=pick_dtype(self.config.precision, self.model.device))

    def store_states(self, speakers: Sequence[str]) -> None:
        if reader := self.model.backbone.reader:
            corpus, nobody = self.corpus, np.zeros(0, np.int64)
            pairs = [
                p for s in speakers for p in (*corpus.newcomer(s).support, *corpus.held_out(s))
            ]
            reader.keep(self.encode(pairs, nobody), "pairs of newcomers")

    def as_read(self, newcomer: Newcomer, pair: Pair) -> Pair:
        (example,) = self.encode([pair], friends=np.zeros(0, np.int64))
        decode = self.model.backbone.tokenizer.decode
        return Pair(decode(example.source[1:].tolist()), decode(example.target.tolist()))

    def batches(self, newcomers: int) -> list[slice]:
        size = self.config.speakers_at_once
        return [slice(first, first + size) for first in range(0, newcomers, size)]

    @torch.inference_mode(False)  # adapting needs gradients, whatever mode the caller is in
    @torch.enable_grad()
    def steps(
        self,
        newcomers: Sequence[Newcomer],
        steps: int,
        alpha: float,
        neighbourhoods: Sequence[Neighbourhood] = (),
    ) -> Iterator[list["ModelPersona"]]:
        """Yield all the newcomers' personas before the first gradient step, and after each.

        `neighbourhoods`, if given, replace those that are sampled from the newcomers' own friends.
        """
        around = neighbourhoods or [self.neighbourhood(n.friends, n.hidden) for n in newcomers]
        evidence = list(map(self._evidence, newcomers, around))
        phi = {key: value.detach() for key, value in self.model.phi(self.dtype).items()}
        adapt = self.recipe.adaptation.load() if self.recipe.adaptation else nothing
        loop = adapt(self.tuned_model, self.config, phi, evidence, alpha)
        for step, states in enumerate(islice(loop, steps + 1)):
            yield list(map(partial(self._persona, step), newcomers, evidence, states))

    @torch.no_grad()
    def embeddings(
        self, speakers: Sequence[str], around: Sequence[Neighbourhood] = ()
    ) -> NDArray[np.float32] | None:
        """Training speakers' h_s, a row for each, or None without speakers or speaker vectors.

        `around`, if given, replaces each speaker's own neighbourhood.
        """
        table, size = self.model.aggregator, _AGGREGATED_AT_ONCE
        if not (table and speakers):
            return None
        around = around or [self.neighbourhood(self.corpus.friends(each)) for each in speakers]
        own = table.lookup(np.array(self.training_numbers(speakers))) * self.model.self_embedding
        batches = (slice(first, first + size) for first in range(0, len(speakers), size))
        return torch.cat([table(own[p], table.gather(around[p])) for p in batches]).cpu().numpy()

    def newcomer_embeddings(
        self, newcomers: Sequence[Newcomer], around: Sequence[Neighbourhood]
    ) -> NDArray[np.float32]:
        """Newcomers' h_s after adaptation, with these neighbourhoods in place of their own."""
        steps_move_h = self.recipe.moves_vector or self.recipe.adapts_ta
        steps, rows = self.card.inner_steps if steps_move_h else 0, []
        for batch in self.batches(len(newcomers)):
            loop = self.steps(newcomers[batch], steps, self.card.alpha, around[batch])
            rows += [persona.embedding for persona in deque(loop, maxlen=1)[0]]
        return np.array(rows, np.float32)

    def encode(self, pairs: Sequence[Pair], friends: Ints) -> list[Example]:
        """Tokenize pairs. If the model reads retrieved replies, they come from these friends."""
        backbone, reads_context = self.model.backbone, self.recipe.earlier_turns
        pasts = [pair.context[-CONTEXT_TURNS:] if reads_context else () for pair in pairs]
        both = zip(pairs, pasts, strict=True)
        texts = [text for pair, past in both for text in (pair.query, pair.response, *past)]
        require_short(texts)
        # A command line in another encoding arrives with lone surrogates, which BPE refuses.
        ids = iter(backbone.tokenizer.encode([t.encode(errors="replace").decode() for t in texts]))
        limit, end = backbone.max_tokens, backbone.tokenizer.end
        examples = [
            Example.cut(next(ids), next(ids), limit, [next(ids) for _ in past], end)
            for past in pasts
        ]
        return self.retriever(examples, friends) if self.retriever else examples

    @cached_property
    def tokens(self) -> TrainingTokens:
        backbone, context = self.model.backbone, self.recipe.earlier_turns
        return TrainingTokens(self.corpus, backbone.tokenizer, backbone.max_tokens, context)

    @cached_property
    def retriever(self) -> Retriever | None:
        wanted = self.model.network.conditioning.reads_retrieved
        return Retriever(self.tokens) if wanted else None

    @cached_property
    def archive(self) -> Archive:
        return Archive(self.tokens)

    @cached_property
    def tuned_model(self) -> Model:
        """The model, with a head's speaker bias (h_s into the logits) weighted as on the card."""
        model, weight = self.model, self.card.processors.get(SPEAKER_BIAS)
        if weight is None:
            return model
        assert isinstance(model.network, Head)
        others = model.aggregator, model.memory, model.self_embedding, model.adapts_ta
        network = model.network.with_speaker_bias(weight)
        return Model(model.backbone, network, *others, model.inner_step)

    @cached_property
    def nobody(self) -> "ModelPersona":
        """The persona with no support set or friends, which is persona strength's baseline."""
        return next(self.steps([Newcomer()], 0, 0.0))[0]

    def _evidence(self, newcomer: Newcomer, around: Neighbourhood) -> Evidence:
        support, memories = self.encode(newcomer.support, around.friends), None
        if self.model.memory:
            memories = self.archive.memories(support, around, until=newcomer.until)
        return Evidence(support, around, memories)

    @torch.no_grad()
    def _persona(
        self, step: int, newcomer: Newcomer, evidence: Evidence, state: Adapted
    ) -> "ModelPersona":
        model, friends = self.tuned_model, evidence.neighbourhood.friends
        memory = model.memory(evidence.memories) if model.memory else None
        persona = ModelPersona(self.corpus, self, model, newcomer, friends, state, memory, step)
        return persona.with_processors(self.card.processors)


@dataclass(frozen=True, eq=False, repr=False)
class ModelPersona(Persona):
    corpus: Corpus
    system: ModelSystem
    model: Model
    newcomer: Newcomer
    friends: Ints  # the corpus's numbers for the friends in the sampled neighbourhood
    state: Adapted
    memory: Memory | None
    step: int = 0
    processors: tuple[Process, ...] = ()

    @property
    def embedding(self) -> NDArray[np.float32] | None:
        h = self.state.h
        return None if h is None else h[0].float().cpu().numpy().copy()

    @property
    def friend_weights(self) -> dict[str, float]:
        if not self.memory:
            return {}
        memories = self.memory.memories
        return {
            self.corpus.speakers[memories.speakers[author]]: float(self.memory.trust[author])
            for author in np.unique(memories.author)
            if memories.kinds[author] == FRIEND
        }

    @property
    def batch_key(self) -> Hashable:
        backbone = self.model.backbone
        return (backbone.reader, backbone.max_tokens) if backbone.reader else None

    def with_processors(self, strengths: Mapping[str, float]) -> "ModelPersona":
        """The same persona with only the logit processors of these names, at these strengths.

        A built-in one works even if the recipe lacks it, as older PCM+TA cards name the logit bias.
        """
        processors = (
            processor.load()(self.system, self, strengths[processor.name])
            for processor in dict.fromkeys([*parts.PROCESSORS, *self.system.recipe.processors])
            if strengths.get(processor.name, processor.grid[0]) != processor.grid[0]
        )
        return replace(self, processors=tuple(processors))

    def encode(self, pairs: Sequence[Pair]) -> list[Example]:
        return self.system.encode(pairs, self.friends)

    def generate(self, request: ReplyRequest, others: Sequence[Self]) -> Iterator[list[str]]:
        personas, options, backbone = [self, *others], request.sampling, self.model.backbone
        lm_batch, query_states = None, list[Tensor]()
        if backbone.reader:  # the personas are heads, and their language model prefills once
            queries = self.encode(request.pairs)
            lm_batch, query_states = backbone.reader.prefill(queries, len(personas))
        predictors = []
        for persona in personas:
            predictor = persona.predictor(request, query_states, banning=True)
            if options.strength != 1:  # contrastive decoding, against the system knowing nobody
                base = persona.system.nobody.predictor(request, query_states, banning=False)
                predictor = partial(sampling.contrast, predictor, base, options.strength)
            predictors.append(predictor)
        limits = backbone.tokenizer.end, backbone.max_tokens, options.top_k, options.temperature
        steps = sampling.generate(predictors, lm_batch, request.seeds, *limits)
        try:
            for tokens in request.wanted(steps):
                yield list(map(self._text, tokens.tolist()))
        except FloatingPointError:
            raise Diverged from None

    @torch.no_grad()
    def predictor(
        self, request: ReplyRequest, query_states: Sequence[Tensor], banning: bool
    ) -> sampling.Predictor:
        """Prefill the queries, and give the function that predicts their replies' next tokens.

        A head needs its language model's `query_states`. `banning=False` rules out no token.
        """
        examples, weights = self.encode(request.pairs), self.state.weights
        inputs = Inputs(weights, self._pack(examples), self.state.prefix, seeds=request.seeds)
        predict = self.model.predictor(replace(inputs, query_states=query_states))
        query_tokens, limit = [e.source[1:] for e in examples], request.sampling.copy_limit

        def next_logits(replies: sampling.Unfinished) -> Tensor:
            logits, written = predict(replies), replies.written.numpy()
            if self.processors or self.memory:
                positions = Positions.after(written, replies.numbers.numpy(), query_tokens)
                logits = self._processed(logits, positions, scoring=False)
                logits = self.memory(logits, positions) if self.memory else logits
            return self._banned(logits, written, limit) if banning else logits

        return next_logits

    def score(self, pairs: Sequence[Pair]) -> list[Score]:
        examples, tokenizer = self.encode(pairs), self.model.backbone.tokenizer
        batches = (examples[at : at + _AT_ONCE] for at in range(0, len(examples), _AT_ONCE))
        losses = [each for batch in batches for each in self._losses(batch)]
        return [
            Score(tuple(tokenizer.pieces(e.target.tolist())), nats, tokenizer.byte_count(e.target))
            for e, nats in zip(examples, losses, strict=True)
        ]

    @torch.no_grad()
    def explain(self, query: str, reply: str, *, strength: float = 1.0) -> list[Attribution]:
        if not self.memory:
            return super().explain(query, reply)
        (example,) = self.encode([Pair(query, reply)])
        logits, positions, _ = self.logits([example])
        cite = partial(self.system.archive.cite, self.memory.memories, self.newcomer.support)
        shares = attribution.by_memory(self.memory, logits, positions, example.target, cite)
        pieces = self.model.backbone.tokenizer.pieces(example.target.tolist())
        return list(map(Attribution, pieces, shares))

    @torch.no_grad()
    def logits(self, examples: list[Example]) -> tuple[Tensor, Positions, Tensor | float]:
        """The responses' teacher-forced logits, their positions, and any KL term.

        The logit processors have been applied, and any memory has not.
        """
        inputs = Inputs(self.state.weights, self._pack(examples), self.state.prefix)
        logits, kl = self.model.logits(inputs)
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

    def _processed(self, logits: Tensor, positions: Positions, scoring: bool) -> Tensor:
        """Apply the logit processors in turn. A head's are applied only to its common tokens.

        When a head is `scoring`, its logits have those tokens first, and not in vocabulary order.
        """

        def process(logits: Tensor) -> Tensor:
            for each in self.processors:
                logits = each(logits, positions)
            return logits

        if not (self.processors and (reader := self.model.backbone.reader)):
            return process(logits)
        columns = torch.arange(len(reader.common)) if scoring else reader.common
        return reader.reweighted(logits, columns, process)

    def _banned(self, logits: Tensor, written: Ints, copy_limit: int | None) -> Tensor:
        """A copy of the logits that rules out the tokens which may not follow those `written`."""
        backbone, logits = self.model.backbone, logits.clone()
        logits[:, backbone.banned] = -torch.inf
        if not written.shape[1]:  # a reply is never empty
            logits[:, backbone.tokenizer.end] = -torch.inf
        if self.system.recipe.guarded:
            guards.ban(logits, written, backbone.tokenizer, self._remembered, copy_limit)
        return logits

    @cached_property
    def _remembered(self) -> str:
        """The memory's messages as one text, which `guards.ban` keeps a reply from copying."""
        if not self.memory:
            return ""
        memories = self.memory.memories
        messages = np.split(memories.tokens, memories.lengths.cumsum()[:-1])
        return guards.searchable(messages, self.model.backbone.tokenizer)

    def _text(self, tokens: list[int]) -> str:
        tokenizer, guarded = self.model.backbone.tokenizer, self.system.recipe.guarded
        return guards.text(tokens, tokenizer) if guarded else tokenizer.decode(tokens).strip()

    def _pack(self, examples: list[Example]) -> Batch:
        weight = next(iter(self.state.weights.values.values()))
        return pack([examples], weight.device, weight.dtype)
