"""A pretrained language model as the conversation model. Only its LoRA weights are ours.

Several of a speaker's pairs go through it as one sequence, in which each sees the opening and
itself. So the opening is read once, and nothing is padded.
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

from core.data.pretrained_tokenizer import open_tokenizer
from core.data.split import Ints
from core.data.tokenizer import Example
from core.data.tokens import ranges
from core.errors import UserError
from core.models.backbone import Added, Backbone, Decoding, matrix
from core.models.dropout import Dropout
from core.models.packing import Batch
from core.models.weights import Weights

if TYPE_CHECKING:  # transformers is an extra, and takes seconds to import
    from core.learning.config import Config
    from core.models.frozen_lm import FrozenLm, Past

_TITLE, _THEM, _ME, _FRIEND = "A chat.\n", "Them:", "Me:", "Friend:"
_PASS = 256  # tokens


class Prompted(Weights):
    """Weights that have read a prompt. Every query of a persona goes on from there."""

    def __init__(self, weights: Weights, past: "Past", prompt_loss: Tensor | None) -> None:
        super().__init__(weights.values)
        self.past = past
        self.prompt_loss = prompt_loss  # in training only


@dataclass
class _Writing(Decoding):
    past: "Past" = ()
    visible: Tensor = field(default_factory=Tensor)  # [unfinished replies, past]
    positions: Tensor = field(default_factory=Tensor)  # of their next tokens
    first: Tensor | None = None  # the logits of their first tokens, until those are asked for

    def keep(self, replies: Tensor) -> None:
        self.visible, self.positions = self.visible[replies], self.positions[replies]


class Pretrained(Backbone):
    """Its states are the logits themselves."""

    pretrained = True

    def __init__(self, config: "Config", soft_prefix: bool, rng: torch.Generator) -> None:
        self.tokenizer = tokenizer = open_tokenizer(config.lm)
        from core.models.frozen_lm import outline

        nn.Module.__init__(self)
        shapes = outline(config.lm, config.lm_rank)
        self._config, self._slots = config, list(shapes.slots)
        self.width, self.max_tokens, self.frozen = config.width, config.max_tokens, shapes.size
        self.end, self.unsaid = tokenizer.end, tokenizer.unsaid
        self._them, self._me, self._friend = map(tokenizer.exactly, (_THEM, _ME, _FRIEND))
        self._title = np.append(tokenizer.first, tokenizer.exactly(_TITLE))
        needed = len(self._title) + len(self._them) + len(self._me) + 2 * self.max_tokens + 1
        self.room = min(config.prompt_tokens, shapes.context - needed)  # for examples
        if self.room < 0:
            raise UserError(f"{config.lm} reads only {shapes.context} tokens. Lower max_tokens.")
        gains = {name: float("lora_A" in name) for name in shapes.slots}  # at first, no change
        self.lora = nn.ParameterList(
            matrix(rng, rows, columns, gains[n]) for n, (rows, columns) in shapes.slots.items()
        )
        if soft_prefix:
            self.soft = Added(matrix=matrix(rng, shapes.table.shape[1], config.width))

    def word_vectors(self) -> Tensor:
        table = self._lm(torch.float32).table.cpu()
        rng = torch.Generator().manual_seed(0)
        return table @ torch.randn(table.shape[1], self.width, generator=rng)

    def prompt(self, support: Sequence[Example], retrieved: Sequence[Ints]) -> Ints:
        """`retrieved` is most useful first. They are the first to go, and then the oldest pairs."""
        lines = [np.append(self._friend, reply) for reply in reversed(retrieved)]
        lines += [np.append(self._asked(example), example.target) for example in support]
        lines = [line if line[-1] == self.end else np.append(line, self.end) for line in lines]
        fitting = int((np.cumsum([len(line) for line in reversed(lines)]) <= self.room).sum())
        return np.concatenate([self._title, *lines[len(lines) - fitting :]])

    def read(
        self, weights: Weights, support: Sequence[Example], retrieved: Sequence[Ints]
    ) -> Weights:
        prompt = self.prompt(support, retrieved)
        taught = len(prompt) - len(self._title) if torch.is_grad_enabled() else 0
        logits, past = self._open(weights, prompt, None, taught + 1)
        labels = torch.tensor(prompt[len(prompt) - taught :], device=logits.device)
        return Prompted(weights, past, F.cross_entropy(logits[:-1], labels) if taught else None)

    def forward(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> Tensor:
        parts = []
        for speaker, examples in enumerate(batch.examples):
            own = weights.trainable(speaker)
            if examples:
                past = self._opening(own, None if prefix is None else prefix[speaker])
                for some in _passes(examples):
                    lines = [np.append(self._asked(e), e.target[:-1]) for e in some]
                    parts.append(self._go_on(own, past, lines, [len(e.target) for e in some])[0])
        rows = batch.share.nonzero()[:, 0]
        logits = self.lora[0].new_zeros(len(batch.share), self.tokenizer.size)
        if parts:
            return logits.index_copy_(0, rows, torch.cat(parts).to(logits))
        # A speaker with no pairs still needs a gradient, of zero, for every weight.
        used = [*weights.values.values(), *([] if prefix is None else [prefix])]
        return logits + sum((tensor * 0).sum() for tensor in used)

    def logits(self, weights: Weights, states: Tensor) -> Tensor:
        return states

    def token_losses(self, weights: Weights, batch: Batch, prefix: Tensor | None) -> Tensor:
        logits = self(weights, batch, prefix, Dropout())
        return F.cross_entropy(logits, batch.labels, reduction="none")

    def loss(
        self,
        weights: Weights,
        batch: Batch,
        prefix: Tensor | None = None,
        dropout: Dropout | None = None,
    ) -> Tensor:
        losses = self.token_losses(weights, batch, prefix)
        return losses @ batch.share.to(losses.dtype)

    def prefill(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, seeds: Sequence[int]
    ) -> Decoding:
        asked = [tuple(self._asked(example)) for example in batch.examples[0]]
        lines = list(dict.fromkeys(asked))  # a query is read once, however many seeds answer it
        opening = self._opening(weights, None if prefix is None else prefix[0])
        first, past = self._go_on(weights, opening, list(map(np.array, lines)), [1] * len(lines))
        lengths = torch.tensor(list(map(len, lines)), device=first.device)
        line = torch.tensor(list(map(lines.index, asked)), device=first.device)
        own = line[:, None] == torch.repeat_interleave(lengths)
        visible = F.pad(own, (_length(opening), 0), value=True)
        return _Writing([], None, None, past, visible, visible.sum(1), first[line])

    def decode(self, weights: Weights, decoding: Decoding, tokens: Tensor) -> Tensor:
        assert isinstance(decoding, _Writing)
        logits, decoding.first = decoding.first, None
        if logits is None:
            inputs, every = self._embed(weights, tokens), torch.arange(len(tokens))
            itself = torch.eye(len(tokens)).to(decoding.visible)
            decoding.visible = torch.cat([decoding.visible, itself], 1)
            logits, decoding.past = self._run(
                weights, decoding.past, inputs, decoding.positions, decoding.visible, every
            )
            decoding.positions = decoding.positions + 1
        return logits

    def _asked(self, example: Example) -> Ints:
        return np.concatenate([self._them, example.source[1:], [self.end], self._me])

    def _opening(self, weights: Weights, h: Tensor | None) -> "Past":
        if isinstance(weights, Prompted):
            return weights.past
        return self._open(weights, self._title, h, 1)[1]

    def _open(
        self, weights: Weights, tokens: Ints, h: Tensor | None, wanted: int
    ) -> tuple[Tensor, "Past"]:
        inputs = self._embed(weights, torch.tensor(tokens))
        if h is not None:
            # Added to the title's last word, as the model has never seen a token of its own there.
            soft = weights.linear(self.soft["matrix"], h.to(inputs.dtype))
            inputs = torch.cat([inputs[:-1], inputs[-1:] + soft])
        positions = torch.arange(len(tokens), device=inputs.device)
        visible = positions[:, None] >= positions
        return self._run(weights, (), inputs, positions, visible, positions[-wanted:])

    def _go_on(
        self, weights: Weights, past: "Past", lines: Sequence[Ints], wanted: Sequence[int]
    ) -> tuple[Tensor, "Past"]:
        """Reads each line as if it alone followed `past`. Its `wanted` last rows get logits."""
        lengths, counts = np.array([len(line) for line in lines]), np.array(wanted)
        inputs = self._embed(weights, torch.tensor(np.concatenate(lines)))
        line = torch.tensor(np.repeat(np.arange(len(lines)), lengths), device=inputs.device)
        visible = F.pad((line[:, None] == line).tril(), (_length(past), 0), value=True)
        positions = torch.tensor(ranges(np.full(len(lines), _length(past)), lengths)).to(line)
        rows = torch.tensor(ranges(lengths.cumsum() - counts, counts))
        return self._run(weights, past, inputs, positions, visible, rows)

    def _run(self, weights: Weights, past: "Past", *inputs: Tensor) -> tuple[Tensor, "Past"]:
        lora = {name: weights.values[key] for name, key in zip(self._slots, self.lora, strict=True)}
        if not (torch.is_grad_enabled() or any(w.any() for n, w in lora.items() if "lora_B" in n)):
            lora = {}  # they are untrained, so they would take a fifth of the time to add nothing
        twice = self._config.second_order and torch.is_grad_enabled()
        with sdpa_kernel(SDPBackend.MATH) if twice else nullcontext():  # fused has one derivative
            logits, past = self._lm(inputs[0].dtype)(lora, past, *inputs)
        # Whichever token holds the line break, the reply ends there.
        breaks = torch.tensor(self.tokenizer.breaks, device=logits.device)
        ending = logits.index_select(1, breaks).float().logsumexp(1)
        logits = logits.to(torch.float32, copy=True).index_fill_(1, breaks, -1e4)
        logits[:, self.end] = ending
        return logits, past

    def _embed(self, weights: Weights, tokens: Tensor) -> Tensor:
        embed = self._lm(weights.values[self.lora[0]].dtype).embed
        embedded: Tensor = embed(tokens.to(self.lora[0].device))
        return embedded

    def _lm(self, dtype: torch.dtype) -> "FrozenLm":
        from core.models.frozen_lm import load

        return load(self._config.lm, self._config.lm_rank, dtype, self.lora[0].device)


def _passes(examples: Sequence[Example]) -> list[list[Example]]:
    """In equal parts: attention within a pass costs the square of its length."""
    ends = np.cumsum([len(e.source) + len(e.target) for e in examples])
    parts = (ends - 1) * -(-ends[-1] // _PASS) // ends[-1]
    return [list(compress(examples, parts == part)) for part in np.unique(parts)]


def _length(past: "Past") -> int:
    return past[0][0].shape[2]
