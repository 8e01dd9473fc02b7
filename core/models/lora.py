"""The `lm-*` systems' model: LoRA weights inside a pretrained language model.

Several of a speaker's pairs go through the model as one sequence, masked so that each sees only the
prompt and itself. So the prompt is prefilled once, and nothing is padded.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from core.data.corpus import Corpus
from core.data.split import Ints
from core.data.tokenizer import Example
from core.errors import UserError
from core.lm.decoding import Branches
from core.lm.model import Cache, LanguageModel, Text, lora_shapes, open_model
from core.lm.text import first_that_fits, open_tokenizer
from core.models.backbone import Backbone
from core.models.conditioning import ConditioningModule, Prefix
from core.models.network import Decode, Network, Output
from core.models.weights import Extension, Inputs, Weights, matrix
from core.settings import Config

_FRIEND = "Friend:"
_PASS = 256  # tokens in one sequence, as attention costs the square of its length


class WholeLm(Backbone):
    """The backbone under LoRA weights: the whole language model, with its own tokenizer."""

    always_batched = True

    def __init__(self, corpus: Corpus, config: Config, saved: str, rng: torch.Generator) -> None:
        super().__init__(config, tokenizer := open_tokenizer(config.lm))
        self.frozen_parameters = lora_shapes(config.lm, config.lm_rank).frozen_parameters
        self.banned, self._name = tokenizer.banned, config.lm

    def embed(self, weights: Weights, ids: Tensor, owner: Tensor | None = None) -> Tensor:
        lm = _model_for(self._name, weights)
        return lm.embed(ids.to(lm.device))


class Prompted(Weights):
    """LoRA weights, together with the KV cache of a persona's prompt, which precedes each query."""

    def __init__(self, weights: Weights, cache: Cache, logits: Tensor, labels: Tensor) -> None:
        super().__init__(weights.values)
        self.cache = cache
        self.logits, self.labels = logits, labels  # of the prompt's tokens, in training only


