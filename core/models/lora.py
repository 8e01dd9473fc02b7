"""The network of the `lm-*` systems: LoRA weights inside a pretrained language model.

Several of a speaker's pairs go through it as one sequence, in which each sees the prompt and
itself. So the prompt is read once, and nothing is padded.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from core.config import Config
from core.data.pretrained_tokenizer import open_tokenizer
from core.data.split import Ints
from core.data.tokenizer import Example
from core.data.tokens import ranges
from core.errors import UserError
from core.kernels.packing import Batch
from core.models.backbone import Backbone
from core.models.conditioning import Conditioning, Prefix
from core.models.dropout import Dropout
from core.models.line_ends import LineEnds
from core.models.network import Decoding, Network, Output
from core.models.weights import Extension, Weights, matrix
from core.models.whole_lm import language_model

if TYPE_CHECKING:  # transformers is an extra, and takes seconds to import
    from core.models.frozen_lm import Past

_TITLE, _FRIEND = "A chat.\n", "Friend:"
_PASS = 256  # tokens in one sequence, as attention costs the square of its length


class Prompted(Weights):
    """Weights that have read a prompt. Every query of a persona goes on from its KV cache."""

    def __init__(self, weights: Weights, past: "Past", logits: Tensor, labels: Tensor) -> None:
        super().__init__(weights.values)
        self.past = past
        self.logits, self.labels = logits, labels  # of the prompt's tokens, in training only


@dataclass
class _LmDecoding(Decoding):
    past: "Past" = ()
    visible: Tensor = field(default_factory=Tensor)  # [unfinished replies, past]
    positions: Tensor = field(default_factory=Tensor)  # of their next tokens
    logits: Tensor = field(default_factory=Tensor)  # the model's latest
    begun: bool = False  # whether those of the first tokens have been asked for

    def keep(self, replies: Tensor) -> None:
        self.visible, self.positions = self.visible[replies], self.positions[replies]
        self.logits = self.logits[replies]


class Lora(Network):
    def __init__(
        self,
        backbone: Backbone,
        conditioning: type[Conditioning],
        config: Config,
        rng: torch.Generator,
    ) -> None:
        from core.models.frozen_lm import shapes

        super().__init__(backbone, conditioning, config, rng)
        if isinstance(self.conditioning, Prefix):
            lm_width = shapes(config.lm.name, config.lm.lora_rank).table.shape[1]
            self.soft = Extension(matrix=matrix(rng, lm_width, self.width))

    def build(self, config: Config, rng: torch.Generator) -> None:
        from core.models.frozen_lm import shapes

        tokenizer, lm = open_tokenizer(config.lm.name), shapes(config.lm.name, config.lm.lora_rank)
        self.slots, self.prompt_replies = list(lm.slots), config.lm.prompt_replies
        self._config, self._end, self._vocabulary = config, tokenizer.end, tokenizer.size
        self._line_ends = LineEnds(tokenizer)
        self._tokenizer, self._friend = tokenizer, tokenizer.exactly(_FRIEND)
        self.title = np.append(tokenizer.first, tokenizer.exactly(_TITLE))
        needed = len(self.title) + len(tokenizer.them) + len(tokenizer.me) + 2 * self.max_tokens + 1
        # In a short context, examples get two thirds of what is left, and earlier turns the rest.
        self._room = min(config.lm.prompt_tokens, (lm.context - needed) * 2 // 3)
        self._room_for_turns = lm.context - needed - self._room
        if self._room < 0:
            raise UserError(f"{config.lm.name} reads only {lm.context} tokens. Lower max_tokens.")
        # Each B matrix starts at zero, so an untrained adapter changes nothing.
        self.lora = nn.ParameterList(
            matrix(rng, rows, columns, float("lora_A" in name))
            for name, (rows, columns) in lm.slots.items()
        )

    def prompt(self, support: Sequence[Example], retrieved: Sequence[Ints]) -> Ints:
        """`retrieved` is most useful first. They are the first to go, and then the oldest pairs."""
        lines = [np.append(self._friend, reply) for reply in reversed(retrieved)]
        lines += [np.append(self._tokenizer.query_lines(e), e.target) for e in support]
        lines = [line if line[-1] == self._end else np.append(line, self._end) for line in lines]
        return np.concatenate([self.title, *_last_that_fit(lines, self._room)])

    def query_lines(self, example: Example) -> Ints:
        """The earlier turns, which the two sides take in turn, then the query, and "Me:"."""
        tokenizer, count = self._tokenizer, len(example.context)
        lines = [
            np.concatenate([tokenizer.me if (count - n) % 2 else tokenizer.them, turn, [self._end]])
            for n, turn in enumerate(example.context)
        ]
        fitting = _last_that_fit(lines, self._room_for_turns)
        return np.concatenate([*fitting, tokenizer.query_lines(example)])

    def read_prompt(
        self, weights: Weights, support: Sequence[Example], retrieved: Sequence[Ints]
    ) -> Weights:
        prompt = self.prompt(support, retrieved)
        scored = len(prompt) - len(self.title) if torch.is_grad_enabled() else 0
        logits, past = self._prefill_prompt(weights, prompt, None, scored + 1)
        labels = torch.tensor(prompt[len(prompt) - scored :], device=logits.device)
        return Prompted(weights, past, self._line_ends.carried_along(logits[:-1], labels), labels)

    def forward(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> Output:
        parts: list[Tensor] = []
        for speaker, examples in enumerate(batch.examples):
            own = weights.trainable(speaker)
            if examples:
                past = self._prompt_cache(own, None if prefix is None else prefix[speaker])
                for some in _passes(examples):
                    texts = [np.append(self.query_lines(e), e.target[:-1]) for e in some]
                    lengths = [len(example.target) for example in some]
                    logits = self._prefill_branches(own, past, texts, lengths)[0]
                    targets = (torch.tensor(e.target, device=logits.device) for e in some)
                    parts += map(self._line_ends.carried_along, logits.split(lengths), targets)
        rows = batch.share.nonzero()[:, 0]
        logits = self.lora[0].new_zeros(len(batch.share), self._vocabulary)
        if parts:
            return Output(logits.index_copy_(0, rows, torch.cat(parts).to(logits)))
        # A speaker with no pairs still needs a gradient, of zero, for every weight.
        used = [*weights.values.values(), *([] if prefix is None else [prefix])]
        return Output(logits + sum((tensor * 0).sum() for tensor in used))

    def prefill(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, seeds: Sequence[int]
    ) -> Decoding:
        asked = [tuple(self.query_lines(example)) for example in batch.examples[0]]
        texts = list(dict.fromkeys(asked))  # a query is read once, however many seeds answer it
        prompt = self._prompt_cache(weights, None if prefix is None else prefix[0])
        first, past = self._prefill_branches(
            weights, prompt, list(map(np.array, texts)), [1] * len(texts)
        )
        lengths = torch.tensor(list(map(len, texts)), device=first.device)
        text = torch.tensor(list(map(texts.index, asked)), device=first.device)
        own = text[:, None] == torch.repeat_interleave(lengths)
        visible = F.pad(own, (_length(prompt), 0), value=True)
        return _LmDecoding(past=past, visible=visible, positions=visible.sum(1), logits=first[text])

    def decode(self, weights: Weights, decoding: Decoding, tokens: Tensor) -> Tensor:
        assert isinstance(decoding, _LmDecoding)
        if not decoding.begun:
            decoding.begun = True
            return decoding.logits
        inputs, every = self.embed(weights, tokens), torch.arange(len(tokens))
        itself, earlier = torch.eye(len(tokens)).to(decoding.visible), decoding.logits
        decoding.visible = torch.cat([decoding.visible, itself], 1)
        decoding.logits, decoding.past = self._run(
            weights, decoding.past, inputs, decoding.positions, decoding.visible, every
        )
        decoding.positions = decoding.positions + 1
        return self._line_ends.carried(decoding.logits, earlier, tokens)

    def _prompt_cache(self, weights: Weights, prefix: Tensor | None) -> "Past":
        if isinstance(weights, Prompted):
            return weights.past
        return self._prefill_prompt(weights, self.title, prefix, 1)[1]

    def _prefill_prompt(
        self, weights: Weights, tokens: Ints, prefix: Tensor | None, last: int
    ) -> tuple[Tensor, "Past"]:
        """The logits of the `last` tokens, and the KV cache of all."""
        inputs = self.embed(weights, torch.tensor(tokens))
        if prefix is not None:
            # Added to the title's last word, as the model has never seen a token of its own there.
            soft = weights.linear(self.soft["matrix"], prefix.to(inputs.dtype))
            inputs = torch.cat([inputs[:-1], inputs[-1:] + soft])
        positions = torch.arange(len(tokens), device=inputs.device)
        visible = positions[:, None] >= positions
        return self._run(weights, (), inputs, positions, visible, positions[-last:])

    def _prefill_branches(
        self, weights: Weights, past: "Past", texts: Sequence[Ints], last: Sequence[int]
    ) -> tuple[Tensor, "Past"]:
        """Reads each text as if it alone followed `past`. Its `last` tokens get logits."""
        lengths, counts = np.array([len(text) for text in texts]), np.array(last)
        inputs = self.embed(weights, torch.tensor(np.concatenate(texts)))
        text = torch.tensor(np.repeat(np.arange(len(texts)), lengths), device=inputs.device)
        visible = F.pad((text[:, None] == text).tril(), (_length(past), 0), value=True)
        positions = torch.tensor(ranges(np.full(len(texts), _length(past)), lengths)).to(text)
        rows = torch.tensor(ranges(lengths.cumsum() - counts, counts))
        return self._run(weights, past, inputs, positions, visible, rows)

    def _run(self, weights: Weights, past: "Past", *inputs: Tensor) -> tuple[Tensor, "Past"]:
        """The language model's forward pass, with these LoRA weights."""
        lora = {name: weights.values[key] for name, key in zip(self.slots, self.lora, strict=True)}
        if not (torch.is_grad_enabled() or any(w.any() for n, w in lora.items() if "lora_B" in n)):
            lora = {}  # they are untrained, so they would take a fifth of the time to add nothing
        twice = self._config.adaptation.second_order and torch.is_grad_enabled()
        with sdpa_kernel(SDPBackend.MATH) if twice else nullcontext():  # fused has one derivative
            return language_model(self._config, inputs[0])(lora, past, *inputs)


def _last_that_fit(lines: list[Ints], tokens: int) -> list[Ints]:
    fitting = int((np.cumsum([len(line) for line in reversed(lines)]) <= tokens).sum())
    return lines[len(lines) - fitting :]


def _passes(examples: Sequence[Example]) -> list[list[Example]]:
    """The examples in equal parts of about _PASS tokens or fewer."""
    ends = np.cumsum([sum(map(len, (e.source, e.target, *e.context))) for e in examples])
    parts = (ends - 1) * -(-ends[-1] // _PASS) // ends[-1]
    return [list(compress(examples, parts == part)) for part in np.unique(parts)]


def _length(past: "Past") -> int:
    return past[0][0].shape[2]