class Lora(Network):
    """LoRA matrices for each linear layer of a frozen language model. Its output is logits."""

    def __init__(
        self,
        backbone: Backbone,
        conditioning: type[ConditioningModule],
        config: Config,
        rng: torch.Generator,
    ) -> None:
        super().__init__(backbone, conditioning, config, rng)
        if isinstance(self.conditioning, Prefix):
            lm_width = lora_shapes(config.lm, config.lm_rank).width
            self.soft = Extension(matrix=matrix(rng, lm_width, self.width))

    def build(self, config: Config, rng: torch.Generator) -> None:
        shapes = lora_shapes(config.lm, config.lm_rank).matrices
        self.slots, self.prompt_replies = list(shapes), config.prompt_replies
        self._config, self._tokenizer = config, open_tokenizer(config.lm)
        tokenizer, context = self._tokenizer, self._tokenizer.context
        labels = len(tokenizer.title) + len(tokenizer.them) + len(tokenizer.me)
        spare = context - labels - 2 * self.max_tokens - 1
        if spare < 0:
            raise UserError(f"{config.lm} reads only {context} tokens. Lower max_tokens.")
        # In a short context, examples get two thirds of what is left, and earlier turns the rest.
        self._room = min(config.prompt_tokens, spare * 2 // 3)
        self._room_for_turns = spare - self._room
        # Each B matrix starts at zero, so an untrained adapter changes nothing.
        self.lora = nn.ParameterList(
            matrix(rng, rows, columns, float("lora_A" in name))
            for name, (rows, columns) in shapes.items()
        )

    def prompt(self, support: Sequence[Example], retrieved: Sequence[Ints]) -> Ints:
        """The tokens of a title, friends' replies and the support set, as many as fit.

        `retrieved` has the most useful reply first. For lack of room, friends' replies are dropped
        first, and then the oldest pairs.
        """
        tokenizer, end = self._tokenizer, self._tokenizer.end
        lines = [np.append(tokenizer.exactly(_FRIEND), reply) for reply in reversed(retrieved)]
        lines += [np.append(tokenizer.query_lines(e), e.target) for e in support]
        lines = [line if line[-1] == end else np.append(line, end) for line in lines]
        return np.concatenate([tokenizer.title, *lines[first_that_fits(lines, self._room) :]])

    def query_lines(self, example: Example) -> Ints:
        """The tokens of the earlier turns that fit, the query, and "Me:"."""
        turns = self._tokenizer.turns(example.context)
        fitting = turns[first_that_fits(turns, self._room_for_turns) :]
        return np.concatenate([*fitting, self._tokenizer.query_lines(example)])

    def read_prompt(
        self, weights: Weights, support: Sequence[Example], retrieved: Sequence[Ints]
    ) -> Weights:
        prompt = self.prompt(support, retrieved)
        labels = prompt[len(self._tokenizer.title) :] if torch.is_grad_enabled() else prompt[:0]
        (text,) = self._prefill(weights, [], [prompt], [len(labels) + 1])
        logits = self._tokenizer.line_ends.along(text.last.logits[:-1], labels)
        return Prompted(weights, text.cache, logits, torch.tensor(labels, device=logits.device))

    def forward(self, inputs: Inputs) -> Output:
        weights, batch, prefix = inputs.weights, inputs.batch, inputs.prefix
        parts: list[Tensor] = []
        for speaker, examples in enumerate(batch.examples):
            if not examples:
                continue
            own = weights.trainable(speaker)
            prompt = self._prompt_cache(own, prefix, speaker)
            for some in _passes(examples):
                texts = [np.append(self.query_lines(e), e.target[:-1]) for e in some]
                prefilled = self._prefill(own, [prompt], texts, [len(e.target) for e in some])
                for text, example in zip(prefilled, some, strict=True):
                    parts.append(self._tokenizer.line_ends.along(text.last.logits, example.target))
        rows = batch.share.nonzero()[:, 0]
        logits = self.lora[0].new_zeros(len(batch.share), self._tokenizer.size)
        if parts:
            return Output(logits.index_copy_(0, rows, torch.cat(parts).to(logits)))
        # A speaker with no pairs still needs a gradient, of zero, for every weight.
        used = [*weights.values.values(), *([] if prefix is None else [prefix])]
        return Output(logits + sum((tensor * 0).sum() for tensor in used))

    def prefill(self, inputs: Inputs) -> Decode:
        weights = inputs.weights
        asked = [tuple(self.query_lines(example)) for example in inputs.batch.examples[0]]
        distinct = list(dict.fromkeys(asked))  # one pass for a query, however many seeds answer it
        prompt = self._prompt_cache(weights, inputs.prefix, 0)
        texts = self._prefill(weights, [prompt], list(map(np.array, distinct)), [1] * len(distinct))
        queries = [texts[distinct.index(query)] for query in asked]
        lm = _model_for(self._config.lm, weights)
        branches = Branches(lm, prompt, queries, self.max_tokens, self._lora(weights))
        return lambda replies: branches.decode(replies.numbers, replies.written).logits

    def _prompt_cache(self, weights: Weights, prefix: Tensor | None, speaker: int) -> Cache:
        """The KV cache of the prompt in `weights`, or else of the title with any h_s added."""
        if isinstance(weights, Prompted):
            return weights.cache
        if prefix is not None:
            # h_s is added to the title's last token, as an extra token would be new to the model.
            projection = self.soft["matrix"]
            prefix = weights.linear(projection, prefix[speaker].to(weights.values[projection]))
        return self._prefill(weights, [], [self._tokenizer.title], [1], prefix)[0].cache

    def _prefill(
        self,
        weights: Weights,
        prompt: Sequence[Cache],
        texts: Sequence[Ints],
        last: Sequence[int],
        soft_prefix: Tensor | None = None,
    ) -> list[Text]:
        """Prefill texts after a prompt, in the language model under these LoRA weights."""
        lm = _model_for(self._config.lm, weights)
        twice = self._config.second_order and torch.is_grad_enabled()
        with sdpa_kernel(SDPBackend.MATH) if twice else nullcontext():  # fused: first order only
            return lm.prefill(prompt, texts, last, self._lora(weights), soft_prefix)

    def _lora(self, weights: Weights) -> dict[str, Tensor] | None:
        """The LoRA matrices by name, or None to skip them if they add zero and need no gradient."""
        lora = {name: weights.values[key] for name, key in zip(self.slots, self.lora, strict=True)}
        needed = torch.is_grad_enabled() or any(w.any() for n, w in lora.items() if "lora_B" in n)
        return lora if needed else None


def _model_for(name: str, weights: Weights) -> LanguageModel:
    """The shared copy of a language model that has these weights' precision and device."""
    like = next(iter(weights.values.values()))
    return open_model(name, like.dtype, like.device)


def _passes(examples: Sequence[Example]) -> list[list[Example]]:
    """Split examples into equal parts of about _PASS tokens or fewer, each for one pass."""
    ends = np.cumsum([sum(map(len, (e.source, e.target, *e.context))) for e in examples])
    parts = (ends - 1) * -(-ends[-1] // _PASS) // ends[-1]
    return [list(compress(examples, parts == part)) for part in np.unique(parts)]
